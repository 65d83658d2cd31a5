name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      # Debian with micromamba, from which .ci/run takes both versions of Python.
      image: mambaorg/micromamba
      # The tests' Slurm listens on the address of the host's name, which must be loopback.
      options: --hostname localhost --init --user root
    steps:
      # Without git, the checkout would be no repository.
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global safe.directory "$PWD" && .ci/run
