# The built-in driver of hack/cluster: Kubernetes on containerd, without Docker or an image registry.
#
# Each node runs in its own network, mount, PID and cgroup namespaces. So the cluster has no external network access,
# and stopping the cluster kills all its processes.
# shellcheck shell=bash

source "$PROJECT_ROOT/hack/lib/builtin-addresses.sh"
source "$PROJECT_ROOT/hack/lib/builtin-cgroups.sh"
source "$PROJECT_ROOT/hack/lib/builtin-config.sh"
source "$PROJECT_ROOT/hack/lib/builtin-worker.sh"

require_root() { ((EUID == 0)) || die "the built-in cluster needs root; run as root, or install Docker and kind"; }

# Runs a command in the first node's network namespace. Unlike exec_in_cluster, returns to the caller.
run_in_cluster() { (exec_in_cluster "$@"); }

# The first argument of these three functions is a node's state directory.
is_node_running() { [[ -s $1/pid && /proc/$(<"$1/pid")/cwd -ef $1 ]]; }
get_init_pid() { pgrep -P "$(<"$1/pid")"; }
run_ctr() { ctr --address "$1/containerd.sock" --namespace k8s.io "${@:2}"; }

# start_node INIT_SCRIPT CGROUP
# Runs INIT_SCRIPT as PID 1 of new namespaces, in the current directory.
start_node() {
  local init_script=$PROJECT_ROOT/hack/lib/$1
  local cgroup=$2

  create_node_cgroup "$cgroup"
  env -u HTTP_PROXY -u HTTPS_PROXY -u http_proxy -u https_proxy setsid \
    unshare --net --mount --pid --uts --fork --kill-child --mount-proc \
    "$PROJECT_ROOT/hack/lib/unshare-cgroup" "$cgroup" "$init_script" "$cgroup" </dev/null >>log/node.log 2>&1 &
  echo $! >pid
}

# stop_node STATE_DIRECTORY CGROUP
stop_node() {
  local state_dir=$1
  local cgroup=$2
  local unshare_pid

  if is_node_running "$state_dir"; then
    unshare_pid=$(<"$state_dir/pid")
    # When PID 1 of a PID namespace exits, the kernel kills every other process in that namespace.
    kill -KILL "$(get_init_pid "$state_dir")"
    while [[ -e /proc/$unshare_pid ]] && ! grep -qs zombie "/proc/$unshare_pid/status"; do
      sleep 0.1
    done
  fi
  remove_node_cgroup "$cgroup"
}

install_cluster_tools() {
  require_root
  "$PROJECT_ROOT/hack/install-tools" node kubernetes image
}

is_cluster_running() { is_node_running "$CLUSTER_DIR"; }

exec_in_cluster() {
  unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy
  exec nsenter --target "$(get_init_pid "$CLUSTER_DIR")" --net -- "$@"
}

load_image_archive() {
  run_ctr "$CLUSTER_DIR" images import "$1" >/dev/null
  if is_node_running "$WORKER_DIR"; then
    copy_images_to_worker
  fi
}

# Builds and loads the pod sandbox image, and localhost/busybox:dev for workloads that have no git.
load_busybox_images() {
  local applet
  mkdir -p busybox/{bin,tmp} image
  chmod 1777 busybox/tmp
  cp /bin/busybox busybox/bin/
  for applet in $(/bin/busybox --list | grep -vx busybox); do
    ln -s busybox "busybox/bin/$applet"
  done
  tar -C busybox -cf image/layer.tar .

  jq -n --arg layer "sha256:$(sha256sum <image/layer.tar | cut -d' ' -f1)" --arg arch "$(dpkg --print-architecture)" \
    '{architecture: $arch, os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
      config: {Env: ["PATH=/usr/local/bin:/usr/bin:/bin"]}}' >image/busybox.json
  jq '.config.Entrypoint = ["/bin/sleep", "inf"]' image/busybox.json >image/pause.json
  jq -n '["busybox", "pause"] | map({Config: "\(.).json", RepoTags: ["localhost/\(.):dev"], Layers: ["layer.tar"]})' \
    >image/manifest.json

  tar -C image -c . | load_image_archive -
  rm -r busybox image
}

start_cluster() {
  require_root
  cd "$CLUSTER_DIR" || exit
  mkdir dns
  write_credentials
  # The first node uses the host's disk, so its kubelet has no eviction threshold for disk space.
  write_node_config "$CLUSTER_NAME" "$POD_CIDR" "memory.available: 100Mi"

  [[ -e /proc/sys/net/bridge ]] || modprobe br_netfilter
  enable_root_controllers
  start_node builtin-node "$CLUSTER_NAME"

  wait_for containerd ctr -a containerd.sock version
  load_busybox_images
  wait_for "the node" run_in_cluster kubectl wait --for=condition=Ready node/mini --timeout=1s
  wait_for "the default service account" run_in_cluster kubectl get serviceaccount default
}

# request_restart SIGNAL
# Sends SIGNAL to PID 1 of the first node, and waits until its signal handler has created the file `restarted`.
request_restart() {
  rm -f "$CLUSTER_DIR/restarted"
  kill "-$1" "$(get_init_pid "$CLUSTER_DIR")"
  wait_for "the restart" test -e "$CLUSTER_DIR/restarted"
}

restart_first_node() { request_restart USR1; }

restart_first_kubelet() {
  request_restart USR2
  wait_for "the kubelet" run_in_cluster kubectl get --raw /api/v1/nodes/mini/proxy/healthz
}

stop_cluster() {
  stop_node "$WORKER_DIR" "$WORKER_CGROUP"
  stop_node "$CLUSTER_DIR" "$CLUSTER_NAME"
  restore_root_controllers
}
