name: image

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nbval:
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
