# Alerts for cairn's gateway and servers. They expect the jobs of prometheus.yml, whose names begin with "cairn".
groups:
  - name: cairn-gateway
    rules:
      - alert: CairnTargetDown
        expr: up{job=~"cairn.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not give its metrics. It is down, or Prometheus lacks the API key."
      - alert: CairnNoReplicaReady
        expr: cairn_gateway_ready == 0 and on (job, instance) increase(cairn_gateway_unplaced_total[5m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is turning requests away, as no replica is ready."
      - alert: CairnRequestsFailing
        expr: |
          sum without (route, status) (rate(cairn_gateway_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
            / sum without (route, status) (rate(cairn_gateway_requests_total{route=~"/v1/.*"}[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests through {{ $labels.instance }} fail."
      - alert: CairnRepliesCut
        expr: increase(cairn_gateway_cut_replies_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Replies through {{ $labels.instance }} have broken off. Its decisions name the replica."
      - alert: CairnFirstTokenSlow
        expr: histogram_quantile(0.9, rate(cairn_gateway_time_to_first_token_seconds_bucket[10m])) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One request in ten through {{ $labels.instance }} waits over 30 s for its first token."
      - alert: CairnReplicasEjected
        expr: cairn_gateway_replicas{state="ejected"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the {{ $labels.pool }} replicas of {{ $labels.version }} fail their checks."
      - alert: CairnConfigRefused
        expr: cairn_gateway_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its config, and would not start again. Its status names the field."
      - alert: CairnRolledBack
        expr: increase(cairn_gateway_rollbacks_total{cause!="aborted"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has rolled a version back, for {{ $labels.cause }}."

  - name: cairn-scaling
    rules:
      - alert: CairnPoolShort
        expr: |
          cairn_gateway_wanted_replicas unless (
            cairn_gateway_wanted_replicas <= sum without (version, state) (cairn_gateway_replicas{state="ready"})
            or cairn_gateway_wanted_replicas == 0
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "For an hour the {{ $labels.pool }} pool has had fewer than the {{ $value }} replicas that it wants."
      - alert: CairnPoolAtMaximum
        expr: max without (signal) (cairn_gateway_needed_replicas) > cairn_gateway_max_replicas
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.pool }} pool needs more replicas than its max allows."
      - alert: CairnLaunchesFailing
        expr: sum without (fault) (increase(cairn_gateway_launch_faults_total[1h])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Replicas of the {{ $labels.pool }} pool keep dying, or failing to start."
      - alert: CairnReplicaLeftRunning
        expr: increase(cairn_gateway_launch_failed_stops_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A stop command of {{ $labels.instance }} has failed, so a replica may still hold its devices."

  - name: cairn-server
    rules:
      # Pages that are only cached give way at once, so a full cache is no trouble in itself.
      - alert: CairnCacheHeld
        expr: cairn_cache_tokens{state="held"} / ignoring (state) cairn_cache_limit_tokens > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Running sequences hold {{ $value | humanizePercentage }} of the cache of {{ $labels.instance }}."
      - alert: CairnServerStalled
        expr: cairn_sequences_running > 0 and rate(cairn_steps_total[10m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has sequences, and has taken no step for a quarter of an hour."
      - alert: CairnHandoversFailing
        expr: sum without (outcome) (increase(cairn_handovers_total{outcome=~"failed|refused"}[10m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Handovers of {{ $labels.instance }} fail, so decode replicas prefill for themselves."
      - alert: CairnDiskCacheErrors
        expr: increase(cairn_disk_cache_errors_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write or read its disk cache."
