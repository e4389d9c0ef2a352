# The buildah backend of hack/image, which needs no Docker engine and no image registry. The base images are built from
# Debian's packages and the host's Rust toolchain. Layers are cached in a separate store in $VITRINE_DEV_CACHE.
# shellcheck shell=bash disable=SC2154  # hack/image sets $scratch_dir

BASE_IMAGE=localhost/debian:bookworm
BUILD_IMAGE=localhost/rust:local

((EUID == 0)) || die "building without Docker needs root; run as root, or install Docker and kind"
"$PROJECT_ROOT/hack/install-tools" image
mkdir -p "$VITRINE_DEV_CACHE"
# Lock the store, because the builds for several clusters share it and its tags.
exec {store_lock_fd}>"$VITRINE_DEV_CACHE/images.lock"
flock "$store_lock_fd"

buildah() { command buildah --root "$VITRINE_DEV_CACHE/images" --runroot "$VITRINE_DEV_CACHE/images-run" "$@"; }
get_image_id() { buildah images --quiet --no-trunc "$1"; }

# Shows a command's output only if it fails.
run_quietly() { "$@" >"$scratch_dir/log" 2>&1 || die "$1 failed:"$'\n'"$(tail -n 40 "$scratch_dir/log")"; }

build_base_image() {
  local container
  get_image_id "$BASE_IMAGE" >/dev/null 2>&1 && return

  log_step "Building the base image $BASE_IMAGE"
  run_quietly debootstrap --variant=minbase bookworm "$scratch_dir/rootfs"
  rm -rf "$scratch_dir"/rootfs/{var/cache/apt,var/lib/apt/lists,usr/share/{doc,info,locale,man}}/*

  container=$(buildah from scratch)
  run_quietly buildah add "$container" "$scratch_dir/rootfs" /
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  run_quietly buildah commit --rm "$container" "$BASE_IMAGE"
}

# run_buildah_build IMAGE BUILD_ARGUMENT...
run_buildah_build() {
  buildah build --isolation chroot --pull-never --layers \
    --build-arg "BASE_IMAGE=$BASE_IMAGE" --build-arg "BUILD_IMAGE=$BUILD_IMAGE" --tag "$@" &&
    buildah rmi --prune >/dev/null
}

# build_image IMAGE BUILD_ARGUMENT...
build_image() {
  build_base_image
  run_quietly run_buildah_build "$@"
}

# build_image_from_source IMAGE
build_image_from_source() {
  log_step "Building the toolchain image $BUILD_IMAGE"
  build_image "$BUILD_IMAGE" --file "$PROJECT_ROOT/hack/toolchain.Dockerfile" "$(rustc --print sysroot)"

  # The build reads the crates from the host's cargo cache, through an overlay mount whose changes are discarded.
  cargo fetch --locked --manifest-path "$PROJECT_ROOT/Cargo.toml"
  run_buildah_build "$1" --volume "${CARGO_HOME:-$HOME/.cargo}:/usr/local/cargo:O" "$PROJECT_ROOT"
}

# save_image IMAGE ARCHIVE
save_image() {
  rm -f "$2"
  run_quietly buildah push "$1" "docker-archive:$2:$1"
}
