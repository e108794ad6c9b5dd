name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: azure/setup-helm@v4
    - uses: docker/setup-qemu-action@v3
    - uses: docker/setup-buildx-action@v3
    - name: Name the image after this repository
      run: echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
    - name: Build the wheel and the chart
      run: make release TAG="$GITHUB_REF_NAME"
    - name: Log in to the registry
      run: |
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
    # In this order, so that nothing published names something that is not there yet.
    - name: Publish the image
      run: make release-image PUSH=1
    - name: Publish the chart
      run: helm push dist/*.tgz "oci://$IMAGE/charts"
    - name: Publish the wheel
      run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
