"""A K3.1 checkpoint of any size, as sparse files: zeros, but for a few values that decide one token's logits.

Those are the last row of the embedding, some rows of the head, and in the last layer the router and three
experts, with the norms, mixes and latent projections around them. The router chooses the last expert by its
score and the first by its bias. It takes two, because the norm of their sum would hide the share of one.
The last but one is a decoy, which is not chosen.
"""

from functools import cache
from pathlib import Path

import numpy as np

from checkpoint_files import (
    TEXT_PREFIX,
    Array,
    Config,
    Tensors,
    bf16,
    map_shard,
    mxfp4_codes,
    prefixed,
    widen,
    write_json,
    write_shards,
)
from make_slice import k31_config
from random_weights import Draws, drawn_shards, tower_shapes

SEED = 93
HEAD_ROWS = 64  # about half get positive logits, so these fill any list of the 20 likeliest
MXFP4_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


@cache
def hole(dtype: type, *shape: int) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)


class Holes(Draws):
    """Gives the large tensors a shape and a type, but no memory."""

    def matrix(self, rows: int, columns: int) -> Array:
        return hole(np.uint16, rows, columns)

    def table(self, rows: int, columns: int) -> Array:
        return self.matrix(rows, columns)

    def mxfp4(self, name: str, rows: int, columns: int) -> Tensors:
        yield f"{name}.weight_packed", hole(np.uint8, rows, columns // 2)
        yield f"{name}.weight_scale", hole(np.uint8, rows, columns // 32)


def write_zeros(folder: Path, text: Config, vision: Config | None) -> None:
    """As published: a shard a layer, then one each for the two ends, the projector and the tower."""
    shards = [prefixed(TEXT_PREFIX, shard) for shard in drawn_shards(text, Holes(SEED))]
    config = k31_config(text)
    if vision:
        shapes = tower_shapes(vision, text["hidden_size"])
        tower = [(f"{name}.weight", hole(np.uint16, *shape)) for name, shape in shapes]
        for scope in ("mm_projector.", "vision_tower."):
            shards.append(iter([tensor for tensor in tower if tensor[0].startswith(scope)]))
        config["vision_config"] = vision
    write_shards(folder, shards, is_hollow=True)
    write_json(folder / "config.json", config)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def real(array: Array) -> Array:
    return widen(array).astype(np.float64)


class Planted:
    """The values, and the logits that they give. Nothing here is read back from the files."""

    def __init__(self, text: Config) -> None:
        draw = Draws(SEED)
        width, latent, inner = (
            text["hidden_size"],
            text["routed_expert_hidden_size"],
            text["moe_intermediate_size"],
        )
        self.text, self.token, self.last_expert = text, text["vocab_size"] - 1, text["num_experts"] - 1
        self.decoy = self.last_expert - 1
        self.embedding = draw.table(1, width)[0]
        self.head_ids = np.linspace(0, self.token, HEAD_ROWS).astype(int)
        self.head = bf16(draw.noise(HEAD_ROWS, width, std=4 * width**-0.5))

        router, bias = (
            draw.noise(text["num_experts"], width, std=width**-0.5 / 8),
            np.zeros(text["num_experts"], np.float32),
        )
        for expert, logit in {0: -1, self.decoy: -1, self.last_expert: 1.5}.items():
            router[expert] += logit * widen(self.embedding) / width
        bias[0] = 1
        self.moe = {
            "gate.weight": bf16(router),
            "gate.e_score_correction_bias": bias,
            "routed_expert_down_proj.weight": draw.matrix(latent, width),
            "routed_expert_norm.weight": draw.gain(latent),
            "routed_expert_up_proj.weight": draw.matrix(width, latent),
        }
        for expert in (0, self.decoy, self.last_expert):
            for name, shape in {"w1": (inner, latent), "w2": (latent, inner), "w3": (inner, latent)}.items():
                self.moe |= draw.mxfp4(f"experts.{expert}.{name}", *shape)

        def site(name: str) -> dict[str, Array]:
            scores = bf16(draw.noise(1, width, std=width**-0.5 / 4))  # mild, so that no candidate vanishes
            return {f"{name}_res_norm.weight": draw.gain(width), f"{name}_res_proj.weight": scores}

        self.layer = site("mlp") | {"post_attention_layernorm.weight": draw.gain(width)}
        self.ending = site("output_attn") | {"norm.weight": draw.gain(width)}

    def write(self, folder: Path, vision: Config | None = None) -> None:
        write_zeros(folder, self.text, vision)
        shards, last = sorted(folder.glob("*.safetensors")), self.text["num_hidden_layers"] - 1
        stored = dict(tensor for path in shards[last : last + 2] for tensor in map_shard(path, "r+"))
        stored["model.embed_tokens.weight"][self.token] = self.embedding
        stored["lm_head.weight"][self.head_ids] = self.head
        layer = f"model.layers.{last}."
        for scope, values in {
            "model.": self.ending,
            layer: self.layer,
            f"{layer}block_sparse_moe.": self.moe,
        }.items():
            for name, array in prefixed(scope, values.items()):
                stored[name][...] = array

    def rms(self, x: Array, gain: Array) -> Array:
        return np.asarray(
            real(gain) * x / np.sqrt(np.mean(x * x, -1, keepdims=True) + self.text["rms_norm_eps"])
        )

    def mix(self, total: Array, weights: dict[str, Array], site: str) -> Array:
        """The first block banks the embedding, and each later one the zeros that the layers gave."""
        n_blocks = -(-self.text["num_hidden_layers"] // self.text["attn_res_block_size"])
        candidates = np.stack([real(self.embedding), *[np.zeros_like(total)] * (n_blocks - 1), total])
        normed = self.rms(candidates, weights[f"{site}_res_norm.weight"])
        shares = np.exp(normed @ real(weights[f"{site}_res_proj.weight"][0]))
        return np.asarray(shares @ candidates / shares.sum())

    def expert(self, number: int, z: Array) -> Array:
        def times(name: str, x: Array) -> Array:
            packed, scale = (
                self.moe[f"experts.{number}.{name}.weight_{part}"] for part in ("packed", "scale")
            )
            values = np.concatenate([MXFP4_MAGNITUDES, -MXFP4_MAGNITUDES])[mxfp4_codes(packed, scale)]
            return np.asarray((values * np.exp2(scale[..., None] - 127.0)).reshape(len(packed), -1) @ x)

        if f"experts.{number}.w1.weight_packed" not in self.moe:
            return np.zeros_like(z)
        gate, up = times("w1", z), times("w3", z)
        beta, linear_beta = self.text["activation_situ_beta"], self.text["activation_situ_linear_beta"]
        return times(
            "w2", beta * np.tanh(gate / beta) * sigmoid(gate) * linear_beta * np.tanh(up / linear_beta)
        )

    def logprobs(self, read_as_last: int | None = None, has_router: bool = True) -> Array:
        """After `token`, in float64. A layer of zeros adds nothing, so only the last feed-forward counts.

        The arguments give the results of faults: another expert read for the last, and equal shares.
        """
        moe, mixed = self.moe, self.mix(np.zeros(len(self.embedding)), self.layer, "mlp")
        x = self.rms(mixed, self.layer["post_attention_layernorm.weight"])
        scores = sigmoid(real(moe["gate.weight"]) @ x)
        chosen = np.argsort(-scores - moe["gate.e_score_correction_bias"])[
            : self.text["num_experts_per_token"]
        ]
        shares = scores[chosen] if has_router else np.ones(len(chosen))
        if read_as_last is not None:
            chosen[chosen == self.last_expert] = read_as_last
        z = real(moe["routed_expert_down_proj.weight"]) @ x
        y = shares / shares.sum() @ np.stack([self.expert(number, z) for number in chosen])
        total = real(moe["routed_expert_up_proj.weight"]) @ self.rms(y, moe["routed_expert_norm.weight"])
        logits = np.zeros(self.text["vocab_size"])
        hidden = self.rms(self.mix(total, self.ending, "output_attn"), self.ending["norm.weight"])
        logits[self.head_ids] = real(self.head) @ hidden
        return np.asarray(logits - np.logaddexp.reduce(logits))

    def faults(self) -> dict[str, Array]:
        """What the log-probabilities would be if something were misread."""
        return {
            "the last expert were zero": self.logprobs(read_as_last=1),
            "its neighbour were read instead": self.logprobs(read_as_last=self.decoy),
            "the router gave equal shares": self.logprobs(has_router=False),
        }
