# Times are in seconds. examples/ has whole deployments.

# Build it from deploy/Dockerfile, and push it to a registry of yours.
image: cairn:0.1.0
imagePullSecrets: []

# The chart makes random keys, and keeps them through upgrades. That needs a live cluster: with `helm template` or
# GitOps, name a Secret of your own that has api-key, admin-token, handover-key and ssh-key.
existingSecret: ""

weights:
  # Mounted read-only at /models.
  claim: models
  # Any other source of a volume, in the claim's stead, such as {hostPath: {path: /data/models}}.
  volume: {}

# Each version runs every pool. The first is stable. Any other gets traffic only through `cairn rollout start`.
versions:
  - name: v1
    model: k31  # a folder of the volume
    # image: ...  if not the one above
    # args: []    added to its replicas' flags
    # replicas: 1 in each pool; this version is then not autoscaled

# Either one `plain` pool, or `prefill` and `decode`. Each may override any key of `replica`.
pools:
  - role: plain

replica:
  device: cpu  # or ascend, which asks for one NPU for each rank
  # Above 1, a replica is a group of a LeaderWorkerSet, whose controller must be installed.
  hosts: 1
  layout: {tp: 1, pp: 1, dp: 1, ep: 1, cp: 1}
  args: []  # more flags of `cairn serve`
  env: []
  # For each pod. cairn sizes its cache to the memory limit, or without one to all that the node has spare.
  resources:
    limits: {memory: 8Gi}
  sharedMemory: 1Gi  # /dev/shm, through which a host's ranks talk
  startTimeout: 3600  # for the whole group to be scheduled, and to load
  drainTimeout: 1800  # for replies to finish once a pod is told to stop
  # 1 starts a new replica before it stops an old one, when a version is edited in place; that needs spare devices.
  surge: 0
  # The gateway's rules for the pool: see docs/scaling.md. Without the autoscaler a pool has `min` replicas.
  scaling: {min: 1, max: 4}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  annotations: {}
  volumes: []
  volumeMounts: []

ascend:
  resource: huawei.com/Ascend910
  group: 1000  # the driver's, HwHiAiUser, which owns the devices
  # Mounted read-only from the node. Leave out whatever your container runtime mounts by itself.
  hostPaths:
    - {path: /usr/local/Ascend/driver, type: Directory}
    - {path: /etc/ascend_install.info, type: File}
    - {path: /etc/hccn.conf, type: File}

gateway:
  image: ""  # if not the one above; it needs no CANN
  args: []
  config: {}  # merged into its config file, which reloads without a restart
  drainTimeout: 600
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 4Gi}
  service: {type: ClusterIP, port: 8080, annotations: {}}
  # Keeps a rollout's state. Without it, a new gateway pod goes back to the first version.
  storage: {enabled: true, size: 1Gi, className: ""}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Follows the gateway's wanted count. It needs Prometheus and an adapter: see docs/deploy.md.
autoscaler:
  enabled: false

# Open MPI's ports are not authenticated. This closes all but the API's to the rest of the cluster.
networkPolicy:
  enabled: true

# Where pods listen; "::" on a cluster with IPv6.
listen: 0.0.0.0
