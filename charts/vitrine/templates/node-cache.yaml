{{- if .Values.nodeCache.enabled }}
{{- $name := include "vitrine.name" . }}
{{- $nodeCache := .Values.nodeCache }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: imports.vitrine.dev
  labels:
    {{- include "vitrine.labels" . | nindent 4 }}
    # OpenShift allows restricted pods to use a CSI driver only if the driver has this label.
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  attachRequired: false
  volumeLifecycleModes: [Ephemeral]
  podInfoOnMount: true
  # Otherwise the kubelet would change the group of every file, which copies each file to the overlay's upper directory.
  fsGroupPolicy: None
  tokenRequests: [{audience: vitrine.dev}]
---
# The driver's ServiceAccount has no RBAC permissions, and its token is not mounted.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-node-cache
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vitrine.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}-node-cache
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vitrine.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "vitrine.nodeCacheLabels" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- merge (include "vitrine.nodeCacheLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}-node-cache
      {{- include "vitrine.commonPodFields" (dict "root" . "scheduling" $nodeCache) | nindent 6 }}
      containers:
        - name: driver
          image: {{ include "vitrine.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Bidirectional mount propagation requires a privileged container.
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          resources: {{- toYaml $nodeCache.resources | nindent 12 }}
          args:
            - node-cache
            - --node-name=$(NODE_NAME)
            - --operator={{ $name }}.$(POD_NAMESPACE).svc:443
            - {{ print "--kubelet-dir=" $nodeCache.kubeletDir | quote }}
            - --cache-dir=/var/cache/vitrine
            - --budget={{ include "vitrine.formatScalar" $nodeCache.budget }}
            {{- with $nodeCache.minFree }}
            - --min-free-bytes-percent={{ .bytesPercent }}
            - --min-free-inodes-percent={{ .inodesPercent }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: VITRINE_CA
              valueFrom: {secretKeyRef: {name: {{ $name }}-ca, key: tls.crt}}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/vitrine}
            - {name: pods, mountPath: {{ print $nodeCache.kubeletDir "/pods" | quote }}, mountPropagation: Bidirectional}
            - {name: registry, mountPath: {{ print $nodeCache.kubeletDir "/plugins_registry" | quote }}}
      volumes:
        - name: cache
          hostPath: {path: {{ quote $nodeCache.path }}, type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: {{ print $nodeCache.kubeletDir "/pods" | quote }}, type: Directory}
        - name: registry
          hostPath: {path: {{ print $nodeCache.kubeletDir "/plugins_registry" | quote }}, type: Directory}
{{- end }}
