{{- if not .Values.existingSecret }}
{{- $old := (lookup "v1" "Secret" .Release.Namespace (include "cairn.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "cairn.name" . }}
  labels:
    {{- include "cairn.labels" . | nindent 4 }}
data:
  {{- range list "api-key" "admin-token" "handover-key" }}
  {{ . }}: {{ get $old . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
  ssh-key: {{ get $old "ssh-key" | default (genPrivateKey "ecdsa" | b64enc) | quote }}
{{- end }}
