# The kind driver of hack/cluster. kind writes to $KUBECONFIG, which hack/cluster sets to a file in $CLUSTER_DIR.
# shellcheck shell=bash

install_cluster_tools() {
  if ! has_command kubectl || ! has_command helm; then
    die "install kubectl and helm, and try again"
  fi
}

is_cluster_running() { [[ -s $KUBECONFIG ]] && kind get clusters | grep -x "$CLUSTER_NAME" >/dev/null; }
start_cluster() { kind create cluster --name "$CLUSTER_NAME" --wait 3m; }
stop_cluster() { kind delete cluster --name "$CLUSTER_NAME"; }
exec_in_cluster() { exec "$@"; }
load_image_archive() { kind load image-archive --name "$CLUSTER_NAME" "$1"; }
restart_first_node() { docker restart "$CLUSTER_NAME-control-plane"; }
restart_first_kubelet() { docker exec "$CLUSTER_NAME-control-plane" systemctl restart kubelet; }
