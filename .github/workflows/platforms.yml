name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  quick-tests:
    strategy:
      fail-fast: false
      matrix:
        # macos-15 is on Arm.
        system: [macos-15, windows-2025, ubuntu-24.04-arm, ubuntu-24.04]
        python: ["3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    env:
      OMP_WAIT_POLICY: passive
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Resolve to wheels alone
        run: 'python -m pip install --dry-run --only-binary :all: .'
      - name: Run the tests that need no trained model and no server
        run: python run.py test -n 2 --dist loadfile -m "not real_model" -k "not fleet"

  strict-types:
    strategy:
      fail-fast: false
      matrix:
        platform: [darwin, win32]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python run.py install
      - run: .venv/bin/python -m mypy --platform ${{ matrix.platform }}
