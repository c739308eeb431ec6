# Builds the native core for each platform, and packs them all into one tarball.
# A v* tag attaches the tarball to a GitHub release; a manual run only keeps it as an artifact.
name: release

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: .ci/run

  binary:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest runners, since a binary needs a glibc as new as the one it was built with.
          - { platform: linux-x64-gnu, runner: ubuntu-22.04 }
          - { platform: linux-arm64-gnu, runner: ubuntu-22.04-arm }
          - { platform: linux-x64-musl, runner: ubuntu-24.04, image: 'node:22-alpine' }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: win32-x64-msvc, runner: windows-2022 }
    runs-on: ${{ matrix.runner }}
    env:
      BUILD_AND_COUNT: node scripts/build.js && HOTLANE_CORE=native node examples/viral-post/main.js --seconds 1
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Build, and count with the result
        if: ${{ !matrix.image }}
        run: sh -c "$BUILD_AND_COUNT"
      - name: Build, and count with the result, in a container
        if: ${{ matrix.image }}
        env:
          IMAGE: ${{ matrix.image }}
        run: docker run --rm -v "$PWD:/hotlane" -w /hotlane "$IMAGE" sh -c "apk add cargo && $BUILD_AND_COUNT"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.platform }}
          path: native/hotlane.${{ matrix.platform }}.node
          if-no-files-found: error

  pack:
    needs: [check, binary]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - run: node scripts/build.js
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          path: native
          merge-multiple: true
      # Without scripts, or prepare would build over the binary for this platform.
      - run: npm pack --ignore-scripts
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: hotlane-*.tgz
      - name: Attach the tarball to the release
        if: ${{ github.ref_type == 'tag' }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" "hotlane-${GITHUB_REF_NAME#v}.tgz" --generate-notes
