"""Copies of tiny-k31 that are damaged, or stored in an unusual way."""

import json
import shutil
import struct

import pytest

from accuracy import TINY_K31_CASES, ids_flag
from support.scoring import score

IDS = TINY_K31_CASES["short"]["ids"]


@pytest.fixture
def folder(tiny_k31, tmp_path):
    return shutil.copytree(tiny_k31, tmp_path / "my modèle", copy_function=shutil.copyfile)


def shards_of(folder):
    return sorted(folder.glob("*.safetensors"))


def rewrite(shard, change_header, gap_bytes=0):
    """The gap before the data is a hole in the file."""
    raw = shard.read_bytes()
    data_start = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:data_start])
    header.pop("__metadata__", None)
    change_header(header)
    encoded = json.dumps(header).encode()
    with shard.open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        file.seek(gap_bytes, 1)
        file.write(raw[data_start:])


def refusal(cairn, folder):
    done = cairn("score", folder, *ids_flag(IDS), status=1)
    assert done.stdout == ""
    assert done.stderr.count("cairn: ") == 1
    return done.stderr


def test_a_config_whose_integers_were_saved_as_reals_gives_the_same_bits(cairn, tiny_k31, folder):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text(), parse_int=float)))
    assert score(cairn, folder, IDS)["prompt_logprobs"] == score(cairn, tiny_k31, IDS)["prompt_logprobs"]


def test_tensors_beyond_4_gib_give_the_same_bits(cairn, tiny_k31, folder):
    gap_bytes = 5 << 30

    def move_up(header):
        for entry in header.values():
            entry["data_offsets"] = [offset + gap_bytes for offset in entry["data_offsets"]]

    for shard in shards_of(folder):
        rewrite(shard, move_up, gap_bytes)
    assert score(cairn, folder, IDS)["prompt_logprobs"] == score(cairn, tiny_k31, IDS)["prompt_logprobs"]


DAMAGES = {
    "is missing": lambda shard: shard.unlink(),
    "shorter than its header says": lambda shard: shard.write_bytes(shard.read_bytes()[:-1]),
    "Git LFS pointer": lambda shard: shard.write_text("version https://git-lfs.github.com/spec/v1\n"),
}


@pytest.mark.parametrize("words", DAMAGES)
def test_a_damaged_shard_is_named(cairn, folder, words):
    shard = shards_of(folder)[1]
    DAMAGES[words](shard)
    message = refusal(cairn, folder)
    assert shard.name in message
    assert words in message


def test_a_transposed_matrix_is_named(cairn, folder):
    """It has the right number of bytes, so only the model's own table can tell."""
    name = "language_model.lm_head.weight"
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    rewrite(folder / index["weight_map"][name], lambda header: header[name]["shape"].reverse())
    assert "lm_head.weight" in refusal(cairn, folder)
