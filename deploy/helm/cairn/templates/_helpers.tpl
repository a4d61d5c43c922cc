{{/* Short enough for "-prefill-VERSION", and then for what controllers add to their pods' names and labels. */}}
{{- define "cairn.name" -}}
{{- $name := ternary .Release.Name (printf "%s-cairn" .Release.Name) (contains "cairn" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 20 -}}
{{- $name = printf "%s-%s" ($name | trunc 14 | trimSuffix "-") (sha256sum $name | trunc 5) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "cairn.labels" -}}
app.kubernetes.io/name: cairn
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "cairn.secretName" -}}
{{- .Values.existingSecret | default (include "cairn.name" .) -}}
{{- end -}}

{{/* Takes the root, and the keys of the Secret: "api-key" becomes CAIRN_API_KEY. */}}
{{- define "cairn.secretEnv" -}}
{{- range rest . }}
- name: CAIRN_{{ . | upper | replace "-" "_" }}
  valueFrom:
    secretKeyRef: {name: {{ include "cairn.secretName" (first $) | quote }}, key: {{ . }}}
{{- end }}
{{- end -}}

{{/* Every pool of every version, as {"all": [...]}: the pool's settings, with its version, name and labels. */}}
{{- define "cairn.workloads" -}}
{{- $all := list -}}
{{- $names := dict -}}
{{- $roles := list -}}
{{- range .Values.pools }}{{ $roles = append $roles .role }}{{ end -}}
{{- if not (has (sortAlpha $roles | join ",") (list "plain" "decode,prefill")) -}}
{{- fail "pools must be one plain pool, or one prefill and one decode pool" -}}
{{- end -}}
{{- range $version := .Values.versions -}}
{{- range $pool := $.Values.pools -}}
{{- $w := mergeOverwrite (deepCopy $.Values.replica) (deepCopy $pool) -}}
{{- $name := printf "%s-%s-%s" (include "cairn.name" $) $pool.role ($version.name | lower | replace "." "-") -}}
{{- if hasKey $names $name }}{{ fail (printf "versions has %s twice" $version.name) }}{{ end -}}
{{- $_ := set $names $name true -}}
{{- $ranks := mul $w.layout.tp $w.layout.pp $w.layout.dp -}}
{{- if mod $ranks $w.hosts -}}
{{- fail (printf "the %s pool has tp x pp x dp = %d ranks, which its %v hosts cannot share equally" $pool.role $ranks $w.hosts) -}}
{{- end -}}
{{- if gt (int $w.scaling.min) (int $w.scaling.max) -}}
{{- fail (printf "the %s pool's scaling.min is more than its scaling.max" $pool.role) -}}
{{- end -}}
{{- $labels := dict "app.kubernetes.io/component" "replica" "cairn/pool" $pool.role "cairn/version" $version.name -}}
{{- $_ := set $w "labels" (merge $labels (include "cairn.labels" $ | fromYaml)) -}}
{{- $_ := set $w "name" $name -}}
{{- $_ := set $w "version" $version -}}
{{- $_ := set $w "ranksPerHost" (div $ranks $w.hosts) -}}
{{- $_ := set $w "isAutoscaled" (and $.Values.autoscaler.enabled (not (hasKey $version "replicas"))) -}}
{{- $all = append $all $w -}}
{{- end -}}
{{- end -}}
{{- dict "all" $all | toJson -}}
{{- end -}}

{{/* What every pod has. Takes the root, settings with a nodeSelector and the like, and more groups. */}}
{{- define "cairn.podBasics" -}}
automountServiceAccountToken: false
# Its variables would begin with CAIRN_.
enableServiceLinks: false
# The drain, and a minute to exit in.
terminationGracePeriodSeconds: {{ add .settings.drainTimeout 60 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
  {{- with .security }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick .settings "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "cairn.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* Numbers among a user's flags become text, and large ones keep their digits. */}}
{{- define "cairn.args" -}}
{{- range . }}
- {{ ternary . (toJson .) (kindIs "string" .) | quote }}
{{- end }}
{{- end -}}
