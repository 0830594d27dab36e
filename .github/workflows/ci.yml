name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:  # from release.yml

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run
        env:
          PIP_NO_CACHE_DIR: "1"  # the disk is small, and nothing on it is used again
          TORCH_INDEX: ${{ vars.TORCH_INDEX }}

  images:  # not yet run
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [cpu, cuda]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag lionet --target ${{ matrix.target }} .
      - name: It trains on two ranks, and not as root
        run: docker run --rm lionet sh -c '[ "$(id -u)" != 0 ] && lionet train mlp --epochs 1 -n 2 --out run'
