"""The vision towers against their references: tiny-k31's golden picture, and SmolVLM in transformers."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from safetensors.numpy import load_file

from accuracy import TINY_K31
from support.completions import together
from support.pictures import PICTURE, ask, assert_golden_reply, first_logprobs, question
from support.server import Server, wait_for
from support.vlm_cases import QUESTION, RECORDED, SIZES, png, scene


@pytest.mark.cpu_only("it starts no server")
def test_golden_features_match_however_the_rows_are_tiled(build_dir, cpu, monkeypatch):
    monkeypatch.setenv("CAIRN_CPU", cpu)
    command = [build_dir / "tests/encode_picture", TINY_K31, PICTURE]
    outputs = {subprocess.check_output([*command, str(tile)]) for tile in (1, 4, 100)}
    assert len(outputs) == 1
    expected = load_file(TINY_K31 / "expected.tensors")["image.features"]
    features = np.frombuffer(outputs.pop(), np.float32).reshape(expected.shape)
    assert np.abs(features - expected).max() < 1e-3


def test_the_golden_picture_gives_the_golden_reply(cairn, cpu):
    with Server(cairn, TINY_K31, "--precision", "exact", env={"CAIRN_CPU": cpu}) as server:
        assert_golden_reply(server)


def test_pictures_give_the_same_bits_together_and_after_a_restart(cairn, tiny_server, tmp_path):
    files = [png(scene(*size)) for size in [(30, 30), (200, 90), (90, 200), (333, 257), (29, 400)]]
    alone = [ask(tiny_server, file, "Same?", max_tokens=4)["choices"] for file in files]
    for n_encoded in (len(files), 0):
        with Server(cairn, TINY_K31, "--cache-dir", tmp_path, "--chunk", 23) as server:
            assert together(lambda file: ask(server, file, "Same?", max_tokens=4)["choices"], files) == alone
            assert server.metrics()["cairn_pictures_encoded_total"] == n_encoded
    with Server(cairn, TINY_K31, "--cache-dir", tmp_path) as server:
        other = ask(server, png(scene(333, 257).rotate(180)), "Same?", max_tokens=4)
        assert other["usage"]["prompt_tokens_details"]["cached_tokens"] < 40
        assert other["choices"] != alone[3]


@pytest.fixture(scope="module")
def exact_vlm(cairn, smolvlm):
    with Server(cairn, smolvlm, "--precision", "exact") as server:
        yield server


@pytest.mark.parametrize("name", SIZES)
def test_smolvlm_matches_transformers(exact_vlm, name):
    expected = json.loads(RECORDED.read_text())["cases"][name]
    reply = ask(exact_vlm, png(scene(*SIZES[name])), QUESTION)
    assert reply["usage"]["prompt_tokens"] == expected["prompt_tokens"]
    got = first_logprobs(reply)
    assert [got[i] for i in expected["top_ids"]] == pytest.approx(expected["top_logprobs"], abs=1e-2)


def test_smolvlm_reads_a_word(cairn, smolvlm, tmp_path):
    image = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(image).text((40, 30), "LANTERN", fill="black", font=ImageFont.load_default(96))
    image.save(tmp_path / "word.png")
    reply = cairn.json(
        "run", smolvlm, "What word is written here?", "--image", tmp_path / "word.png", "--max-tokens", 20
    )
    assert "lantern" in reply["text"].lower()
    assert reply["finish_reason"] == "stop"


def test_a_stream_goes_on_inside_the_blocks_of_a_picture(exact_vlm):
    """The tower has 26 stages, so more passes than that mean that it paused within them."""
    before = exact_vlm.metrics()
    body = {"prompt": [5], "max_tokens": 8000, "ignore_eos": True, "stream": True}
    stream = exact_vlm.stream("/v1/completions", body)
    next(stream)
    picture = exact_vlm.send("POST", "/v1/chat/completions", question(png(scene(801, 100)), QUESTION))

    def grown(name):
        return exact_vlm.metrics()[name] - before[name]

    wait_for(lambda: grown("cairn_picture_passes_total") > 0)
    tokens = grown("cairn_generated_tokens_total")
    wait_for(lambda: grown("cairn_pictures_encoded_total") > 0)
    assert grown("cairn_generated_tokens_total") > tokens
    assert grown("cairn_picture_passes_total") > 26
    picture.close()
    stream.close()
