"""Kimi's published tokenizer gives the ids that Moonshot's own code gave."""

import hashlib
import json
import math

import pytest

from support.text import Tokenize


@pytest.fixture(scope="module")
def cases(shared_data):
    return json.loads((shared_data / "chat-cases.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def kimi(cairn, shared_data):
    return Tokenize(cairn, shared_data / "tokenizer")


def test_chats(kimi, cases):
    chats = [case for case in cases["cases"] if not case.get("image_sizes")]
    assert chats
    assert [case["name"] for case in chats if kimi.request(case["request"]) != case["ids"]] == []


def test_chats_with_images_repeat_each_pad(kimi, cases):
    pad = 163605
    chats = [case for case in cases["cases"] if case.get("image_sizes")]
    assert chats
    for case in chats:
        counts = (math.ceil(width / 28) * math.ceil(height / 28) for width, height in case["image_sizes"])
        want = [same for id in case["ids"] for same in [id] * (next(counts) if id == pad else 1)]
        assert kimi.request(case["request"]) == want, case["name"]


def test_prompt_lengths(kimi, cases):
    counts = cases["prompt_token_counts"]
    assert counts
    got = {case["name"]: len(kimi.request(case["request"])) for case in counts}
    assert got == {case["name"]: case["expected_prompt_tokens"] + case["uncounted_tail"] for case in counts}


def test_texts(kimi, cases):
    texts = cases["tokenizer_cases"]
    assert texts
    assert [kimi.text(case["text"]) for case in texts] == [case["ids"] for case in texts]


def test_long_texts(kimi, cases):
    assert cases["long_tokenizer_cases"]
    for case in cases["long_tokenizer_cases"]:
        ids = kimi.text(case["prefix"] + case["unit"] * case["repeat"])
        assert len(ids) == case["count"]
        assert hashlib.sha256(",".join(map(str, ids)).encode()).hexdigest() == case["ids_sha256"]
