name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the oldest supported Rust
        run: |
          rustup toolchain install 1.95 --profile default
          rustup default 1.95
      - name: Make room for the builds and for PyTorch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Run the checks as root, which the tests in network namespaces need
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run
      - uses: actions/upload-pages-artifact@v4
        with:
          path: docs/book

  packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: scripts/packages

  publish:
    if: github.event_name == 'push'
    needs: check
    runs-on: ubuntu-24.04
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.site.outputs.page_url }}
    steps:
      - id: site
        uses: actions/deploy-pages@v4
