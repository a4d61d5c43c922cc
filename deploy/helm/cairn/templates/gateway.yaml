{{- $name := printf "%s-gateway" (include "cairn.name" .) }}
{{- $gateway := .Values.gateway }}
{{- $labels := merge (dict "app.kubernetes.io/component" "gateway") (include "cairn.labels" . | fromYaml) }}
{{- $workers := list }}
{{- $pools := dict }}
{{- range (include "cairn.workloads" . | fromJson).all }}
{{- $url := printf "http://%s-ready.%s.svc:8080" .name $.Release.Namespace }}
{{- $workers = append $workers (dict "dns" $url "pool" .role "version" .version.name) }}
{{- $_ := set $pools .role .scaling }}
{{- end }}
{{- $config := dict "format" 1 "workers" $workers "scaling" (dict "pools" $pools) }}
{{- $_ := set $config "rollout" (dict "stable" (first .Values.versions).name) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
data:
  gateway.json: |
    {{- mergeOverwrite $config (deepCopy $gateway.config) | toPrettyJson | nindent 4 }}
---
# There is one gateway: it alone knows where each conversation's cache is, and how far a rollout has come.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      {{- include "cairn.podBasics" (dict "root" . "settings" $gateway "security" (dict "fsGroup" 10001)) | nindent 6 }}
      containers:
        - name: gateway
          image: {{ $gateway.image | default .Values.image | quote }}
          command: [cairn, gateway]
          args:
            - {{ printf "--host=%s" .Values.listen | quote }}
            - --port=8080
            - --config=/etc/cairn/gateway.json
            - --state-dir=/var/lib/cairn
            - --drain-timeout={{ int $gateway.drainTimeout }}
            {{- include "cairn.args" $gateway.args | indent 12 }}
          env:
            {{- include "cairn.secretEnv" (list . "api-key" "admin-token" "handover-key") | indent 12 }}
          ports:
            - {name: http, containerPort: 8080}
          # Not /ready: without a replica, clients should still get its 503 and Retry-After, and admins its status.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $gateway.resources }}
          {{- include "cairn.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/cairn, readOnly: true}
            - {name: state, mountPath: /var/lib/cairn}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
  {{- if not $gateway.storage.enabled }}
        - {name: state, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ $gateway.storage.size | quote }}}
        {{- with $gateway.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $gateway.service.annotations }}
spec:
  type: {{ $gateway.service.type }}
  selector: {{ toJson $labels }}
  ports:
    - {name: http, port: {{ int $gateway.service.port }}, targetPort: http}
