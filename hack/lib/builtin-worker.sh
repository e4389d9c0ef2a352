# The subcommands of hack/cluster for the built-in cluster's second node.
# shellcheck shell=bash disable=SC2153  # the addresses are from builtin-addresses.sh

WORKER_DIR=$CLUSTER_DIR/$WORKER_NAME
WORKER_CGROUP=$CLUSTER_NAME-worker
WORKER_DISK_SIZE=2G
# The kubelet's default thresholds, without those for the image filesystem, which is the host's disk.
WORKER_EVICTION_THRESHOLDS="memory.available: 100Mi, nodefs.available: 10%, nodefs.inodesFree: 5%"

require_worker() { is_node_running "$WORKER_DIR" || die "node $WORKER_NAME is not running; run hack/cluster add-node"; }

# The bridge outlives the second node, and both ends have permanent ARP entries. So packets to a node that is
# disconnected or killed are dropped with no ICMP error, as in a cloud network.
create_uplink_bridge() {
  run_in_cluster ip link show uplink >/dev/null 2>&1 && return
  run_in_cluster ip -batch - <<END
link add uplink address $UPLINK_MAC type bridge
address add $UPLINK_IP/30 dev uplink
link set uplink up
neighbour replace $WORKER_IP lladdr $WORKER_MAC dev uplink
route add $WORKER_POD_CIDR via $WORKER_IP
END
}

create_worker_link() {
  create_uplink_bridge
  wait_for "node $WORKER_NAME" get_init_pid "$WORKER_DIR"
  run_in_cluster ip link add worker type veth peer name eth0 address "$WORKER_MAC" netns "$(get_init_pid "$WORKER_DIR")"
  run_in_cluster ip link set worker up
  reconnect_worker
}

# list_images STATE_DIRECTORY
# Prints the name and the digest of each image on the node.
list_images() { run_ctr "$1" images list | awk 'NR > 1 && $1 !~ /^sha256:/ { print $1, $3 }' | sort; }

copy_images_to_worker() {
  local missing_images
  mapfile -t missing_images < <(comm -23 <(list_images "$CLUSTER_DIR") <(list_images "$WORKER_DIR") | cut -d' ' -f1)
  ((${#missing_images[@]})) || return 0

  run_ctr "$CLUSTER_DIR" images export - "${missing_images[@]}" | run_ctr "$WORKER_DIR" images import - >/dev/null
}

write_worker_config() {
  write_node_config "$WORKER_CGROUP" "$WORKER_POD_CIDR" "$WORKER_EVICTION_THRESHOLDS"
  # Only pods that select this node, or that cannot run on the first node, are scheduled here.
  echo "registerWithTaints: [{key: vitrine.dev/second-node, effect: PreferNoSchedule}]" >>kubelet.yaml
}

is_worker_schedulable() {
  run_in_cluster kubectl get node "$WORKER_NAME" --output json | jq --exit-status '
    any(.status.conditions[]; .type == "Ready" and .status == "True")
    and all(.spec.taints[]?; .key | test("not-ready|unreachable") | not)'
}

has_service_rules() { nsenter --target "$(get_init_pid "$WORKER_DIR")" --net iptables-save -t nat | grep KUBE-SVC; }

add_worker() {
  is_node_running "$WORKER_DIR" && return

  mkdir -p "$WORKER_DIR"
  cd "$WORKER_DIR" || exit
  [[ -e disk.img ]] || mkfs.ext4 -q -m 0 -E lazy_journal_init disk.img "$WORKER_DISK_SIZE" >/dev/null
  write_worker_config

  start_node builtin-worker "$WORKER_CGROUP"
  create_worker_link
  wait_for "containerd on $WORKER_NAME" run_ctr "$WORKER_DIR" version
  copy_images_to_worker

  wait_for "kube-proxy on $WORKER_NAME" has_service_rules
  # After a short outage the Node's conditions are stale and still show Ready, so also probe the kubelet.
  wait_for "the kubelet on $WORKER_NAME" run_in_cluster kubectl get --raw "/api/v1/nodes/$WORKER_NAME/proxy/healthz"
  wait_for "node $WORKER_NAME" is_worker_schedulable
}

drain_worker() {
  run_in_cluster kubectl drain "$WORKER_NAME" --ignore-daemonsets --delete-emptydir-data --force --timeout=3m
}

disconnect_worker() {
  require_worker
  run_in_cluster ip link set worker nomaster
}

reconnect_worker() {
  require_worker
  run_in_cluster ip link set worker master uplink
}

kill_worker() {
  # The link is deleted first, so that no peer receives a FIN or RST from the killed processes.
  run_in_cluster ip link delete worker 2>/dev/null || true
  stop_node "$WORKER_DIR" "$WORKER_CGROUP"
}

# Keeps the node's logs, and also its image store, which makes the next add-node faster.
remove_worker() {
  kill_worker
  rm -f "$WORKER_DIR/disk.img"
  run_in_cluster kubectl delete node "$WORKER_NAME" --ignore-not-found
  run_in_cluster kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$WORKER_NAME" --force --wait=false
}
