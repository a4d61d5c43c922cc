{{- range $w := (include "cairn.workloads" . | fromJson).all }}
{{- $isGroup := gt (int $w.hosts) 1 }}
{{- $kind := ternary "LeaderWorkerSet" "Deployment" $isGroup }}
{{- $api := ternary "leaderworkerset.x-k8s.io/v1" "apps/v1" $isGroup }}
{{- $pace := dict "maxSurge" (int $w.surge) "maxUnavailable" (ternary 1 0 (eq (int $w.surge) 0)) }}
---
apiVersion: {{ $api }}
kind: {{ $kind }}
metadata:
  name: {{ $w.name }}
  labels: {{ toJson $w.labels }}
spec:
  {{- if not $w.isAutoscaled }}
  replicas: {{ ternary $w.version.replicas $w.scaling.min (hasKey $w.version "replicas") | int }}
  {{- end }}
  {{- if $isGroup }}
  # The leader is ready only once its workers have loaded, so they cannot wait for it.
  startupPolicy: LeaderCreated
  networkConfig: {subdomainPolicy: Shared}
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{ toJson $pace }}
  leaderWorkerTemplate:
    size: {{ int $w.hosts }}
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      {{- include "cairn.replicaPod" (dict "root" $ "w" $w "part" "leader") | nindent 6 }}
    workerTemplate:
      {{- include "cairn.replicaPod" (dict "root" $ "w" $w "part" "worker") | nindent 6 }}
  {{- else }}
  progressDeadlineSeconds: {{ add $w.startTimeout $w.drainTimeout 60 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson $pace }}
  selector:
    matchLabels: {{ toJson $w.labels }}
  template:
    {{- include "cairn.replicaPod" (dict "root" $ "w" $w "part" "alone") | nindent 4 }}
  {{- end }}
---
# Its name has an address for each ready replica, and so the gateway finds them. A LeaderWorkerSet makes a
# Service of its own name, which has the workers too.
apiVersion: v1
kind: Service
metadata:
  name: {{ $w.name }}-ready
  labels: {{ toJson $w.labels }}
spec:
  clusterIP: None
  selector: {{ merge (dict "cairn/serves" "true") $w.labels | toJson }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if $w.isAutoscaled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $w.name }}
  labels: {{ toJson $w.labels }}
spec:
  scaleTargetRef: {apiVersion: {{ $api }}, kind: {{ $kind }}, name: {{ $w.name }}}
  minReplicas: 1
  maxReplicas: {{ int $w.scaling.max }}
  metrics:
    - type: External
      external:
        metric:
          name: cairn_gateway_version_wanted_replicas
          selector:
            matchLabels:
              release: {{ $.Release.Name | quote }}
              pool: {{ $w.role }}
              version: {{ $w.version.name | quote }}
        # One for each replica, so the count follows the metric.
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    # The gateway has done the waiting. This covers only its restart.
    scaleDown: {stabilizationWindowSeconds: 120}
{{- end }}
{{- end }}
