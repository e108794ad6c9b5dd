name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - run: make lint
    - run: .ci/install-tools >>"$GITHUB_PATH"
    - run: make test-manifests
    - run: make release IMAGE=registry.example/kube-extender

  newest-python-and-lowest-dependencies:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - run: make test-newest
    - run: make test-lowest

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        kubernetes: [1.29.4, 1.34.3]
    env:
      EXTENDER_KUBERNETES_VERSION: ${{ matrix.kubernetes }}
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - run: make test

  skew:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - run: make test-skew

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v4
      with:
        fetch-depth: 0  # the upgrade test starts from the last release
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: helm/kind-action@v1
      with:
        version: v0.31.0
        kubectl_version: v1.34.3
        install_only: true
    - uses: azure/setup-helm@v4
    - run: make e2e
    - uses: actions/upload-artifact@v4
      if: failure()
      with:
        name: e2e-logs
        path: |
          artifacts/e2e
          !artifacts/e2e/kubeconfig
