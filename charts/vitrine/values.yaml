# Sizes are a number of bytes, or a quantity such as 16Gi.

# The image of the operator. The init container and the sidecar of every Run use the same image.
# Build it from the Dockerfile, and push it to a registry that your nodes can pull from.
image:
  repository: localhost/vitrine
  # If empty, defaults to the chart's appVersion.
  tag: ""
  # If set, overrides the tag. The format is sha256:<hex>.
  digest: ""
  pullPolicy: IfNotPresent
# Names of image pull Secrets in the release's namespace, for the chart's own pods. For Runs, see run.imagePullSecrets.
imagePullSecrets: []

# Number of operator replicas. Every replica has its own git mirrors and serves pods. Only the leader reconciles.
replicas: 1
# Namespaces that the operator serves, with a Role in each. If empty, it serves all namespaces with a ClusterRole.
watchNamespaces: []
# Parent directory of the run directories inside Runs' pods. Each run directory is <stateDir>/<namespace>/<run>.
stateDir: /var/tmp/vitrine
# Log level of the operator and the node cache: error, warn, info, debug or trace.
logLevel: info
# Lifetime of the TLS certificate that the operator presents to pods. It is renewed after half of that time.
certificateLifetimeSeconds: 86400

# Admission response to the deletion of a Repo that another Repo imports: Warn or Deny.
# With either value, a finalizer keeps the Repo until it is no longer imported.
deleteGuard: Warn
admission:
  # Install the admission policies. They implement deleteGuard, and prevent privilege escalation through Vitrine's
  # resources. They also prevent the operator from modifying Secrets and pods that do not belong to a Run.
  enabled: true
crds:
  # Install and upgrade the CRDs. Set to false if you apply them yourself, or if another release installs them.
  install: true
rbac:
  # Add Vitrine's resources to the built-in view, edit and admin ClusterRoles.
  aggregate: true

# Settings for Runs and their pods.
run:
  # Resources of each of the two containers that the operator adds: the init container and the sidecar.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  # CPU limit of the init container and the sidecar in a namespace that has a ResourceQuota on limits.cpu.
  # Ignored if run.resources sets a CPU limit.
  cpuLimitUnderQuota: 500m
  # Minimum TTL of a finished Run that has unpushed work. It overrides a shorter ttlSecondsAfterFinished.
  keepUnpushedSeconds: 604800
  # Names of image pull Secrets in each Run's namespace, for pulling Vitrine's image.
  imagePullSecrets: []
  # fsGroup for a Run that has a PersistentVolumeClaim and whose pod template sets no fsGroup. It makes the volume
  # writable. Ignored on OpenShift, which assigns an fsGroup itself.
  fsGroup: 65532

# Settings for the operator's connections to git servers.
remotes:
  # Hosts that the operator may connect to. Each entry is a name (git.example.com), a wildcard (*.example.com) or an
  # IP address. If empty, all hosts are allowed, except loopback and link-local addresses.
  allowedHosts: []
  # CA certificates in PEM format to trust for every remote, in addition to the public root CAs.
  caBundle: ""
  # ConfigMap key that contains those CA certificates, as {name: ..., key: ...}. Cannot be combined with caBundle.
  caBundleConfigMap: {}
  # SSH host keys to trust for every remote, in known_hosts format.
  knownHosts: ""
  # Values of the operator's HTTPS_PROXY, HTTP_PROXY and NO_PROXY variables. They do not apply to the API server.
  proxy:
    https: ""
    http: ""
    noProxy: ""
  # Idle timeout: a request fails if the remote sends no data for this long.
  timeoutSeconds: 30
  # Total timeout of one fetch or push.
  fetchTimeoutSeconds: 1800

limits:
  # Maximum size of one fetch or push.
  fetchBytes: 16Gi
  # Maximum total size of the files in one snapshot.
  snapshotBytes: 8Gi
  # Maximum number of files and directories in one snapshot.
  snapshotFiles: 500000
  # Maximum directory depth of one snapshot.
  snapshotDepth: 128
  # Maximum number of imports of one Repo.
  imports: 64
  # Maximum number of concurrent fetches by one namespace from one host, on each replica.
  fetches: 8
  # Storage quota for the kept work and logs of one namespace. Both are stored in Secrets, and therefore in etcd.
  # Large untracked files and logs may use at most half of this quota.
  keptBytesPerNamespace: 64Mi
  # Storage quota for the kept work and logs of all namespaces. Large untracked files and logs may use at most half.
  keptBytes: 512Mi
  # Maximum average rate at which each replica writes checkpoints. Namespaces get equal shares of this rate.
  checkpointBytesPerSecond: 256Ki

# The operator's cache of git repositories.
mirrors:
  # Maximum disk space for the mirrors of each replica. If null, defaults to 5Gi, or to 20Gi with persistence.
  budget: null
  # The operator's ephemeral-storage request, if persistence is disabled. Set it higher than mirrors.budget.
  ephemeralStorage: 8Gi
  # Interval at which the operator repacks the mirrors and evicts those that exceed mirrors.budget.
  maintenanceIntervalSeconds: 60
  persistence:
    # Store the mirrors on a PersistentVolume instead of an emptyDir.
    # With one replica, the mirrors outlive the pod, and an upgrade stops the old pod before it starts the new pod.
    # With more replicas, each pod has its own PersistentVolumeClaim, which is deleted with the pod.
    enabled: false
    # Name of an existing PersistentVolumeClaim to use. Cannot be combined with more than one replica.
    existingClaim: ""
    # If null, the cluster's default StorageClass is used.
    storageClassName: null
    # Size of the volume. Set it higher than mirrors.budget, to leave space for a fetch and a repack.
    size: 40Gi
    # fsGroup of the operator's pod, which makes the volume writable. Ignored on OpenShift.
    fsGroup: 65532

# A CSI driver that caches source trees on each node. Runs and other pods then mount the trees instead of writing them.
nodeCache:
  # Install the driver, which is a privileged DaemonSet.
  enabled: false
  # Target size of the cache on each node. Only unused trees are evicted, so the trees in use can exceed this size.
  budget: 20Gi
  # Percentages of the bytes and inodes of the cache's filesystem that the driver keeps free.
  # Set each higher than the kubelet's corresponding eviction threshold.
  minFree: {bytesPercent: 20, inodesPercent: 10}
  # Host directory of the cache. It must be on ext4 or XFS, and must contain no other files.
  path: /var/lib/vitrine
  # The kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # Resources of the driver. There is no memory limit by default, because it would also limit the trees' page cache.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  priorityClassName: ""
  # By default the driver runs on every Linux node. On a node without the driver, a Run starts more slowly, because it
  # writes its own files.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]

networkPolicy:
  # Create a NetworkPolicy for the operator. It allows connections to the operator's TLS port only from Runs' pods,
  # the node cache, and pods with the label vitrine.dev/imports.
  enabled: true
  # Additional ports to allow, on which a service mesh delivers that traffic. The defaults are for Istio's ambient mode
  # and Linkerd's proxy.
  meshPorts: [15008, 4143]
  # NetworkPolicy peers that may connect to the metrics port. If empty, all peers are allowed.
  metricsFrom: []
  # NetworkPolicy egress rules, which must allow DNS, the API server and your git servers.
  # If empty, egress is not restricted.
  egress: []

serviceMonitor:
  # Create a ServiceMonitor for the Prometheus operator.
  enabled: false
  # Scrape interval.
  interval: 30s
  # Additional labels of the ServiceMonitor.
  labels: {}

# Resources of the operator's container.
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 1Gi}
# Security context of the operator's pod. The image runs as UID 65532, and works with any other runAsUser.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
# Security context of the operator's container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# Additional environment variables of the operator. For example, read HTTPS_PROXY from a Secret if it has a password.
extraEnv: []
# Additional annotations and labels of the operator's pods and the node cache's pods.
podAnnotations: {}
podLabels: {}
# Scheduling settings of the operator's pods and the chart's hook Jobs.
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
