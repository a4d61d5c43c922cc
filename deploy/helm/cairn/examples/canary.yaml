# Prefill apart from decode, with a new version beside the stable one: cairn rollout start v2
versions:
  - {name: v1, model: k31}
  - {name: v2, model: k31, image: "cairn:0.2.0", args: [--draft, "4"]}
pools:
  - role: prefill
    scaling: {max: 8, first_token: 10}
  - role: decode
    scaling: {between_tokens: 0.1}
autoscaler:
  enabled: true
