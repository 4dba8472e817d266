name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      # Only the installer: scripts/with-env makes the environments.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ortrain/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      # The runner has no CUDA toolkit, without which a build leaves the CUDA sources out.
      - run: .ci/with-cuda .ci/run
