# Writes the built-in cluster's keys and configuration files into the current directory.
# shellcheck shell=bash

write_credentials() {
  openssl genrsa -out tls.key 2048 2>/dev/null
  openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=ca -keyout ca.key -out ca.crt 2>/dev/null
  openssl req -x509 -key tls.key -CA ca.crt -CAkey ca.key -days 365 -subj /CN=kubernetes -out tls.crt \
    -addext "subjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc" \
    -addext basicConstraints=critical,CA:FALSE
  openssl genrsa -out sa.key 2048 2>/dev/null

  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  {
    kubectl config set-cluster mini --server "https://$NODE_IP:6443" --certificate-authority ca.crt --embed-certs
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context mini --cluster mini --user admin
    kubectl config use-context mini
  } >/dev/null
  chmod 600 tokens.csv
}

# Gives containers a soft limit of 1,024 open files, as containerd 2 and CRI-O do. By default, containers would inherit
# the limit of containerd 1.
write_runtime_spec() {
  ctr oci spec | jq --argjson hard "$(ulimit -Hn)" \
    '.process.rlimits = [{type: "RLIMIT_NOFILE", soft: 1024, hard: $hard}]' >runtime-spec.json
}

# write_node_config CGROUP POD_CIDR EVICTION_THRESHOLDS
write_node_config() {
  local cgroup=$1
  local pod_cidr=$2
  local eviction_thresholds=$3

  mkdir -p log/pods cni
  write_runtime_spec
  write_containerd_config
  write_cni_config "$pod_cidr"
  write_kubelet_config "$cgroup" "$eviction_thresholds"
}

write_containerd_config() {
  cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
state = "/run/containerd"
[grpc]
address = "$PWD/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:dev"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "$PWD/runtime-spec.json"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "$PWD/runtime-spec.json"
options = {BinaryName = "$PROJECT_ROOT/hack/lib/runsc-as-runc"}
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$PWD/cni"
END
}

write_cni_config() {
  local pod_cidr=$1
  cat >cni/10-bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "mini", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$pod_cidr", "dataDir": "/run/cni-ipam"}}]}
END
}

write_kubelet_config() {
  local cgroup=$1
  local eviction_thresholds=$2
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$PWD/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupRoot: /$cgroup
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 0
maxPods: 250
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
podLogsDir: $PWD/log/pods
imageGCHighThresholdPercent: 100
evictionHard: {$eviction_thresholds}
END
}
