name: Tests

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
  linux:
    runs-on: ubuntu-latest
    # .ci/run is written for Debian, as root. The init process collects what the tests' servers leave behind.
    container:
      image: python:3.11-bookworm
      options: --init --privileged
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: .ci/run

  macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -c constraints.txt -e ".[dev]"
      # Without CI, a test whose program is missing is skipped.
      - run: env -u CI pytest -n 3

  windows:
    runs-on: windows-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install -c constraints.txt -e ".[dev]"
      - run: python -m benchmarks.search.model
      - run: pytest tests/windows
