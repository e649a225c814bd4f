# A tag such as v0.1.0 makes a draft release with binaries and wheels. Run by hand, it only builds.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  dependencies:
    uses: ./.github/workflows/dependencies.yml

  build:
    strategy:
      matrix:
        include:
          - {arch: x86_64, runner: ubuntu-24.04}
          - {arch: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # glibc 2.28, as on RHEL 8. A static binary could not load NVIDIA's library.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@1.95.0
      - name: Install maturin
        run: |
          /opt/python/cp311-cp311/bin/python -m venv /tmp/tools
          /tmp/tools/bin/pip install 'maturin>=1.9,<2'
          echo /tmp/tools/bin >>"$GITHUB_PATH"
      - name: Build
        run: |
          cargo build --release --locked
          scripts/package target/release/wattgate dist
          maturin build --release --compatibility manylinux_2_28 --out dist
      - name: Match the tag
        if: github.ref_type == 'tag'
        run: test "$(target/release/wattgate --version)" = "wattgate ${GITHUB_REF_NAME#v}"
      - name: Run the demo from each, outside the checkout
        run: scripts/try-install dist/*.tar.gz dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.arch }}
          path: dist/*
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [build, dependencies]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz *.whl >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *
