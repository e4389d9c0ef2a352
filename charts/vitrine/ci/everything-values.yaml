# Enables the features that are disabled by default, so that make lint renders every template.
replicas: 2
watchNamespaces: [team-a, team-b]
deleteGuard: Deny
imagePullSecrets: [registry]
run:
  imagePullSecrets: [registry]
  fsGroup: null
remotes:
  allowedHosts: ["*.example.com"]
  caBundleConfigMap: {name: company-ca, key: bundle.pem}
  knownHosts: git.example.com ssh-ed25519 AAAA
  proxy: {https: "http://proxy.example.com:3128", noProxy: .svc}
mirrors:
  persistence: {enabled: true, storageClassName: fast}
networkPolicy:
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 443}, {port: 53, protocol: UDP}]}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
extraEnv: [{name: TZ, value: UTC}]
nodeSelector: {kubernetes.io/os: linux}
nodeCache: {enabled: true, priorityClassName: system-node-critical}
