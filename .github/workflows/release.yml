# A tag vX.Y.Z publishes the archives, the wheel and the images. X.Y.Z must be the version in api/python/tensord/__init__.py.
#
# The repository's settings name where they go, besides its own releases:
#   the variable IMAGE, such as registry.example/team/tensord, with the secrets REGISTRY_USER and REGISTRY_TOKEN;
#   the variable PUBLISH_TO_PYPI, set to true once PyPI trusts this workflow and its environment "pypi".
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-22.04 # the binaries need at most this glibc, which is older than the image's
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-go@v6
        with: {go-version-file: go.mod, cache: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - name: Check the version
        run: grep -Fx "__version__ = \"${GITHUB_REF_NAME#v}\"" api/python/tensord/__init__.py
      - name: Install the tools
        run: |
          sudo apt-get update
          sudo apt-get install -y gcc-aarch64-linux-gnu qemu-user
          pip install pytest
      - run: make test
      - run: make dist wheel VERSION="$GITHUB_REF_NAME"
      - name: Try what was built
        run: |
          test -f "dist/tensord-$GITHUB_REF_NAME-linux-arm64.tar.gz"
          TENSORD_DIST=$PWD/dist pytest e2e/test_release.py
          cd dist && sha256sum -- *.whl >>SHA256SUMS
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist}

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write}
    steps:
      - uses: actions/download-artifact@v5
        with: {name: dist, path: dist}
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}

  wheel:
    needs: build
    if: vars.PUBLISH_TO_PYPI == 'true'
    runs-on: ubuntu-24.04
    environment: pypi
    permissions: {id-token: write}
    steps:
      - uses: actions/download-artifact@v5
        with: {name: dist, path: all}
      - run: mkdir dist && mv all/*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  images:
    needs: build
    if: vars.IMAGE != ''
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        include:
          - {target: gpu, suffix: ""}
          - {target: cpu, suffix: -cpu}
    env:
      IMAGE: ${{ vars.IMAGE }}
      TARGET: ${{ matrix.target }}
      TAG: ${{ vars.IMAGE }}:${{ github.ref_name }}${{ matrix.suffix }}
    steps:
      - uses: actions/download-artifact@v5
        with: {name: dist}
      - uses: docker/setup-qemu-action@v3
      - name: Log in
        run: docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_TOKEN"
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
      - name: Build each archive's image, and join them under one tag
        run: |
          for arch in amd64 arm64; do
            folder=tensord-$GITHUB_REF_NAME-linux-$arch
            tar -xzf "$folder.tar.gz"
            docker build --platform "linux/$arch" --target "$TARGET" --tag "$TAG-$arch" "$folder"
            docker run --rm --platform "linux/$arch" "$TAG-$arch" version
            docker push "$TAG-$arch"
            docker system prune --all --force # the runner's disk holds only one of NVIDIA's images
          done
          docker buildx imagetools create --tag "$TAG" "$TAG-amd64" "$TAG-arm64"
