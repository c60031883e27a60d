name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  code:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make lint
      - run: make types
      - run: make unit

  arm64:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make install
      - name: Run the tests of a platform, and of each instruction
        run: .venv/bin/pytest -n auto tests/platforms tests/gpusim/test_{instructions,arithmetic}.py
      - run: make solved

  windows:
    runs-on: windows-2025
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python install_gpulab.py --dev
      - name: Run the tests of a platform, and every lesson but those on whole programs
        run: >-
          .venv\Scripts\python -m pytest -p course_notebooks --nbval-lax --nbval-current-env --nbval-cell-timeout=300
          tests/platforms notebooks

  cuda-image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        cuda: ["13.0", "12.9"]
    env:
      GPULAB_CUDA: ${{ matrix.cuda }}
      COMPOSE_FILE: docker/compose.yaml
    steps:
      - name: Make room for the CUDA image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image
        run: docker compose build nbval
      - name: Run every notebook in it
        run: docker compose run --rm -T nbval

  slim-image:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    env:
      COMPOSE_FILE: docker/compose.yaml
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image
        run: docker compose build lab
      - name: Run every notebook in it
        run: docker compose run --rm -T lab make -C /opt/gpulab notebooks
