{{- if .Values.networkPolicy.enabled }}
{{- $replicas := merge (dict "app.kubernetes.io/component" "replica") (include "cairn.labels" . | fromYaml) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cairn.name" . }}-replicas
  labels: {{ toJson $replicas }}
spec:
  podSelector:
    matchLabels: {{ toJson $replicas }}
  policyTypes: [Ingress]
  ingress:
    # Ranks use any port.
    - from:
        - podSelector:
            matchLabels: {{ toJson $replicas }}
    # The API and the metrics want the key.
    - ports:
        - {protocol: TCP, port: 8080}
{{- end }}
