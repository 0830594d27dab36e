# A tag such as v1.2.3 publishes that version on PyPI. Started by hand, this only builds and tests.
# Not yet run: it has been checked with actionlint alone.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install build && python -m build
      - name: The tag names the package's version
        if: github.ref_type == 'tag'
        run: ls "dist/lionet-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  # Lionet has never run on these machines, so they do not hold up a release. Once they pass, let `publish` need them.
  platforms:
    name: ${{ matrix.os }} (not yet run)
    needs: build
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025, ubuntu-24.04-arm]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist/
      - name: The wheel alone trains
        run: pip install dist/*.whl && lionet doctor && lionet train
      - name: The core's tests pass
        run: |
          pip install "$(echo dist/*.whl)[dev]"
          pytest -n 2 --dist loadfile tests/{array,checkpoint,compile,data,engine/ops,formats,nn,optim}
        env:
          OPENBLAS_NUM_THREADS: "1"

  publish:
    if: github.event_name == 'push'
    needs: [checks, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: pypi
    permissions:
      id-token: write  # PyPI's trusted publishing, so the repository stores no token
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist/
      - uses: pypa/gh-action-pypi-publish@release/v1
