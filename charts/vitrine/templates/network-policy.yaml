{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "vitrine.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "vitrine.operatorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports:
        {{- range concat (list 8443) .Values.networkPolicy.meshPorts }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
      from:
        - namespaceSelector: {{ include "vitrine.namespaceSelector" . }}
          podSelector: {matchExpressions: [{key: vitrine.dev/run, operator: Exists}]}
        - namespaceSelector: {{ include "vitrine.namespaceSelector" . }}
          podSelector: {matchExpressions: [{key: vitrine.dev/imports, operator: Exists}]}
        {{- if .Values.nodeCache.enabled }}
        - podSelector:
            matchLabels: {{- include "vitrine.nodeCacheLabels" . | nindent 14 }}
        {{- end }}
    - ports:
        {{- range concat (list 8080) .Values.networkPolicy.meshPorts }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
    # In Istio's ambient mode the kubelet's probes come from these addresses.
    - ports: [{port: 8080, protocol: TCP}]
      from: [{ipBlock: {cidr: 169.254.7.127/32}}, {ipBlock: {cidr: "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128"}}]
      {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
