name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # .ci/run is made for root on Debian 12. Some tests make user and mount namespaces.
    container:
      image: rust:1.95-bookworm
      options: --init --security-opt seccomp=unconfined --security-opt apparmor=unconfined --cap-add SYS_ADMIN
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
      - run: .ci/run
