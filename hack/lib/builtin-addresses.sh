# The addresses of the built-in cluster. They exist only in the cluster's network namespaces.
# shellcheck shell=bash disable=SC2034  # the scripts that source this file use the variables

# The first node. A server that `hack/cluster exec` starts on NODE_IP is reachable from the pods of both nodes.
NODE_IP=10.244.0.1
POD_CIDR=10.244.0.0/22

# The optional second node.
WORKER_NAME=mini-2
WORKER_POD_GATEWAY=10.244.4.1
WORKER_POD_CIDR=10.244.4.0/22

# The link between the nodes: UPLINK is the first node's end, and WORKER is the second node's end.
UPLINK_IP=10.245.0.1
UPLINK_MAC=02:00:00:00:01:01
WORKER_IP=10.245.0.2
WORKER_MAC=02:00:00:00:01:02
