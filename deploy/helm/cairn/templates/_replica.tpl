{{/* The pod of a replica. Takes the root, a workload `w`, and its `part`: alone, leader or worker. */}}
{{- define "cairn.replicaPod" -}}
{{- $root := .root }}{{ $w := .w }}{{ $values := .root.Values -}}
{{- $serves := ne .part "worker" }}{{ $isGroup := ne .part "alone" }}{{ $isAscend := eq $w.device "ascend" -}}
{{- $resources := deepCopy $w.resources -}}
{{- $security := dict -}}
{{- if $isAscend -}}
{{- $_ := merge $resources (dict "limits" (dict $values.ascend.resource $w.ranksPerHost)) -}}
{{- $_ := set $security "supplementalGroups" (list $values.ascend.group) -}}
{{- end -}}
metadata:
  labels:
    {{- toYaml $w.labels | nindent 4 }}
    cairn/serves: {{ $serves | quote }}
  {{- with $w.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- include "cairn.podBasics" (dict "root" $root "settings" $w "security" $security) | nindent 2 }}
  containers:
    - name: cairn
      image: {{ $w.version.image | default $values.image | quote }}
      {{- if $serves }}
      # On SIGTERM the leader's script signals rank 0, which drains. mpirun would kill the ranks.
      command: {{ ternary "[cairn-pod, leader, cairn, serve]" "[cairn, serve]" $isGroup }}
      args:
        - {{ printf "/models/%s" $w.version.model | quote }}
        - {{ printf "--host=%s" $values.listen | quote }}
        - --port=8080
        - --device={{ $w.device }}
        - --drain-timeout={{ int $w.drainTimeout }}
        {{- range $flag, $count := $w.layout }}
        - --{{ $flag }}={{ int $count }}
        {{- end }}
        {{- if ne $w.role "plain" }}
        - --role={{ $w.role }}
        {{- end }}
        {{- include "cairn.args" (concat $w.args ($w.version.args | default list)) | indent 8 }}
      ports:
        - {name: http, containerPort: 8080}
      startupProbe:
        httpGet: {path: /ready, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: {{ div (add $w.startTimeout 4) 5 }}
      readinessProbe:
        httpGet: {path: /ready, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
      # /ready would end a replica that is only draining.
      livenessProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      {{- else }}
      command: [cairn-pod, worker]
      ports:
        - {name: ssh, containerPort: 2222}
      readinessProbe:
        tcpSocket: {port: ssh}
        periodSeconds: 30
      {{- end }}
      env:
        - {name: HOME, value: /tmp}
        {{- include "cairn.secretEnv" (list $root "api-key" "handover-key") | indent 8 }}
        {{- if $isGroup }}
        - {name: CAIRN_SSH_KEY, value: /etc/cairn-ssh/key}
        - {name: CAIRN_RANKS_PER_HOST, value: {{ int $w.ranksPerHost | quote }}}
        {{- end }}
        {{- with $w.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      resources: {{ toJson $resources }}
      {{- include "cairn.containerSecurity" . | nindent 6 }}
      volumeMounts:
        - {name: weights, mountPath: /models, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        - {name: shm, mountPath: /dev/shm}
        {{- if $isGroup }}
        - {name: ssh, mountPath: /etc/cairn-ssh, readOnly: true}
        {{- end }}
        {{- range $i, $file := ternary $values.ascend.hostPaths list $isAscend }}
        - {name: ascend-{{ $i }}, mountPath: {{ $file.path | quote }}, readOnly: true}
        {{- end }}
        {{- with $w.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: weights
      {{- $claim := dict "persistentVolumeClaim" (dict "claimName" $values.weights.claim "readOnly" true) }}
      {{- $values.weights.volume | default $claim | toYaml | nindent 6 }}
    - {name: tmp, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ $w.sharedMemory | quote }}}}
    {{- if $isGroup }}
    # Readable by all, since fsGroup would also change the owner of every file of the weights.
    - name: ssh
      secret:
        secretName: {{ include "cairn.secretName" $root | quote }}
        items: [{key: ssh-key, path: key}]
    {{- end }}
    {{- range $i, $file := ternary $values.ascend.hostPaths list $isAscend }}
    - {name: ascend-{{ $i }}, hostPath: {{ toJson $file }}}
    {{- end }}
    {{- with $w.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}
