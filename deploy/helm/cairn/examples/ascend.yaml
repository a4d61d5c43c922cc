# K3.1 Pro on A3 nodes of 16 NPUs: each replica takes two.
image: registry.example.com/cairn:0.1.0-a3
replica:
  device: ascend
  hosts: 2
  layout: {tp: 32, ep: 32}
  args: [--experts, int4]
  resources:
    limits: {memory: 512Gi}
  sharedMemory: 16Gi
  scaling: {min: 1, max: 4, start_time: 900}
autoscaler:
  enabled: true
