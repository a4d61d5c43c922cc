"""Tiny checkpoints with seeded random weights, in the published formats and in awkward shapes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from checkpoint_files import TEXT_PREFIX, bf16, prefixed, widen, write_json, write_shard, write_shards
from make_slice import PERIOD, changed, k31_config
from random_weights import random_shards

N_GREEDY = 6


def as_drawn(name, array):
    return array


@dataclass
class TinyModel:
    text: dict
    adjust: Callable = as_drawn  # changes a tensor, given its name
    seed: int = 0
    n_tokens: int = 70

    @property
    def ids(self):
        return np.random.default_rng(self.seed).integers(self.text["vocab_size"], size=self.n_tokens).tolist()

    def write(self, folder):
        """Returns a digest of the weights and the ids."""
        shards = [
            [(name, self.adjust(name, array)) for name, array in shard]
            for shard in random_shards(self.text, self.seed)
        ]
        tensors = dict(tensor for shard in shards for tensor in shard)
        is_k31 = "architectures" not in self.text
        write_json(folder / "config.json", k31_config(self.text) if is_k31 else self.text)
        if self.text["model_type"] == "kimi_linear":
            write_shards(folder, [prefixed(TEXT_PREFIX if is_k31 else "", shard) for shard in shards])
        else:
            write_shard(folder / "model.safetensors", tensors)
        contents = b"".join(array.tobytes() for array in tensors.values())
        return hashlib.sha256(contents + str(self.ids).encode()).hexdigest()[:16]


# ---- Llama ----

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 256,
    "tie_word_embeddings": False,
}
ODD_LLAMA = LLAMA | {"vocab_size": 101, "hidden_size": 50, "intermediate_size": 77, "num_attention_heads": 5}

# The original context is short, so that every band of frequencies holds some of a head's eight.
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
ROPE_SCALINGS = {
    "default": {"rope_type": "default"},
    "linear": {"rope_type": "linear", "factor": 4.0},
    "dynamic": {"rope_type": "dynamic", "factor": 2.0},  # no change within max_position_embeddings
    "llama3": YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "yarn": YARN,
    "yarn-tuned": YARN | {"beta_fast": 4, "beta_slow": 0.5, "attention_factor": 1.3, "truncate": False},
    "yarn-mscale": YARN | {"mscale": 3.0, "mscale_all_dim": 0.5},
}
ROPE_THETA = 500.0


def stored_as(dtype):
    """Scaling fills the low bits, so that a loader that narrowed these to BF16 would be caught."""
    return lambda name, array: (widen(array) * np.float32(1.01)).astype(dtype)


def llama_models():
    yield "llama", TinyModel(LLAMA)
    yield "llama-grouped-tied", TinyModel(LLAMA | {"num_key_value_heads": 2, "tie_word_embeddings": True})
    yield (
        "llama-head-dim",
        TinyModel(LLAMA | {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 24}),
    )
    yield "llama-attention-bias", TinyModel(LLAMA | {"attention_bias": True})
    yield "llama-mlp-bias", TinyModel(LLAMA | {"mlp_bias": True})
    yield "llama-f16", TinyModel(LLAMA, stored_as(np.float16))
    yield "llama-f32", TinyModel(LLAMA, stored_as(np.float32))
    yield "llama-odd", TinyModel(ODD_LLAMA | {"num_key_value_heads": 1}, n_tokens=140)
    biased = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
    yield "llama-odd-f16", TinyModel(ODD_LLAMA | biased, stored_as(np.float16))
    for name, scaling in ROPE_SCALINGS.items():
        yield f"rope_scaling-{name}", TinyModel(LLAMA | {"rope_theta": ROPE_THETA, "rope_scaling": scaling})
        yield (
            f"rope_parameters-{name}",
            TinyModel(LLAMA | {"rope_parameters": scaling | {"rope_theta": ROPE_THETA}}),
        )
    oldest = {"rope_theta": ROPE_THETA, "rope_scaling": {"type": "linear", "factor": 4.0}}
    yield "rope_scaling-type", TinyModel(LLAMA | oldest)


# ---- Qwen3 ----

AS_QWEN3 = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}
NO_WINDOW = {"use_sliding_window": False, "sliding_window": 16, "max_window_layers": 0}
QWEN3 = LLAMA | AS_QWEN3 | NO_WINDOW | {"num_key_value_heads": 2, "head_dim": 32, "rope_theta": ROPE_THETA}
ODD_QWEN3 = ODD_LLAMA | AS_QWEN3 | {"num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 10}


def faint_heads(name, array):
    """Their mean squares come near the epsilon of their norms."""
    return bf16(widen(array) / 256) if name.endswith(("q_proj.weight", "k_proj.weight")) else array


QWEN3_MODELS = {
    "qwen3": TinyModel(QWEN3),
    "qwen3-tied": TinyModel(QWEN3 | {"tie_word_embeddings": True, "layer_types": ["full_attention"] * 2}),
    "qwen3-odd": TinyModel(ODD_QWEN3 | {"attention_bias": True, "mlp_bias": True}, n_tokens=140),
    "qwen3-faint-heads": TinyModel(QWEN3, faint_heads),
    "qwen3-default-head-dim": TinyModel(LLAMA | AS_QWEN3 | {"num_key_value_heads": 1}),
    # Its ids go past max_position_embeddings, as YaRN allows.
    "qwen3-rope_scaling": TinyModel(
        QWEN3 | {"rope_scaling": YARN | {"factor": 3.0}, "max_position_embeddings": 66}
    ),
    "qwen3-rope_parameters": TinyModel(QWEN3 | {"rope_parameters": YARN | {"rope_theta": 2000.0}}),
}


# ---- Kimi-Linear ----

KIMI_LINEAR = {
    "architectures": ["KimiLinearForCausalLM"],
    "model_type": "kimi_linear",
    "vocab_size": 150,
    "bos_token_id": 147,
    "eos_token_id": 148,
    "pad_token_id": 149,
    "tie_word_embeddings": False,
    "model_max_length": 1024,
    "hidden_size": 72,
    "num_hidden_layers": 4,
    "rms_norm_eps": 1e-5,
    "hidden_act": "silu",
    "intermediate_size": 100,
    "first_k_dense_replace": 1,
    "moe_layer_freq": 1,
    "moe_intermediate_size": 40,
    "num_experts": 12,
    "num_experts_per_token": 3,
    "num_shared_experts": 1,
    "moe_router_activation_func": "sigmoid",
    "moe_renormalize": True,
    "routed_scaling_factor": 2.446,
    "use_grouped_topk": True,
    "num_expert_group": 1,
    "topk_group": 1,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "head_dim": 24,  # published, and without effect, like the two rope fields
    "rope_theta": 10000.0,
    "rope_scaling": None,
    "mla_use_nope": True,
    "q_lora_rank": None,
    "kv_lora_rank": 48,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "linear_attn_config": {
        "kda_layers": [1, 2, 3],
        "full_attn_layers": [4],
        "num_heads": 3,
        "head_dim": 16,
        "short_conv_kernel_size": 4,
    },
}


def as_kimi_linear(name, array):
    """Kimi-Linear does not pad A_log, and keeps in BF16 most of what K3 keeps in f32."""
    if name.endswith("A_log"):
        return np.trim_zeros(array, "b").reshape(1, 1, -1, 1)
    if name.endswith("e_score_correction_bias"):
        return bf16(array * 10)
    return bf16(array) if name.endswith(("conv1d.weight", "o_norm.weight")) else array


GROUPED = {"num_expert_group": 4, "topk_group": 2}
KIMI_LINEAR_MODELS = {
    "kimi-linear": TinyModel(KIMI_LINEAR, as_kimi_linear, seed=2),
    "kimi-linear-grouped": TinyModel(KIMI_LINEAR | GROUPED, as_kimi_linear, seed=2),
}

# tests/e2e/record_transformers.py stores transformers' answers for these.
RECORDED_MODELS = dict(llama_models()) | QWEN3_MODELS | KIMI_LINEAR_MODELS


# ---- K3.1 ----

INDEX_TOPK = 12


def mla(heads, nope, rope, value):
    names = (
        "num_attention_heads",
        "num_key_value_heads",
        "qk_nope_head_dim",
        "qk_rope_head_dim",
        "v_head_dim",
    )
    return dict(zip(names, (heads, heads, nope, rope, value), strict=True))


def kda(heads, size, taps, **others):
    return {
        "linear_attn_config": {"num_heads": heads, "head_dim": size, "short_conv_kernel_size": taps, **others}
    }


def indexer(heads, size, **others):
    return {"dsa_config": {"index_num_heads": heads, "index_head_dim": size, **others}}


K31 = changed(
    PERIOD,
    {
        "vocab_size": 101,
        "hidden_size": 88,
        "attn_res_block_size": 3,
        "first_k_dense_replace": 1,
        "intermediate_size": 75,
        "num_experts": 7,
        "num_experts_per_token": 3,
        "moe_intermediate_size": 96,
        "routed_expert_hidden_size": 160,
        "q_lora_rank": 36,
        "kv_lora_rank": 44,
        **mla(3, 24, 8, 40),
        **kda(3, 24, 4, kda_layers=[1, 3], full_attn_layers=[2, 4]),
        **indexer(5, 24, dsa_layers=[2, 4], index_topk=INDEX_TOPK),
    },
)


def k31(changes, **options):
    return TinyModel(changed(K31, changes), **options)


def saturate_gates(name, array):
    """Half the channels forget at once and half never do; the other gates are all but shut or open."""
    if name.endswith("dt_bias"):
        return np.where(np.arange(array.size) % 2, 100, -100).astype(np.float32)
    if name.endswith("A_log"):
        return np.where(array, 2.46, 0).astype(np.float32)
    return (
        bf16(widen(array) * 32)
        if name.endswith((".b_proj.weight", "layers.3.self_attn.g_proj.weight"))
        else array
    )


def crowd_router_biases(name, array):
    """As in the real model, where BF16 would round the differences away."""
    return array + np.float32(7) if name.endswith("e_score_correction_bias") else array


def strong_activations(name, array):
    """Large enough for both of SiTU's limits to bend."""
    return bf16(widen(array) * 16) if name.endswith(("mlp.gate_proj.weight", "mlp.up_proj.weight")) else array


K31_MODELS = {
    "3-heads": k31({}, n_tokens=150),
    "5-heads": k31(
        mla(5, 40, 24, 24)
        | kda(5, 40, 2)
        | indexer(17, 40)
        | {"moe_intermediate_size": 160, "routed_expert_hidden_size": 96}
    ),
    "17-heads": k31(
        mla(17, 7, 3, 5) | kda(17, 9, 5) | indexer(3, 11) | {"hidden_size": 51, "kv_lora_rank": 21}
    ),
    "real-head-widths": k31(mla(2, 128, 64, 128) | kda(2, 128, 4) | indexer(32, 128) | {"kv_lora_rank": 512}),
    "rmsnorm-index-keys": k31(indexer(5, 24, index_k_norm_type="rmsnorm") | kda(3, 24, 3)),
    "tied-index-scores": k31(indexer(1, 24)),  # one head leaves half the scores at exactly zero
    "one-indexed-layer": k31(indexer(5, 24, dsa_layers=[4])),
    "no-indexer": k31({"dsa_config": None}, n_tokens=140),
    "softmax-routing": k31(
        {"moe_router_activation_func": "softmax", "moe_renormalize": False, "latent_moe_use_norm": False}
    ),
    "one-expert-a-token": k31(
        {"num_experts_per_token": 1, "latent_moe_use_norm": False, "routed_scaling_factor": 2.5}
    ),
    "no-latent": k31({"routed_expert_hidden_size": None, "hidden_size": 96}),
    "no-shared-expert": k31({"num_shared_experts": 0}),
    "every-second-layer-moe": k31(
        {"moe_layer_freq": 2, "first_k_dense_replace": 0, "attn_res_block_size": 1}
    ),
    "no-experts": k31({"num_experts": None, "tie_word_embeddings": True, "attn_res_block_size": None}),
    "crowded-router-biases": k31(
        {"num_experts": 33, "moe_intermediate_size": 32}, adjust=crowd_router_biases
    ),
    "saturated-gates": k31({}, adjust=saturate_gates, n_tokens=140),
    "saturated-softplus-gates": k31(kda(3, 24, 4, gate_lower_bound=None), adjust=saturate_gates),
    "strong-activations": k31({}, adjust=strong_activations),
    "situ-defaults": k31(
        {"activation_situ_beta": None, "activation_situ_linear_beta": None}, adjust=strong_activations
    ),
}
