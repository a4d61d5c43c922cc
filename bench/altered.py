"""Copies of a checkpoint that stand for a faulty deployment."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

from checkpoint_files import bf16, map_shard, widen, write_json


def copy_of(source: Path, target: Path) -> Path:
    shutil.rmtree(target, ignore_errors=True)
    return Path(shutil.copytree(source, target, copy_function=shutil.copyfile))


def with_noise(source: Path, target: Path, pattern: str, share: float) -> Path:
    """Each BF16 tensor whose name has the pattern gets noise, of this share of its root mean square."""
    draw, n_altered = np.random.default_rng(0), 0
    for shard in sorted(copy_of(source, target).glob("*.safetensors")):
        for name, array in map_shard(shard, "r+"):
            if array.dtype == np.uint16 and re.search(pattern, name):
                values = widen(array)
                array[...] = bf16(values + draw.normal(0, share * np.sqrt(np.mean(values**2)), values.shape))
                n_altered += 1
    if not n_altered:
        raise ValueError(f"no BF16 tensor of {source} matches {pattern}")
    return target


def with_top_k(source: Path, target: Path, top_k: int) -> Path:
    """A Kimi whose indexers choose so many positions, and so decide nothing in a shorter context."""
    config = json.loads((copy_of(source, target) / "config.json").read_text())
    config["text_config"]["dsa_config"]["index_topk"] = top_k
    write_json(target / "config.json", config)
    return target
