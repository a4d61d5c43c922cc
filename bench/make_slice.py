"""Writes a slice of Kimi K3.1 Pro with random weights, in the published checkpoint format.

wide      9 GB. One period of the real stack (3 KDA layers, 1 sparse MLA layer) at every real width,
          with 64 of the 896 experts.
deep      The real attention and indexer on a narrow trunk: what a long context costs.
million   Narrow everywhere, so that two cores can prefill 1,048,576 tokens.
"""

import argparse
import base64
import itertools
import json
from pathlib import Path

from checkpoint_files import TEXT_PREFIX, Config, prefixed, write_json, write_shards
from random_weights import random_shards

SEED = 31
VOCABULARY = 8192  # about 163840 * 4 / 93, so that the head keeps its real share of a token's cost
CONTROL_TOKENS = 256  # the last ids of the vocabulary
FIRST_CONTROL = VOCABULARY - CONTROL_TOKENS

# Each named control token's place among the 256.
CONTROLS = {
    "[BOS]": 0,
    "[EOS]": 1,
    "<|end_of_msg|>": 2,
    "<|open|>": 3,
    "<|close|>": 4,
    "<|sep|>": 5,
    "<|media_begin|>": 18,
    "<|media_content|>": 19,
    "<|media_end|>": 20,
    "<|media_pad|>": 21,
    "[UNK]": 254,
    "[PAD]": 255,
}
MARKUP = ("<|open|>", "<|close|>", "<|sep|>")  # not "special": a decoder must not drop them
TOKEN_IDS = {
    "bos_token_id": FIRST_CONTROL + CONTROLS["[BOS]"],
    "eos_token_id": FIRST_CONTROL + CONTROLS["<|end_of_msg|>"],
    "pad_token_id": FIRST_CONTROL + CONTROLS["[PAD]"],
}

# Kimi K3.1 Pro's dimensions, but for its depth (93 layers, the first of them dense) and its vocabulary.
PERIOD: Config = {
    "model_type": "kimi_linear",
    "num_hidden_layers": 4,
    "first_k_dense_replace": 0,
    "vocab_size": VOCABULARY,
    "tie_word_embeddings": False,
    "max_position_embeddings": 1048576,
    "hidden_size": 7168,
    "rms_norm_eps": 1e-5,
    "attn_res_block_size": 12,
    "hidden_act": "situ",
    "activation_situ_beta": 4.0,
    "activation_situ_linear_beta": 25.0,
    "intermediate_size": 33792,
    "moe_layer_freq": 1,
    "num_experts": 896,
    "num_experts_per_token": 16,
    "num_shared_experts": 2,
    "moe_intermediate_size": 3072,
    "routed_expert_hidden_size": 3584,
    "latent_moe_use_norm": True,
    "moe_router_activation_func": "sigmoid",
    "moe_renormalize": True,
    "routed_scaling_factor": 1.0,
    "num_expert_group": 1,
    "topk_group": 1,
    "num_attention_heads": 96,
    "num_key_value_heads": 96,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "mla_use_nope": True,
    "mla_use_output_gate": True,
    "linear_attn_config": {
        "kda_layers": [1, 2, 3],
        "full_attn_layers": [4],
        "num_heads": 96,
        "head_dim": 128,
        "short_conv_kernel_size": 4,
        "gate_lower_bound": -5.0,
        "use_full_rank_gate": True,
    },
    "dsa_config": {
        "dsa_layers": [4],
        "index_num_heads": 32,
        "index_head_dim": 128,
        "index_topk": 2048,
        "index_k_norm_type": "layernorm",
        "index_rope_dim": 0,
        "index_topk_freq": 1,
    },
    "quantization_config": {
        "quant_method": "compressed-tensors",
        "format": "mxfp4-pack-quantized",
        "config_groups": {"group_0": {"weights": {"type": "float", "num_bits": 4, "group_size": 32}}},
    },
}

SLICES: dict[str, Config] = {
    "wide": {"num_experts": 64},
    "deep": {
        "hidden_size": 512,
        "routed_expert_hidden_size": 256,
        "moe_intermediate_size": 256,
        "num_experts": 32,
        "num_experts_per_token": 4,
    },
    "million": {
        "hidden_size": 128,
        "routed_expert_hidden_size": 64,
        "moe_intermediate_size": 64,
        "num_experts": 8,
        "num_experts_per_token": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "q_lora_rank": 64,
        "kv_lora_rank": 64,
        "qk_nope_head_dim": 32,
        "qk_rope_head_dim": 16,
        "v_head_dim": 32,
        "linear_attn_config": {"num_heads": 2, "head_dim": 32},
        "dsa_config": {"index_num_heads": 2, "index_head_dim": 32},
    },
}


def changed(config: Config, changes: Config) -> Config:
    """A copy of `config` with `changes`, which reach into its nested tables."""
    return config | {
        key: changed(config.get(key) or {}, value) if isinstance(value, dict) else value
        for key, value in changes.items()
    }


def stack(n_layers: int) -> Config:
    """The real stack at any depth: every fourth layer and the last are sparse, and the first is dense."""
    sparse = [*range(4, n_layers, 4), n_layers]
    linear = [number for number in range(1, n_layers) if number not in sparse]
    return {
        "num_hidden_layers": n_layers,
        "first_k_dense_replace": 1,
        "linear_attn_config": {"full_attn_layers": sparse, "kda_layers": linear},
        "dsa_config": {"dsa_layers": sparse},
    }


K31_PRO = changed(PERIOD, stack(93) | {"vocab_size": 163840})
K31_TOWER: Config = {
    "vt_num_hidden_layers": 27,
    "vt_hidden_size": 1024,
    "mm_hidden_size": 1024,
    "qkv_hidden_size": 1536,
    "vt_intermediate_size": 4096,
    "vt_num_attention_heads": 12,
    "init_pos_emb_height": 64,
    "init_pos_emb_width": 64,
    "patch_size": 14,
    "merge_kernel_size": [2, 2],
}


def k31_config(text: Config) -> Config:
    return {
        "model_type": "kimi_k31",
        "architectures": ["KimiK31ForConditionalGeneration"],
        "text_config": text,
    }


def byte_tokenizer() -> tuple[list[str], Config]:
    """The 256 bytes, then pairs of printable characters to fill the vocabulary."""
    tokens = [bytes([byte]) for byte in range(256)] + list(
        map(bytes, itertools.product(range(32, 127), repeat=2))
    )
    controls = {
        FIRST_CONTROL + place: {"content": name, "special": name not in MARKUP}
        for name, place in CONTROLS.items()
    }
    settings = {f"{role}_token": f"[{role.upper()}]" for role in ("bos", "eos", "pad", "unk")}
    ranks = [f"{base64.b64encode(token).decode()} {rank}" for rank, token in enumerate(tokens)]
    return ranks, {**settings, "tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": controls}


def borrowed_tokenizer(folder: Path) -> tuple[list[str], Config]:
    """Kimi's own, with its control tokens moved down to the end of the smaller vocabulary."""
    ranks = (folder / "tiktoken.model").read_text().splitlines()
    if len(ranks) < FIRST_CONTROL:
        raise SystemExit(
            f"{folder}/tiktoken.model has {len(ranks)} tokens, and a slice needs {FIRST_CONTROL}"
        )
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    controls = {
        int(id) - len(ranks) + FIRST_CONTROL: token for id, token in settings["added_tokens_decoder"].items()
    }
    return ranks, settings | {"added_tokens_decoder": controls}


def write_slice(name: str, folder: Path, tokenizer: Path | None = None) -> int:
    """Returns the size of the weights in bytes. config.json comes last, so it marks a finished slice."""
    ranks, settings = borrowed_tokenizer(tokenizer) if tokenizer else byte_tokenizer()
    folder.mkdir(parents=True, exist_ok=True)
    # The first ranks of a byte-pair vocabulary are a vocabulary too.
    (folder / "tiktoken.model").write_text("\n".join(ranks[:FIRST_CONTROL]) + "\n")
    write_json(folder / "tokenizer_config.json", settings)

    text = changed(PERIOD, SLICES[name]) | TOKEN_IDS
    size = write_shards(folder, [prefixed(TEXT_PREFIX, shard) for shard in random_shards(text, SEED)])
    generation = {"max_length": text["max_position_embeddings"], "eos_token_id": text["eos_token_id"]}
    write_json(folder / "generation_config.json", generation)
    write_json(folder / "config.json", k31_config(text) | TOKEN_IDS)
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slice", choices=SLICES)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--tokenizer", type=Path, help="a folder with Kimi's tokenizer (default: one over bytes)"
    )
    options = parser.parse_args()
    size = write_slice(options.slice, options.folder, options.tokenizer)
    print(f"{options.folder}: {size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
