# Creates and removes the cgroups of the built-in cluster's nodes.
#
# On cgroup v1, pods get cgroups below the caller's own. On cgroup v2, a cgroup that has processes cannot delegate
# controllers, and the caller's cgroup contains the caller. So each node gets a cgroup directly below the root.
# shellcheck shell=bash

CGROUP_ROOT=/sys/fs/cgroup

is_cgroup_v2() { [[ -e $CGROUP_ROOT/cgroup.controllers ]]; }

# Enables the controllers that the kubelet needs, and records the newly enabled ones for restore_root_controllers.
enable_root_controllers() {
  local controller
  is_cgroup_v2 || return 0
  for controller in cpu cpuset memory pids; do
    grep -qw "$controller" "$CGROUP_ROOT/cgroup.subtree_control" && continue
    echo "+$controller" >"$CGROUP_ROOT/cgroup.subtree_control" ||
      die "cannot enable the $controller controller in $CGROUP_ROOT; in a container, use the host's cgroup namespace"
    echo "$controller" >>"$CLUSTER_DIR/enabled-controllers"
  done
}

restore_root_controllers() {
  local controller
  [[ -e $CLUSTER_DIR/enabled-controllers ]] || return 0
  while read -r controller; do
    # The write fails while a child cgroup, such as that of another cluster, delegates the controller.
    echo "-$controller" 2>/dev/null >"$CGROUP_ROOT/cgroup.subtree_control" || true
  done <"$CLUSTER_DIR/enabled-controllers"
}

# create_node_cgroup CGROUP
create_node_cgroup() {
  if is_cgroup_v2; then
    mkdir -p "$CGROUP_ROOT/$1"
  fi
}

# remove_node_cgroup CGROUP
remove_node_cgroup() {
  # Ignore errors, because other processes create and remove cgroups during the traversal.
  find "$CGROUP_ROOT" -depth -type d \( -name "$1" -o -path "*/$1/*" \) -delete 2>/dev/null || true
}
