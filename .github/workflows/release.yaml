# A tag such as v0.1.0 publishes the image, and a release with the binary, the chart and the CRD.
# The repository needs a variable IMAGE (registry/owner/name) and the secrets REGISTRY_USER and REGISTRY_TOKEN.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/test.yaml
  release:
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: write
    env:
      REPOSITORY: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" charts/inferscale/Chart.yaml
      - name: Build and push the image
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          image="$REPOSITORY:${GITHUB_REF_NAME#v}"
          make image IMAGE="$image"
          docker login --username "$REGISTRY_USER" --password-stdin "${REPOSITORY%%/*}" <<<"$REGISTRY_TOKEN"
          docker push "$image"
          mkdir dist
          docker cp "$(docker create "$image"):/inferscale" dist/inferscale-linux-amd64
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sed -i "s|^  repository: .*|  repository: $REPOSITORY|" charts/inferscale/values.yaml
          "$(scripts/tool.sh helm)" package charts/inferscale --destination dist
          cp crds/*.yaml dist/
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
