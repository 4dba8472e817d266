# The linters. clang-tidy takes its built-in headers from the clang of its own version.
name: ortrain-lint
channels: [conda-forge]
dependencies:
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - ruff=0.16
  - mypy=2.3
  - shellcheck=0.11
