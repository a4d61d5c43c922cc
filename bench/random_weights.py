"""Seeded random weights under their published names, scaled to keep activations near 1.

The benchmarks' slices and the tests' recorded answers both depend on the order of the draws.
"""

from collections.abc import Iterator

import numpy as np

from checkpoint_files import Array, Config, Tensors, bf16, prefixed

A_LOG_LENGTH = 128  # K3 and K3.1 pad A_log, which has one value a head, with zeros


class Draws:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def noise(self, *shape: int, std: float = 1.0) -> Array:
        return (self.rng.random(shape, dtype=np.float32) - np.float32(0.5)) * np.float32(std * 12**0.5)

    def matrix(self, rows: int, columns: int) -> Array:
        return bf16(self.noise(rows, columns, std=columns**-0.5))

    def table(self, rows: int, columns: int) -> Array:
        return bf16(self.noise(rows, columns))

    def gain(self, size: int) -> Array:
        return bf16(1 + self.noise(size, std=0.1))

    def mxfp4(self, name: str, rows: int, columns: int) -> Tensors:
        exponent = 127 + round(np.log2(columns**-0.5 / 2.93))  # 2.93 is the rms of the sixteen codes
        yield f"{name}.weight_packed", self.rng.integers(0, 256, (rows, columns // 2), dtype=np.uint8)
        scales = self.rng.integers(exponent - 1, exponent + 2, (rows, columns // 32), dtype=np.uint8)
        yield f"{name}.weight_scale", scales

    def feed_forward(self, width: int, inner: int) -> Tensors:
        yield "gate_proj.weight", self.matrix(inner, width)
        yield "up_proj.weight", self.matrix(inner, width)
        yield "down_proj.weight", self.matrix(width, inner)


def kda(draw: Draws, text: Config) -> Tensors:
    width, linear = text["hidden_size"], text["linear_attn_config"]
    heads, size = linear["num_heads"], linear["head_dim"]
    for stream in "qkv":
        yield f"{stream}_proj.weight", draw.matrix(heads * size, width)
        yield (
            f"{stream}_conv1d.weight",
            draw.noise(heads * size, 1, linear["short_conv_kernel_size"], std=0.5),
        )
    if linear.get("use_full_rank_gate"):
        yield "g_proj.weight", draw.matrix(heads * size, width)
    else:
        yield "g_a_proj.weight", draw.matrix(size, width)
        yield "g_b_proj.weight", draw.matrix(heads * size, size)
    yield "f_a_proj.weight", draw.matrix(size, width)
    yield "f_b_proj.weight", draw.matrix(heads * size, size)
    yield "b_proj.weight", draw.matrix(heads, width)
    yield "A_log", np.pad(draw.noise(heads, std=0.5), (0, A_LOG_LENGTH - heads))
    yield "dt_bias", draw.noise(heads * size) - 3
    yield "o_norm.weight", 1 + draw.noise(size, std=0.1)
    yield "o_proj.weight", draw.matrix(width, heads * size)


def mla(draw: Draws, text: Config) -> Tensors:
    width, heads, latent = text["hidden_size"], text["num_attention_heads"], text["kv_lora_rank"]
    nope, rope, value = text["qk_nope_head_dim"], text["qk_rope_head_dim"], text["v_head_dim"]
    if query := text["q_lora_rank"]:
        yield "q_a_proj.weight", draw.matrix(query, width)
        yield "q_a_layernorm.weight", draw.gain(query)
        yield "q_b_proj.weight", draw.matrix(heads * (nope + rope), query)
    else:
        yield "q_proj.weight", draw.matrix(heads * (nope + rope), width)
    yield "kv_a_proj_with_mqa.weight", draw.matrix(latent + rope, width)
    yield "kv_a_layernorm.weight", draw.gain(latent)
    yield "kv_b_proj.weight", draw.matrix(heads * (nope + value), latent)
    if text.get("mla_use_output_gate"):
        yield "g_proj.weight", draw.matrix(heads * value, width)
    yield "o_proj.weight", draw.matrix(width, heads * value)


def indexer(draw: Draws, text: Config) -> Tensors:
    width, index = text["hidden_size"], text["dsa_config"]
    heads, size = index["index_num_heads"], index["index_head_dim"]
    yield "wq_b.weight", draw.matrix(heads * size, text["q_lora_rank"])
    yield "wk.weight", draw.matrix(size, width)
    yield "k_norm.weight", draw.gain(size)
    if index["index_k_norm_type"] == "layernorm":
        yield "k_norm.bias", bf16(draw.noise(size, std=0.1))
    yield "weights_proj.weight", draw.matrix(heads, width)


def moe(draw: Draws, text: Config) -> Tensors:
    width, inner = text["hidden_size"], text["moe_intermediate_size"]
    yield "gate.weight", draw.matrix(text["num_experts"], width)
    yield "gate.e_score_correction_bias", draw.noise(text["num_experts"], std=0.01)
    if latent := text.get("routed_expert_hidden_size"):
        yield "routed_expert_down_proj.weight", draw.matrix(latent, width)
        if text["latent_moe_use_norm"]:
            yield "routed_expert_norm.weight", draw.gain(latent)
        yield "routed_expert_up_proj.weight", draw.matrix(width, latent)
    if text["num_shared_experts"]:
        yield from prefixed("shared_experts.", draw.feed_forward(width, inner * text["num_shared_experts"]))
    outer = latent or width
    for expert in range(text["num_experts"]):
        for name, shape in {"w1": (inner, outer), "w2": (outer, inner), "w3": (inner, outer)}.items():
            if text.get("quantization_config"):
                yield from draw.mxfp4(f"experts.{expert}.{name}", *shape)
            else:
                yield f"experts.{expert}.{name}.weight", draw.matrix(*shape)


def kimi_layer(draw: Draws, text: Config, number: int) -> Tensors:
    width, sites = text["hidden_size"], ["self_attention", "mlp"] if text.get("attn_res_block_size") else []
    for norm in ["input_layernorm", "post_attention_layernorm", *(f"{site}_res_norm" for site in sites)]:
        yield f"{norm}.weight", draw.gain(width)
    for site in sites:
        yield f"{site}_res_proj.weight", draw.matrix(1, width)
    attention = kda if number + 1 in text["linear_attn_config"]["kda_layers"] else mla
    yield from prefixed("self_attn.", attention(draw, text))
    if text.get("dsa_config") and number + 1 in text["dsa_config"]["dsa_layers"]:
        yield from prefixed("self_attn.indexer.", indexer(draw, text))
    if (
        text["num_experts"]
        and number >= text["first_k_dense_replace"]
        and number % text["moe_layer_freq"] == 0
    ):
        yield from prefixed("block_sparse_moe.", moe(draw, text))
    else:
        yield from prefixed("mlp.", draw.feed_forward(width, text["intermediate_size"]))


def llama_layer(draw: Draws, text: Config, number: int) -> Tensors:
    width, heads = text["hidden_size"], text["num_attention_heads"]
    size = text.get("head_dim") or width // heads
    queries, keys = heads * size, text.get("num_key_value_heads", heads) * size
    shapes = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
    matrices = {f"self_attn.{name}_proj.weight": draw.matrix(*shape) for name, shape in shapes.items()}
    matrices |= prefixed("mlp.", draw.feed_forward(width, text["intermediate_size"]))
    for name, matrix in matrices.items():
        yield name, matrix
        if text.get("mlp_bias" if name.startswith("mlp.") else "attention_bias"):
            yield name.replace(".weight", ".bias"), bf16(draw.noise(len(matrix), std=0.3))
    for norm in ("input_layernorm", "post_attention_layernorm"):
        yield f"{norm}.weight", draw.gain(width)


def qwen3_layer(draw: Draws, text: Config, number: int) -> Tensors:
    size = text.get("head_dim", 128)
    yield from llama_layer(draw, text | {"head_dim": size, "mlp_bias": False}, number)
    for norm in ("q_norm", "k_norm"):
        yield f"self_attn.{norm}.weight", draw.gain(size)


LAYERS = {"kimi_linear": kimi_layer, "llama": llama_layer, "qwen3": qwen3_layer}


def ends(draw: Draws, text: Config) -> Tensors:
    width, vocabulary = text["hidden_size"], text["vocab_size"]
    if text["tie_word_embeddings"]:
        yield "model.embed_tokens.weight", draw.matrix(vocabulary, width)
    else:
        yield "model.embed_tokens.weight", draw.table(vocabulary, width)
        yield "lm_head.weight", draw.matrix(vocabulary, width)
    yield "model.norm.weight", draw.gain(width)
    if text.get("attn_res_block_size"):
        yield "model.output_attn_res_norm.weight", draw.gain(width)
        yield "model.output_attn_res_proj.weight", draw.matrix(1, width)


def drawn_shards(text: Config, draw: Draws) -> list[Tensors]:
    """One shard a layer, then the embedding and the head. They are drawn lazily: read them in order."""
    layer = LAYERS[text["model_type"]]
    layers = [prefixed(f"model.layers.{n}.", layer(draw, text, n)) for n in range(text["num_hidden_layers"])]
    return [*layers, ends(draw, text)]


def random_shards(text: Config, seed: int) -> list[Tensors]:
    return drawn_shards(text, Draws(seed))


def tower_shapes(vision: Config, feature_width: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Of Kimi's vision tower and projector, given a `vision_config`."""
    width, inner, heads_width = (
        vision["vt_hidden_size"],
        vision["vt_intermediate_size"],
        vision["qkv_hidden_size"],
    )
    side, merged_width = vision["patch_size"], vision["merge_kernel_size"][0] ** 2 * width
    yield "vision_tower.patch_embed.proj", (width, 3, side, side)
    yield (
        "vision_tower.patch_embed.pos_emb",
        (vision["init_pos_emb_height"], vision["init_pos_emb_width"], width),
    )
    block = {
        "norm0": (width,),
        "wqkv": (3 * heads_width, width),
        "wo": (width, heads_width),
        "norm1": (width,),
        "mlp.fc0": (inner, width),
        "mlp.fc1": (width, inner),
    }
    for number in range(vision["vt_num_hidden_layers"]):
        for name, shape in block.items():
            yield f"vision_tower.encoder.blocks.{number}.{name}", shape
    yield "vision_tower.encoder.final_layernorm", (width,)
    yield "mm_projector.proj.0", (merged_width, merged_width)
    yield "mm_projector.proj.2", (feature_width, merged_width)
    yield "mm_projector.post_norm", (feature_width,)
