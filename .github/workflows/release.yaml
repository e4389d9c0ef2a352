# Publishes the image, the chart and the binaries of a tag such as v0.2.0.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ghcr.io

jobs:
  metadata:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.metadata.outputs.version }}
      image: ${{ steps.metadata.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Check that the tag matches the version in the crate, the chart and the changelog
        id: metadata
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" charts/vitrine/Chart.yaml
          grep -Fx "appVersion: $version" charts/vitrine/Chart.yaml
          grep -Fx "## $version" CHANGELOG.md
          printf 'version=%s\nimage=%s\n' "$version" "$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  # Each architecture is built natively. The published binary is extracted from the image.
  build:
    needs: metadata
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      TAG: ${{ needs.metadata.outputs.image }}:${{ needs.metadata.outputs.version }}-${{ matrix.arch }}
      ARCHIVE: vitrine-${{ needs.metadata.outputs.version }}-linux-${{ matrix.arch }}.tar.gz
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build the image
        run: docker build --tag "$TAG" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Extract the binary from the image, and test it with the example
        run: |
          mkdir dist
          docker cp "$(docker create "$TAG"):/usr/local/bin/vitrine" dist/vitrine
          hack/demo-host dist/vitrine
          ln -s vitrine dist/kubectl-vitrine
          tar -czf "$ARCHIVE" LICENSE -C dist vitrine kubectl-vitrine
      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$TAG"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error

  publish:
    needs: [metadata, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.metadata.outputs.version }}
      IMAGE: ${{ needs.metadata.outputs.image }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Create the multi-architecture image
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Publish the chart, with the published image as its default
        run: |
          sed -i "s|repository: localhost/vitrine|repository: $IMAGE|" charts/vitrine/values.yaml
          grep -F "repository: $IMAGE" charts/vitrine/values.yaml
          helm package charts/vitrine --destination dist
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/vitrine-$VERSION.tgz" "oci://${IMAGE%/*}/charts"
      - name: Create the GitHub release
        run: |
          awk -v heading="## $VERSION" '/^## / { inside = ($0 == heading); next } inside' CHANGELOG.md >notes.md
          (cd dist && sha256sum ./*gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "Vitrine $VERSION" --notes-file notes.md dist/*
