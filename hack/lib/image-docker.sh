# The Docker backend of hack/image. Docker pulls the default base images of the Dockerfiles.
# shellcheck shell=bash

build_image() { docker build --quiet --tag "$@" >/dev/null; }
build_image_from_source() { docker build --tag "$1" "$PROJECT_ROOT"; }
get_image_id() { docker image inspect --format '{{.Id}}' "$1"; }
save_image() { docker save --output "$2" "$1"; }
