"""Asks a server about pictures."""

import base64
import json

import pytest

from accuracy import TINY_K31

GOLDEN = next(
    case for case in json.loads((TINY_K31 / "expected.json").read_text())["cases"] if "image" in case
)
PICTURE = TINY_K31 / GOLDEN["image"]


def question(file, text, **fields):
    url = "data:image/png;base64," + base64.b64encode(file).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    usual = {
        "temperature": 0,
        "max_tokens": 1,
        "logprobs": True,
        "top_logprobs": 20,
        "reasoning_effort": "none",
    }
    ids = {"return_token_ids": True, "return_tokens_as_token_ids": True}
    return {"messages": [{"role": "user", "content": content}]} | usual | ids | fields


def ask(server, *args, **fields):
    return server.post("/v1/chat/completions", question(*args, **fields))


def first_logprobs(reply):
    top = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    return {int(entry["token"].removeprefix("token_id:")): entry["logprob"] for entry in top}


def assert_golden_reply(server):
    body = question(PICTURE.read_bytes(), GOLDEN["text"], max_tokens=8)
    prompt = {key: body[key] for key in ("messages", "reasoning_effort")}
    assert server.post("/tokenize", prompt)["tokens"] == GOLDEN["ids"]
    reply = server.post("/v1/chat/completions", body)
    assert reply["choices"][0]["token_ids"] == GOLDEN["greedy"]
    got = first_logprobs(reply)
    assert [got[i] for i in GOLDEN["first_top_ids"]] == pytest.approx(GOLDEN["first_top_logprobs"], abs=1e-3)
