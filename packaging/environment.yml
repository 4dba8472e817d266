# For the wheel. nanobind builds for the stable ABI from Python 3.12 on.
name: ortrain-wheel
channels: [conda-forge]
dependencies:
  - python=3.12
  - nanobind=2
  - numpy=2
  - auditwheel=6
  - pyelftools
  - wheel
