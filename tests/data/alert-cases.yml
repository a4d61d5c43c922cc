# For `promtool test rules`. In each case the instance "bad" must raise the alert, and "good" must not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="cairn",instance="bad"}', values: 0x5}
      - {series: 'up{job="cairn",instance="good"}', values: 1 1 1 1 0 0}
      - {series: 'up{job="other",instance="good"}', values: 0x5}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnTargetDown", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_ready{instance="bad"}', values: 0x5}
      - {series: 'cairn_gateway_unplaced_total{instance="bad"}', values: 0+1x5}
      - {series: 'cairn_gateway_ready{instance="good"}', values: 0x5}
      - {series: 'cairn_gateway_unplaced_total{instance="good"}', values: 7x5}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnNoReplicaReady", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_requests_total{instance="bad",route="/v1/messages",status="200"}', values: 0+90x10}
      - {series: 'cairn_gateway_requests_total{instance="bad",route="/v1/messages",status="502"}', values: 0+10x10}
      - {series: 'cairn_gateway_requests_total{instance="good",route="/v1/messages",status="499"}', values: 0+90x10}
      - {series: 'cairn_gateway_requests_total{instance="good",route="/ready",status="503"}', values: 0+10x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnRequestsFailing", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_cut_replies_total{instance="bad"}', values: 0x10 1x4}
      - {series: 'cairn_gateway_cut_replies_total{instance="good"}', values: 0 1x14}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnRepliesCut", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_time_to_first_token_seconds_bucket{instance="bad",le="10"}', values: 0+5x20}
      - {series: 'cairn_gateway_time_to_first_token_seconds_bucket{instance="bad",le="60"}', values: 0+10x20}
      - {series: 'cairn_gateway_time_to_first_token_seconds_bucket{instance="bad",le="+Inf"}', values: 0+10x20}
      - {series: 'cairn_gateway_time_to_first_token_seconds_bucket{instance="good",le="10"}', values: 0+19x20}
      - {series: 'cairn_gateway_time_to_first_token_seconds_bucket{instance="good",le="60"}', values: 0+20x20}
      - {series: 'cairn_gateway_time_to_first_token_seconds_bucket{instance="good",le="+Inf"}', values: 0+20x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnFirstTokenSlow", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_replicas{instance="bad",state="ejected"}', values: 1x6}
      - {series: 'cairn_gateway_replicas{instance="good",state="ejected"}', values: 0x6}
      - {series: 'cairn_gateway_replicas{instance="good",state="ready"}', values: 1x6}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnReplicasEjected", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_config_ok{instance="bad"}', values: 0x6}
      - {series: 'cairn_gateway_config_ok{instance="good"}', values: 1x6}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnConfigRefused", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_rollbacks_total{instance="bad",cause="memory"}', values: 0 0 1}
      - {series: 'cairn_gateway_rollbacks_total{instance="good",cause="aborted"}', values: 0 0 1}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnRolledBack", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_wanted_replicas{instance="bad",pool="prefill"}', values: 1x61}
      - {series: 'cairn_gateway_wanted_replicas{instance="good",pool="decode"}', values: 2x61}
      - {series: 'cairn_gateway_wanted_replicas{instance="good",pool="prefill"}', values: 0x61}
      - {series: 'cairn_gateway_replicas{instance="good",pool="decode",version="a",state="ready"}', values: 1x61}
      - {series: 'cairn_gateway_replicas{instance="good",pool="decode",version="b",state="ready"}', values: 1x61}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnPoolShort", alertstate="firing"})
        eval_time: 61m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_max_replicas{instance="bad"}', values: 4x16}
      - {series: 'cairn_gateway_needed_replicas{instance="bad",signal="queue"}', values: 5x16}
      - {series: 'cairn_gateway_max_replicas{instance="good"}', values: 4x16}
      - {series: 'cairn_gateway_needed_replicas{instance="good",signal="queue"}', values: 3x16}
      - {series: 'cairn_gateway_needed_replicas{instance="good",signal="cache"}', values: 3x16}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnPoolAtMaximum", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_launch_faults_total{instance="bad",fault="died"}', values: 0x50 2x9}
      - {series: 'cairn_gateway_launch_faults_total{instance="bad",fault="never_ready"}', values: 0x50 1x9}
      - {series: 'cairn_gateway_launch_faults_total{instance="good",fault="died"}', values: 0x50 1x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnLaunchesFailing", alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_gateway_launch_failed_stops_total{instance="bad"}', values: 0 0 1}
      - {series: 'cairn_gateway_launch_failed_stops_total{instance="good"}', values: 1x2}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnReplicaLeftRunning", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_cache_tokens{instance="bad",state="held"}', values: 95x16}
      - {series: 'cairn_cache_limit_tokens{instance="bad"}', values: 100x16}
      - {series: 'cairn_cache_tokens{instance="good",state="cached"}', values: 95x16}
      - {series: 'cairn_cache_tokens{instance="good",state="held"}', values: 5x16}
      - {series: 'cairn_cache_limit_tokens{instance="good"}', values: 100x16}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnCacheHeld", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_sequences_running{instance="bad"}', values: 1x16}
      - {series: 'cairn_steps_total{instance="bad"}', values: 9x16}
      - {series: 'cairn_sequences_running{instance="good"}', values: 0x16}
      - {series: 'cairn_steps_total{instance="good"}', values: 9x16}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnServerStalled", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_handovers_total{instance="bad",outcome="refused"}', values: 0+1x10}
      - {series: 'cairn_handovers_total{instance="good",outcome="cancelled"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnHandoversFailing", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'cairn_disk_cache_errors_total{instance="bad"}', values: 0 0 1}
      - {series: 'cairn_disk_cache_errors_total{instance="good"}', values: 3x2}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CairnDiskCacheErrors", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
