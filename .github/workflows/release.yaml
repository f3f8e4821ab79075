name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  check:
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yaml

  # Each binary is built, and run, on its own kind of machine.
  build:
    permissions:
      contents: read
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install what the profile-guided build needs
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends nghttp2-client
          rustup component add llvm-tools
      - run: scripts/release --repository "ghcr.io/${GITHUB_REPOSITORY,,}" dist
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.architecture }}
          path: dist
          if-no-files-found: error

  # The command line for responders' own machines. These builds are not profile-guided, and cannot serve.
  command-line:
    permissions:
      contents: read
    strategy:
      matrix:
        include:
          - {platform: darwin-arm64, target: aarch64-apple-darwin, runner: macos-15, suffix: ""}
          - {platform: darwin-amd64, target: x86_64-apple-darwin, runner: macos-15, suffix: ""}
          - {platform: windows-amd64, target: x86_64-pc-windows-msvc, runner: windows-2025, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
      SUFFIX: ${{ matrix.suffix }}
      AWS_LC_SYS_PREBUILT_NASM: "1"
      # Without this, the Windows binary would need Visual C++'s runtime.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the binary, and run it
        run: |
          rustup toolchain install 1.95 --profile minimal --target "$TARGET"
          cargo +1.95 build --locked --profile dist --target "$TARGET"
          binary=out/ace-proxy-${GITHUB_REF_NAME#v}-$PLATFORM$SUFFIX
          mkdir out
          cp "target/$TARGET/dist/ace-proxy$SUFFIX" "$binary"
          "$binary" lock create --help
          echo "$(openssl dgst -sha256 -r "$binary" | cut -c 1-64)  ${binary#out/}" >out/SHA256SUMS
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.platform }}
          path: out
          if-no-files-found: error

  assemble:
    needs: [build, command-line]
    permissions:
      contents: read
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/download-artifact@v5
        with:
          pattern: release-*
      - name: Make one release of all binaries
        # A tag that is not the crate's version fails here, since the binaries have other names.
        run: |
          ACE_PROXY=release-amd64/ace-proxy-${GITHUB_REF_NAME#v}-linux-amd64 \
            scripts/release --repository "ghcr.io/${GITHUB_REPOSITORY,,}" dist release-arm64 release-darwin-* release-windows-*
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist
          if-no-files-found: error

  # The only job that may write or sign. It runs none of the repository's code, nor its dependencies'.
  publish:
    needs: [check, assemble]
    permissions:
      contents: write # The release.
      packages: write # The image and the charts.
      id-token: write # Keyless signing.
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - uses: sigstore/cosign-installer@v3
      - name: Check the files, and name the image
        run: |
          sha256sum --check SHA256SUMS
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Push and sign the image
        run: |
          for architecture in amd64 arm64; do
            docker load --input "ace-proxy-$VERSION-image-$architecture.tar"
            docker tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-$architecture"
            docker push "$IMAGE:$VERSION-$architecture"
          done
          docker manifest create "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          digest=$(docker manifest push "$IMAGE:$VERSION" | tail -n 1)
          cosign sign --yes --recursive "$IMAGE@$digest"
      - name: Push and sign the charts
        run: |
          for chart in ace-proxy ace-proxy-sync; do
            helm push "$chart-$VERSION.tgz" "oci://$IMAGE/charts" 2>&1 | tee "$RUNNER_TEMP/pushed"
            digest=$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/pushed")
            cosign sign --yes "$IMAGE/charts/$chart@$digest"
          done
      - name: Sign the checksums
        run: cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*
