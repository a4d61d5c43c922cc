"""Kimi's vision tower and projector in float64, and copies of tiny-k31 with towers of other shapes."""

import json
import math
import shutil
from dataclasses import dataclass

import numpy as np

from accuracy import TINY_K31
from checkpoint_files import TEXT_PREFIX, bf16, prefixed, read_tensors, write_json, write_shards
from random_weights import tower_shapes
from support.kimi_reference import read_weights, rms, softmax

TOWER_EPSILON = 2.0**-23


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def gelu_erf(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def resampling(length, table_length):
    """[length, table_length]: bilinear, between the centres of cells, without antialiasing."""
    places = (np.arange(length) + 0.5) * table_length / length - 0.5
    return np.maximum(0, 1 - np.abs(places.clip(0, table_length - 1)[:, None] - np.arange(table_length)))


def turns(rows, columns, head_width):
    """[patch, pair]: unit complex numbers. Pairs turn by the column and by the row alternately."""
    y, x = np.indices((rows, columns)).reshape(2, -1, 1)
    frequencies = 10000.0 ** (-np.arange(0, head_width, 4) / head_width)
    return np.exp(1j * np.stack([x * frequencies, y * frequencies], -1).reshape(rows * columns, -1))


def attend(x, w, n_heads, rows, columns):
    q, k, v = (x @ w["wqkv"].T).reshape(len(x), 3, n_heads, -1).transpose(1, 2, 0, 3)
    q, k = ((z.copy().view(complex) * turns(rows, columns, z.shape[-1])).view(float) for z in (q, k))
    heads = softmax(q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[-1])) @ v
    return np.concatenate(heads, -1) @ w["wo"].T


def cut_patches(image, side, merge):
    """[row, column, value], of an RGB picture that needs no resize."""
    padding = [(0, -length % (side * merge)) for length in (image.height, image.width)]
    values = np.pad(np.asarray(image), [*padding, (0, 0)]) / 127.5 - 1
    rows, columns = values.shape[0] // side, values.shape[1] // side
    return values.reshape(rows, side, columns, side, 3).transpose(0, 2, 4, 1, 3).reshape(rows, columns, -1)


def features(folder, image):
    config = json.loads((folder / "config.json").read_text())["vision_config"]
    weights = read_weights(folder)
    embed, encoder = weights["vision_tower"]["patch_embed"], weights["vision_tower"]["encoder"]
    merge = config["merge_kernel_size"][0]
    patches = cut_patches(image, config["patch_size"], merge)
    (rows, columns, _), table = patches.shape, embed["pos_emb"]

    x = patches @ embed["proj"].reshape(len(embed["proj"]), -1).T
    x += resampling(columns, table.shape[1]) @ np.tensordot(resampling(rows, len(table)), table, 1)
    x = x.reshape(rows * columns, -1)
    for block in range(config["vt_num_hidden_layers"]):
        w = encoder["blocks"][str(block)]
        x += attend(rms(x, w["norm0"], TOWER_EPSILON), w, config["vt_num_attention_heads"], rows, columns)
        x += gelu_tanh(rms(x, w["norm1"], TOWER_EPSILON) @ w["mlp"]["fc0"].T) @ w["mlp"]["fc1"].T
    x = rms(x, encoder["final_layernorm"], TOWER_EPSILON)

    w = weights["mm_projector"]
    squares = x.reshape(rows // merge, merge, columns // merge, merge, -1).transpose(0, 2, 1, 3, 4)
    hidden = gelu_erf(squares.reshape(len(x) // merge**2, -1) @ w["proj"]["0"].T)
    return rms(hidden @ w["proj"]["2"].T, w["post_norm"], config["projector_ln_eps"])


@dataclass
class Tower:
    width: int
    inner_width: int
    n_heads: int
    head_width: int
    patch_side: int
    merge_side: int
    table: tuple  # (rows, columns)
    n_blocks: int = 2

    def tensors(self, config):
        random = np.random.default_rng(0)
        for name, shape in tower_shapes(config["vision_config"], config["text_config"]["hidden_size"]):
            values = random.standard_normal(shape)
            if len(shape) == 1:
                values = 1 + values / 4
            elif not name.endswith("pos_emb"):
                values /= math.sqrt(math.prod(shape[1:]))
            yield f"{name}.weight", bf16(values)

    def write(self, folder):
        """Puts this tower on tiny-k31's text model."""
        shutil.copytree(TINY_K31, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model*"))
        config = json.loads((folder / "config.json").read_text())
        config["vision_config"] |= {
            "vt_hidden_size": self.width,
            "mm_hidden_size": self.width,
            "vt_intermediate_size": self.inner_width,
            "vt_num_attention_heads": self.n_heads,
            "qkv_hidden_size": self.n_heads * self.head_width,
            "vt_num_hidden_layers": self.n_blocks,
            "patch_size": self.patch_side,
            "merge_kernel_size": [self.merge_side] * 2,
            "init_pos_emb_height": self.table[0],
            "init_pos_emb_width": self.table[1],
        }
        write_json(folder / "config.json", config)
        settings = json.loads((folder / "preprocessor_config.json").read_text())
        settings["media_proc_cfg"] |= {"patch_size": self.patch_side, "merge_kernel_size": self.merge_side}
        write_json(folder / "preprocessor_config.json", settings)
        write_shards(folder, [text_tensors(), self.tensors(config)])
        return folder


def text_tensors():
    tensors = read_tensors(TINY_K31).items()
    return prefixed(
        TEXT_PREFIX, (t for t in tensors if not t[0].startswith(("vision_tower", "mm_projector")))
    )
