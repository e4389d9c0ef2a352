# Functions for PID 1 of both nodes of the built-in cluster. The calling script must run in the node's state directory,
# and must set CLUSTER_DIR and KUBELET_CGROUP, which is the kubelet's cgroupRoot.
# shellcheck shell=bash disable=SC2034  # the scripts that source this file use the process IDs

(($$ == 1)) || die "must run as PID 1 of new namespaces, because it changes mounts and routes; use hack/cluster"
source "$PROJECT_ROOT/hack/lib/builtin-addresses.sh"

mount_cgroup_v1() {
  local controller options mount_point
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controller _; do
    mount_point=/sys/fs/cgroup/${controller#name=}
    options=$controller
    if [[ $controller == name=* ]]; then
      options=none,$controller
    fi

    mkdir "$mount_point"
    mount -t cgroup -o "$options" cgroup "$mount_point"
    mkdir -p "$mount_point/$KUBELET_CGROUP"
  done < <(grep '^[1-9]' /proc/self/cgroup)
}

mount_cgroup_v2() {
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir -p /sys/fs/cgroup/system "/sys/fs/cgroup/$KUBELET_CGROUP"
  # The namespace's root cgroup can delegate controllers only when it has no processes.
  echo $$ >/sys/fs/cgroup/system/cgroup.procs
  sed -E 's/\w+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
}

prepare_mounts() {
  local setting file
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /var/lib
  mkdir -p log/containers-root && mount --bind log/containers-root /var/log

  if grep -q '^[1-9]' /proc/self/cgroup; then
    mount_cgroup_v1
  else
    mount_cgroup_v2
  fi

  # The kubelet would change these sysctls for the whole host. Bind-mount files with the expected values over them.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run) && echo "${setting#*=}" >"$file" && mount --bind "$file" "/proc/sys/${setting%=*}"
  done

  mount --make-rshared /
}

# prepare_network NODE_NAME POD_GATEWAY
prepare_network() {
  hostname "$1"
  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add "$2/22" dev cni0
  ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

# start_daemon PROGRAM ARGUMENT...
# Starts PROGRAM in the background, with its output in log/PROGRAM.log. Afterwards $! is its process ID.
start_daemon() { "$@" >>"log/$1.log" 2>&1 & }

start_containerd() {
  start_daemon containerd --config containerd.toml
  CONTAINERD_PID=$!
  wait_for containerd ctr -a containerd.sock version
}

# start_kubelet NODE_ADDRESS
start_kubelet() {
  start_daemon kubelet --kubeconfig "$CLUSTER_DIR/kubeconfig" --config kubelet.yaml \
    --root-dir "$CLUSTER_DIR/kubelet" --cert-dir "$CLUSTER_DIR/kubelet" \
    --node-ip "$1" --volume-plugin-dir "$CLUSTER_DIR/flex"
  KUBELET_PID=$!
}

# start_kube_proxy POD_CIDR
start_kube_proxy() {
  start_daemon kube-proxy --kubeconfig "$CLUSTER_DIR/kubeconfig" --proxy-mode iptables --cluster-cidr "$1" \
    --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}
