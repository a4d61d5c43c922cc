# Values for the prometheus-adapter chart: they offer the gateway's wanted count to the chart's autoscaler.
rules:
  external:
    - seriesQuery: 'cairn_gateway_version_wanted_replicas{namespace!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
      metricsQuery: 'max by (release, pool, version) (<<.Series>>{<<.LabelMatchers>>})'
