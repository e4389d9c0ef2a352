{{- $name := include "vitrine.name" . }}
{{- $remotes := .Values.remotes }}
{{- $persistence := .Values.mirrors.persistence }}
{{- $usesSingleClaim := and $persistence.enabled (le (int .Values.replicas) 1) }}
{{- $isOpenShift := .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- $hasCA := or $remotes.caBundle $remotes.caBundleConfigMap }}
{{- if and $persistence.enabled $persistence.existingClaim (not $usesSingleClaim) }}
{{- fail "mirrors.persistence.existingClaim: replicas cannot share a volume of mirrors; unset existingClaim, or set replicas to 1" }}
{{- end }}
{{- if and $remotes.caBundle $remotes.caBundleConfigMap }}
{{- fail "remotes.caBundle and remotes.caBundleConfigMap are both set; unset one of them" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "vitrine.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "vitrine.operatorLabels" . | nindent 6 }}
  strategy:
    {{- if $usesSingleClaim }}
    # Two operator processes must never use the same mirrors volume at the same time.
    type: Recreate
    {{- else }}
    # A new pod becomes ready before an old pod stops.
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  template:
    metadata:
      labels: {{- merge (include "vitrine.operatorLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The operator's --image argument comes from this annotation, which Kustomize's images field can rewrite.
        vitrine.dev/image: {{ include "vitrine.image" . | quote }}
        {{- if or $remotes.caBundle $remotes.knownHosts }}
        # Restarts the operator on a change, because the kubelet takes a minute to update a mounted ConfigMap.
        vitrine.dev/trust-checksum: {{ print $remotes.caBundle $remotes.knownHosts | sha256sum | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "vitrine.commonPodFields" (dict "root" . "scheduling" .Values.AsMap) | nindent 6 }}
      {{- $securityContext := deepCopy .Values.podSecurityContext }}
      {{- if and $persistence.enabled $persistence.fsGroup (not $isOpenShift) }}
      {{- $securityContext = merge $securityContext (dict "fsGroup" $persistence.fsGroup "fsGroupChangePolicy" "OnRootMismatch") }}
      {{- end }}
      securityContext: {{- toYaml $securityContext | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "vitrine.operatorLabels" . | nindent 14 }}
      containers:
        - name: operator
          {{- include "vitrine.commonContainerFields" . | nindent 10 }}
          {{- $resources := deepCopy .Values.resources }}
          {{- if and .Values.mirrors.ephemeralStorage (not $persistence.enabled) (not (dig "limits" "ephemeral-storage" "" $resources)) }}
          {{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" .Values.mirrors.ephemeralStorage)) }}
          {{- end }}
          resources: {{- toYaml $resources | nindent 12 }}
          args:
            - operator
            - --namespace=$(POD_NAMESPACE)
            - --identity=$(POD_NAME)
            - --name={{ $name }}
            - --address={{ $name }}.$(POD_NAMESPACE).svc:443
            - --cache-dir=/var/cache/vitrine
            - {{ print "--state-dir=" .Values.stateDir | quote }}
            - --memory-limit=$(MEMORY_LIMIT)
            - --log-level={{ .Values.logLevel }}
            - --image=$(POD_IMAGE)
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - {{ print "--step-resources=" (toJson .Values.run.resources) | squote }}
            {{- range .Values.run.imagePullSecrets }}
            - --image-pull-secret={{ . }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- range $remotes.allowedHosts }}
            - {{ print "--allowed-host=" . | quote }}
            {{- end }}
            {{- if .Values.nodeCache.enabled }}
            - --node-cache
            {{- end }}
            {{- if $hasCA }}
            - --ca-file=/etc/vitrine/ca.crt
            {{- end }}
            {{- if $remotes.knownHosts }}
            - --known-hosts-file=/etc/vitrine/known_hosts
            {{- end }}
            {{- $numericFlags := dict
              "cache-budget" (.Values.mirrors.budget | default (ternary "20Gi" "5Gi" $persistence.enabled))
              "certificate-lifetime" .Values.certificateLifetimeSeconds
              "fetch-timeout" $remotes.fetchTimeoutSeconds
              "keep-unpushed" .Values.run.keepUnpushedSeconds
              "maintenance-interval" .Values.mirrors.maintenanceIntervalSeconds
              "max-checkpoint-bytes-per-second" .Values.limits.checkpointBytesPerSecond
              "max-fetch-bytes" .Values.limits.fetchBytes
              "max-fetches" .Values.limits.fetches
              "max-imports" .Values.limits.imports
              "max-kept-bytes" .Values.limits.keptBytes
              "max-kept-bytes-per-namespace" .Values.limits.keptBytesPerNamespace
              "max-snapshot-bytes" .Values.limits.snapshotBytes
              "max-snapshot-depth" .Values.limits.snapshotDepth
              "max-snapshot-files" .Values.limits.snapshotFiles
              "remote-timeout" $remotes.timeoutSeconds
              "step-cpu-limit-under-quota" .Values.run.cpuLimitUnderQuota }}
            {{- if not $isOpenShift }}{{ $_ := set $numericFlags "fs-group" .Values.run.fsGroup }}{{ end }}
            {{- range $flag, $value := $numericFlags }}
            {{- if not (kindIs "invalid" $value) }}
            - --{{ $flag }}={{ include "vitrine.formatScalar" $value }}
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            - name: POD_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vitrine.dev/image']"}}
            {{- range $variable, $value := dict "HTTPS_PROXY" $remotes.proxy.https "HTTP_PROXY" $remotes.proxy.http "NO_PROXY" $remotes.proxy.noProxy }}
            {{- if $value }}
            - name: {{ $variable }}
              value: {{ quote $value }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: runs, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: mirrors, mountPath: /var/cache/vitrine}
            - {name: tmp, mountPath: /tmp}
            {{- if or $hasCA $remotes.knownHosts }}
            - {name: trust, mountPath: /etc/vitrine, readOnly: true}
            {{- end }}
      volumes:
        - name: mirrors
          {{- if $usesSingleClaim }}
          persistentVolumeClaim: {claimName: {{ $persistence.existingClaim | default (print $name "-mirrors") | quote }}}
          {{- else if $persistence.enabled }}
          ephemeral:
            volumeClaimTemplate:
              spec: {{- include "vitrine.claimSpec" $persistence | nindent 16 }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        # A tmpfs, so that the private key files that ssh reads are never written to disk.
        - name: tmp
          emptyDir: {medium: Memory}
        {{- if or $hasCA $remotes.knownHosts }}
        - name: trust
          projected:
            sources:
              {{- if or $remotes.caBundle $remotes.knownHosts }}
              - configMap: {name: {{ $name }}}
              {{- end }}
              {{- with $remotes.caBundleConfigMap }}
              - configMap: {name: {{ quote .name }}, items: [{key: {{ quote .key }}, path: ca.crt}]}
              {{- end }}
        {{- end }}
