"""Reads and writes checkpoints in the published format. numpy has no BF16, so uint16 stands for it."""

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Config = dict[str, Any]
Tensors = Iterator[tuple[str, Array]]

DTYPES = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32, "U8": np.uint8}
DTYPE_NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
TEXT_PREFIX = "language_model."


def bf16(values: Array) -> Array:
    """Narrows by cutting off the low bits."""
    return (values.astype(np.float32, copy=False).view(np.uint32) >> 16).astype(np.uint16)


def widen(array: Array) -> Array:
    """Turns BF16 into f32, and leaves the other types alone."""
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else np.asarray(array)


def mxfp4_codes(packed: Array, scale: Array) -> Array:
    """The 4-bit codes, as [row, group, 32]. An even column is the low half of its byte."""
    return np.stack([packed & 15, packed >> 4], -1).reshape(*scale.shape, 32)


def prefixed(prefix: str, tensors: Iterable[tuple[str, Array]]) -> Tensors:
    return ((prefix + name, array) for name, array in tensors)


def read_text_config(folder: Path) -> Config:
    config: Config = json.loads((folder / "config.json").read_text())
    return dict(config.get("text_config", config))


def map_shard(path: Path, mode: Literal["r", "r+"] = "r") -> Tensors:
    """The names lose their "language_model." prefix."""
    raw = np.memmap(path, mode=mode)
    start = 8 + struct.unpack("<Q", bytes(raw[:8]))[0]
    for name, entry in json.loads(bytes(raw[8:start])).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            array: Array = raw[start + first : start + last].view(DTYPES[entry["dtype"]])
            yield name.removeprefix(TEXT_PREFIX), array.reshape(entry["shape"])


def read_tensors(folder: Path) -> dict[str, Array]:
    """Maps every shard into memory."""
    return dict(tensor for path in sorted(folder.glob("*.safetensors")) for tensor in map_shard(path))


def write_json(path: Path, content: Config) -> None:
    path.write_text(json.dumps(content, indent=2))


def write_shard(path: Path, tensors: dict[str, Array], is_hollow: bool = False) -> int:
    """Returns the size of the tensors, in bytes. A hollow shard has a hole in place of their values."""
    header, offset = {}, 0
    for name, array in tensors.items():
        offsets = [offset, offset + array.nbytes]
        header[name] = {"dtype": DTYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": offsets}
        offset += array.nbytes
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        if is_hollow:
            file.truncate(file.tell() + offset)
        else:
            for array in tensors.values():
                array.tofile(file)
    return offset


def write_shards(folder: Path, shards: Sequence[Iterable[tuple[str, Array]]], is_hollow: bool = False) -> int:
    """Writes the shards and their index, holding one at a time. Returns the tensors' size in bytes."""
    weight_map: dict[str, str] = {}
    total = 0
    for number, shard in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):06}.safetensors"
        tensors = dict(shard)
        total += write_shard(folder / name, tensors, is_hollow)
        weight_map |= dict.fromkeys(tensors, name)
        tensors.clear()
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    write_json(folder / "model.safetensors.index.json", index)
    return total
