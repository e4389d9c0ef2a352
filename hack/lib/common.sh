# Paths, defaults and helper functions that the scripts in hack/ share.
# shellcheck shell=bash disable=SC2034  # the scripts that source this file use the variables

PROJECT_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export VITRINE_CLUSTER_DIR=${VITRINE_CLUSTER_DIR:-/var/tmp/vitrine-cluster}
export VITRINE_DEV_CACHE=${VITRINE_DEV_CACHE:-${XDG_CACHE_HOME:-~/.cache}/vitrine-dev}
TOOLS_DIR=$VITRINE_DEV_CACHE/tools
export PATH=$TOOLS_DIR/bin:$PATH
# The binary that the scripts run and deploy.
export VITRINE_BINARY=${VITRINE_BINARY:-$PROJECT_ROOT/dist/vitrine}

# The commit that the upgrade test starts from, and the directory in which hack/last-release builds that commit.
LAST_RELEASE=425b3e6
LAST_RELEASE_PROFILE=${LAST_RELEASE_PROFILE:-dev}
export LAST_RELEASE_DIR=$VITRINE_DEV_CACHE/releases/$LAST_RELEASE-$LAST_RELEASE_PROFILE

# Multiplies the timeouts of the scripts and the tests, for a slow machine such as an emulated VM.
TIMEOUT_FACTOR=${VITRINE_TIMEOUT_FACTOR:-1}

OPERATOR_IMAGE=localhost/vitrine:dev
WORKLOAD_IMAGE=localhost/workload:dev

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the header comment of the calling script as its usage text, and exits with code 2.
exit_with_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

log_step() { printf '\n==> %s\n' "$*" >&2; }

has_command() { command -v "$1" >/dev/null; }

# Prints $VITRINE_CLUSTER_DRIVER if it is set. Otherwise prints kind if Docker and kind are available, or else builtin.
get_cluster_driver() {
  if [[ -n ${VITRINE_CLUSTER_DRIVER:-} ]]; then
    echo "$VITRINE_CLUSTER_DRIVER"
  elif has_command kind && docker info >/dev/null 2>&1; then
    echo kind
  else
    echo builtin
  fi
}

# wait_for DESCRIPTION COMMAND...
# Repeats COMMAND until it succeeds. Exits the script after a timeout of 180 s times $TIMEOUT_FACTOR.
wait_for() {
  local description=$1
  local deadline=$((SECONDS + 180 * TIMEOUT_FACTOR))
  shift

  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $description; see the logs in $VITRINE_CLUSTER_DIR/log"
    sleep 0.2
  done
}

# require_matching_tests TEST_LIST ARGUMENT...
# Fails if a filter among the test harness's ARGUMENTs matches no line of TEST_LIST, which is the output of --list.
require_matching_tests() {
  local test_list=$1
  shift

  while (($#)); do
    case $1 in
      --skip | --test-threads | --color | --format) shift ;;
      -*) ;;
      *) grep --quiet --fixed-strings -- "$1" <<<"$test_list" || die "no cluster test matches the filter $1" ;;
    esac
    shift
  done
}

# start_temporary_cluster SUFFIX
# Appends SUFFIX to $VITRINE_CLUSTER_DIR, starts a cluster in that directory, and deploys $VITRINE_BINARY.
# An EXIT trap deletes the cluster.
start_temporary_cluster() {
  VITRINE_CLUSTER_DIR+=-$1
  log_step "Starting a cluster in $VITRINE_CLUSTER_DIR"
  "$PROJECT_ROOT/hack/cluster" install
  "$PROJECT_ROOT/hack/cluster" down
  trap 'stop_temporary_cluster $?' EXIT
  "$PROJECT_ROOT/hack/cluster" up

  log_step "Building the images and installing the chart"
  "$PROJECT_ROOT/hack/image" "$VITRINE_BINARY"
  "$PROJECT_ROOT/hack/deploy"
}

# stop_temporary_cluster EXIT_CODE
stop_temporary_cluster() {
  local exit_code=$1
  if ((exit_code != 0)); then
    log_step "Failed with exit code $exit_code. The cluster's pods, and the last lines of the operator's log:"
    "$PROJECT_ROOT/hack/cluster" exec kubectl get pods --all-namespaces >&2 || true
    "$PROJECT_ROOT/hack/cluster" exec kubectl logs --namespace vitrine-system deployment/vitrine --tail 40 >&2 || true
  fi
  "$PROJECT_ROOT/hack/cluster" down
}
