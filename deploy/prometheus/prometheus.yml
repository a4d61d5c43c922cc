# Keep the job that suits you. The file `cairn-api-key` holds the API key.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: cairn
    authorization: {credentials_file: cairn-api-key}
    static_configs:
      - targets: ["127.0.0.1:8080", "127.0.0.1:8081", "127.0.0.1:8082"]

  # The Helm chart's gateway and replicas. Its autoscaler selects by `release`.
  - job_name: cairn-pods
    authorization: {credentials_file: cairn-api-key}
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - action: keep
        source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
          - __meta_kubernetes_pod_phase
        regex: cairn;http;Running
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], target_label: release}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
