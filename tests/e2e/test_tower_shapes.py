"""Kimi towers of awkward shapes, against the equations in float64."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from accuracy import TINY_K31
from support.attachments import CHAT, noise, noise_png
from support.completions import together
from support.server import Server
from support.text import says
from support.tower_reference import Tower, features

TOWERS = {
    "odd": Tower(50, 77, n_heads=5, head_width=12, patch_side=7, merge_side=3, table=(5, 9), n_blocks=3),
    "unmerged": Tower(33, 20, n_heads=1, head_width=4, patch_side=16, merge_side=1, table=(1, 1), n_blocks=1),
    "real-heads": Tower(96, 160, n_heads=2, head_width=128, patch_side=14, merge_side=2, table=(64, 64)),
    "wide-merge": Tower(24, 64, n_heads=7, head_width=72, patch_side=5, merge_side=5, table=(12, 3)),
}
SIZES = [(1, 1), (131, 75), (20, 290)]


@pytest.fixture(scope="module", params=TOWERS)
def folder(request, tmp_path_factory):
    return TOWERS[request.param].write(tmp_path_factory.mktemp(request.param))


def test_the_reference_gives_tiny_k31s_features():
    expected = load_file(TINY_K31 / "expected.tensors")["image.features"]
    with Image.open(TINY_K31 / "picture.png") as image:
        assert np.abs(features(TINY_K31, image) - expected).max() < 1e-4


@pytest.mark.cpu_only("it starts no server")
def test_exact(build_dir, folder, cpu, monkeypatch, tmp_path):
    monkeypatch.setenv("CAIRN_CPU", cpu)
    for size in SIZES:
        image = noise(*size, seed=1)
        image.save(tmp_path / "noise.png")
        expected = features(folder, image)
        output = subprocess.check_output(
            [build_dir / "tests/encode_picture", folder, tmp_path / "noise.png", "5"]
        )
        assert np.abs(np.frombuffer(output, np.float32).reshape(expected.shape) - expected).max() < 1e-4


@pytest.mark.parametrize("quantize", ["none", "q8"])
def test_neighbours_and_chunks_change_no_bit(cairn, folder, quantize):
    def answer(server, size):
        messages = [says("user", [CHAT.image(noise_png(*size, seed=1))])]
        body = {"messages": messages, "max_tokens": 2, "temperature": 0, "logprobs": True}
        return server.post("/v1/chat/completions", body | {"reasoning_effort": "none"})["choices"]

    with Server(cairn, folder, "--quantize", quantize) as server:
        alone = [answer(server, size) for size in SIZES]
    assert all(choices[0]["logprobs"]["content"] for choices in alone)
    with Server(cairn, folder, "--quantize", quantize, "--chunk", 23) as server:
        assert together(lambda size: answer(server, size), SIZES) == alone


def test_a_tower_that_cannot_be_run_is_named_with_the_way_round_it(cairn, tmp_path):
    path = TOWERS["odd"].write(tmp_path) / "config.json"
    config = json.loads(path.read_text())
    config["vision_config"]["norm_type"] = "layernorm"
    path.write_text(json.dumps(config))
    complaint = cairn("serve", tmp_path, "--port", 0, status=1).stderr
    assert "vision_config.norm_type" in complaint
    assert "--text-only" in complaint
    with Server(cairn, tmp_path, "--text-only") as server:
        assert server.post("/v1/completions", {"prompt": [5], "max_tokens": 1})["choices"]
