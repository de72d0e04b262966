name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for two builds of torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      # The tests of several hosts make network namespaces, which takes root.
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run
