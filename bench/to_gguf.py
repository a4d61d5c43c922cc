"""Converts a K3.1 or Llama checkpoint to GGUF for llama.cpp."""

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from checkpoint_files import (
    Array,
    Config,
    Tensors,
    mxfp4_codes,
    prefixed,
    read_tensors,
    read_text_config,
    widen,
)

TYPES = gguf.GGMLQuantizationType

# llama.cpp's names for the checkpoint's tensors.
ENDS = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
LAYER = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "q_conv1d": "ssm_conv1d_q",
    "k_conv1d": "ssm_conv1d_k",
    "v_conv1d": "ssm_conv1d_v",
    "f_a_proj": "ssm_f_a",
    "f_b_proj": "ssm_f_b",
    "b_proj": "ssm_beta",
    "o_norm": "ssm_norm",
    "q_a_proj": "attn_q_a",
    "q_a_layernorm": "attn_q_a_norm",
    "q_b_proj": "attn_q_b",
    "kv_a_proj_with_mqa": "attn_kv_a_mqa",
    "kv_a_layernorm": "attn_kv_a_norm",
    "indexer.wq_b": "indexer.attn_q_b",
    "indexer.wk": "indexer.attn_k",
    "indexer.k_norm": "indexer.k_norm",
    "indexer.weights_proj": "indexer.proj",
    "gate": "ffn_gate_inp",
    "routed_expert_down_proj": "ffn_routed_down",
    "routed_expert_up_proj": "ffn_routed_up",
    "routed_expert_norm": "ffn_routed_norm",
    "shared_experts.gate_proj": "ffn_gate_shexp",
    "shared_experts.up_proj": "ffn_up_shexp",
    "shared_experts.down_proj": "ffn_down_shexp",
}


def mxfp4_blocks(packed: Array, scale: Array) -> Array:
    """GGUF's block is the scale, then 16 bytes that pair element j with element j + 16."""
    codes = mxfp4_codes(packed, scale)
    blocks: Array = np.concatenate([scale[..., None], codes[..., :16] | codes[..., 16:] << 4], -1)
    return blocks.reshape(len(scale), -1)


def rotary_neighbours(text: Config, matrix: Array) -> Array:
    """llama.cpp rotates neighbouring rows together, not the two halves of a head."""
    half = text["hidden_size"] // text["num_attention_heads"] // 2
    return matrix.reshape(-1, 2, half, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def mix_vector(tensors: dict[str, Array], site: str) -> Array:
    product: Array = widen(tensors[f"{site}_res_norm.weight"]) * widen(tensors[f"{site}_res_proj.weight"])[0]
    return product


def layer_tensors(text: Config, number: int, own: dict[str, Array]) -> Tensors:
    """One layer's tensors under llama.cpp's names. `own` maps the checkpoint's short names to arrays."""
    is_llama = text["model_type"] == "llama"
    for name, array in own.items():
        stem, _, suffix = name.rpartition(".")
        if stem in LAYER and suffix in ("weight", "bias"):
            rotary = is_llama and stem in ("q_proj", "k_proj")
            yield f"{LAYER[stem]}.{suffix}", rotary_neighbours(text, array) if rotary else array
    if not is_llama:
        yield from kimi_tensors(text, number, own)


def kimi_tensors(text: Config, number: int, own: dict[str, Array]) -> Tensors:
    """Those that change more than their name."""
    heads = text["num_attention_heads"]
    yield "attn_res_score.weight", mix_vector(own, "self_attention")
    yield "ffn_res_score.weight", mix_vector(own, "mlp")
    if number + 1 in text["linear_attn_config"]["kda_layers"]:
        yield "ssm_a", -np.exp(own["A_log"][:heads])
        yield "ssm_dt.bias", own["dt_bias"]
        yield "ssm_g.weight", own["g_proj.weight"]
    else:
        by_head = own["kv_b_proj.weight"].reshape(heads, -1, text["kv_lora_rank"])
        keys, values = np.split(by_head, [text["qk_nope_head_dim"]], 1)
        yield "attn_k_b.weight", keys.swapaxes(1, 2)
        yield "attn_v_b.weight", values
        yield "attn_gate.weight", own["g_proj.weight"]
    if "gate.weight" in own:
        yield "exp_probs_b.bias", own["gate.e_score_correction_bias"]
        for source, target in (("w1", "gate"), ("w2", "down"), ("w3", "up")):
            stems = [f"experts.{expert}.{source}.weight" for expert in range(text["num_experts"])]
            experts = [mxfp4_blocks(own[f"{stem}_packed"], own[f"{stem}_scale"]) for stem in stems]
            yield f"ffn_{target}_exps.weight", np.stack(experts)


def model_tensors(text: Config, tensors: dict[str, Array]) -> Tensors:
    for old, new in ENDS.items():
        if f"{old}.weight" in tensors:
            yield f"{new}.weight", tensors[f"{old}.weight"]
    if "model.output_attn_res_norm.weight" in tensors:
        yield "output_res_score.weight", mix_vector(tensors, "model.output_attn")
    for number in range(text["num_hidden_layers"]):
        prefix = f"model.layers.{number}."
        own = {
            name.removeprefix(prefix).removeprefix("self_attn.").removeprefix("block_sparse_moe."): array
            for name, array in tensors.items()
            if name.startswith(prefix)
        }
        yield from prefixed(f"blk.{number}.", layer_tensors(text, number, own))


def metadata(text: Config) -> tuple[str, Config]:
    """The architecture's name, and its fields."""
    common = {
        "vocab_size": text["vocab_size"],
        "context_length": text["max_position_embeddings"],
        "embedding_length": text["hidden_size"],
        "block_count": text["num_hidden_layers"],
        "feed_forward_length": text["intermediate_size"],
        "attention.head_count": text["num_attention_heads"],
        "attention.layer_norm_rms_epsilon": text["rms_norm_eps"],
    }
    if text["model_type"] == "llama":
        return "llama", common | {
            "attention.head_count_kv": text["num_key_value_heads"],
            "rope.freq_base": float(text["rope_theta"]),
        }
    linear, index, rope = text["linear_attn_config"], text["dsa_config"], text["qk_rope_head_dim"]
    return "kimi-k31", common | {
        "attention.head_count_kv": [
            int(n + 1 in linear["full_attn_layers"]) for n in range(text["num_hidden_layers"])
        ],
        "attention.q_lora_rank": text["q_lora_rank"],
        "attention.kv_lora_rank": text["kv_lora_rank"],
        "attention.key_length": text["kv_lora_rank"] + rope,
        "attention.value_length": text["kv_lora_rank"],
        "attention.key_length_mla": text["qk_nope_head_dim"] + rope,
        "attention.value_length_mla": text["v_head_dim"],
        "attention.indexer.head_count": index["index_num_heads"],
        "attention.indexer.key_length": index["index_head_dim"],
        "attention.indexer.top_k": index["index_topk"],
        "rope.dimension_count": rope,
        "ssm.conv_kernel": linear["short_conv_kernel_size"],
        "kda.head_dim": linear["head_dim"],
        "kda.gate_lower_bound": float(linear["gate_lower_bound"]),
        "attn_res.block_size": text["attn_res_block_size"],
        "activation.situ_beta": float(text["activation_situ_beta"]),
        "activation.situ_linear_beta": float(text["activation_situ_linear_beta"]),
        "expert_count": text["num_experts"],
        "expert_used_count": text["num_experts_per_token"],
        "expert_feed_forward_length": text["moe_intermediate_size"],
        "expert_shared_count": text["num_shared_experts"],
        "expert_latent_length": text["routed_expert_hidden_size"],
        "expert_gating_func": 2,
        "expert_weights_scale": float(text["routed_scaling_factor"]),
        "expert_weights_norm": text["moe_renormalize"],
        "leading_dense_block_count": text["first_k_dense_replace"],
    }


def add_vocabulary(writer: Any, folder: Path, text: Config) -> None:
    """A byte-level BPE vocabulary that splits text as SmolLM2's does."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in added else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(text["bos_token_id"])
    writer.add_eos_token_id(text["eos_token_id"])
    writer.add_add_bos_token(False)


def convert(folder: Path, target: Path, matrix_type: Any, vocabulary: bool) -> None:
    """`matrix_type` is one of TYPES. Routed experts stay MXFP4 unless that is F32."""
    text = read_text_config(folder)
    architecture, fields = metadata(text)
    partial = target.with_suffix(".part")
    writer = gguf.GGUFWriter(partial, architecture, use_temp_file=True)
    if vocabulary:
        add_vocabulary(writer, folder, text)
    else:
        writer.add_tokenizer_model("none")
    adders = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in fields.items():
        adders[type(value)](f"{architecture}.{key}", value)
    for name, array in model_tensors(text, read_tensors(folder)):
        if array.dtype == np.uint8 and matrix_type == TYPES.F32:
            writer.add_tensor(name, gguf.dequantize(array, TYPES.MXFP4))
        elif array.dtype == np.uint8:
            writer.add_tensor(name, array, raw_dtype=TYPES.MXFP4)
        elif array.ndim == 1 or array.shape[-1] % 32 or "ffn_gate_inp" in name or "indexer.proj" in name:
            writer.add_tensor(name, np.ascontiguousarray(widen(array)))
        else:
            narrowed = gguf.quantize(np.ascontiguousarray(widen(array)), matrix_type)
            writer.add_tensor(name, narrowed, raw_dtype=matrix_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(target)
    os.sync()  # or the writing would go on during a measurement


def cached_copy(folder: Path, work: Path, matrix_type: Any, vocabulary: bool) -> Path:
    """Converts only if `work` has no such copy yet. llama_peer.py needs no vocabulary; other programs do."""
    config = folder.resolve() / "config.json"
    key = hashlib.sha256(f"{config} {config.stat().st_mtime_ns}".encode()).hexdigest()[:12]
    path = work / f"{key}-{matrix_type.name}{'-text' * vocabulary}.gguf"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        convert(folder, path, matrix_type, vocabulary)
    return path


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: to_gguf.py SMOLLM2_FOLDER WORK BF16|F16|Q8_0")
    copy = cached_copy(Path(sys.argv[1]), Path(sys.argv[2]), TYPES[sys.argv[3]], vocabulary=True)
    print(json.dumps({"gguf": str(copy)}))
