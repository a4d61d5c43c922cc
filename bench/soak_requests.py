"""What the soak sends: conversations in every protocol with their solo answers, and bad requests."""

import base64
import itertools
import json
import random
from collections.abc import Callable
from dataclasses import dataclass

from accuracy import TINY_K31
from gateway_load import WORDS
from harness import Record
from soak_replies import Answer, Reply

CHAT, TEXT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
PATHS = (CHAT, MESSAGES, RESPONSES, TEXT)
FEATURES = ("picture", "tool", "schema", "thinking", "plain")
MOST_TURNS = 5
CACHE_TOKENS = 3072  # of each worker
PICTURE = base64.b64encode((TINY_K31 / "picture.png").read_bytes()).decode()
SCHEMA = {
    "type": "object",
    "properties": {"word": {"type": "string", "maxLength": 8}, "kind": {"enum": WORDS}},
    "required": ["word", "kind"],
    "additionalProperties": False,
}
# A random model's bytes would not survive being sent back as text. Token N of tiny-k31 is the byte N.
GREEDY = {"model": "any", "temperature": 0, "logit_bias": dict.fromkeys(map(str, b"abcdefghijklmnop"), 50)}


@dataclass
class Turn:
    path: str
    body: Record
    answer: Answer
    names_last: bool  # it has only the new message, and must be given the last turn's response


@dataclass
class Script:
    conversations: list[list[Turn]]
    crowd: Turn  # two prompts that fit in a worker's pages together, though their replies do not


def picture_part(path: str, data: str) -> Record:
    url = f"data:image/png;base64,{data}"
    parts: dict[str, Record] = {
        CHAT: {"type": "image_url", "image_url": {"url": url}},
        MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        RESPONSES: {"type": "input_image", "image_url": url},
    }
    return parts[path]


def feature_fields(path: str, feature: str) -> Record:
    function, form = {"name": "note", "parameters": SCHEMA}, {"name": "note", "schema": SCHEMA}
    fields: dict[tuple[str, str], Record] = {
        (CHAT, "tool"): {"tools": [{"type": "function", "function": function}], "tool_choice": "required"},
        (CHAT, "schema"): {"response_format": {"type": "json_schema", "json_schema": form}},
        (CHAT, "plain"): {"n": 2},
        (MESSAGES, "tool"): {
            "tools": [{"name": "note", "input_schema": SCHEMA}],
            "tool_choice": {"type": "any"},
        },
        (MESSAGES, "schema"): {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        (RESPONSES, "tool"): {"tools": [{"type": "function"} | function], "tool_choice": "required"},
        (RESPONSES, "schema"): {"text": {"format": {"type": "json_schema"} | form}},
    }
    no_thinking: dict[str, Record] = {
        CHAT: {"reasoning_effort": "none"},
        MESSAGES: {"thinking": {"type": "disabled"}},
        RESPONSES: {"reasoning": {"effort": "none"}},
    }
    return {} if feature == "thinking" else fields.get((path, feature), {}) | no_thinking.get(path, {})


def body_of(path: str, messages: list[Record], n_tokens: int) -> Record:
    if path == TEXT:
        return {"prompt": "\n".join(m["content"] for m in messages), "max_tokens": n_tokens, "logprobs": 1}
    if path == MESSAGES:
        return {"system": messages[0]["content"], "messages": messages[1:], "max_tokens": n_tokens}
    if path == RESPONSES:
        return {"input": list(messages), "max_output_tokens": n_tokens}
    return {"messages": list(messages), "max_tokens": n_tokens, "logprobs": True}


def record_script(count: int, seed: int, ask: Callable[[str, Record], Reply]) -> Script:
    """Each turn is put to `ask` with a salt of its own, so nothing of it comes from a cache."""
    draw, salts = random.Random(seed), itertools.count()

    def words(most: int) -> str:
        return " ".join(draw.choices(WORDS, k=draw.randint(most // 4, most)))

    def solo(path: str, body: Record) -> Reply:
        reply = ask(path, body | {"cache_salt": str(next(salts))})
        if reply.ending != "whole":
            raise SystemExit(f"a solo run of {path} failed: {reply}")
        return reply

    def record(path: str, feature: str, streams: bool, system: str) -> list[Turn]:
        messages: list[Record] = [{"role": "system", "content": system}]
        turns: list[Turn] = []
        link: Record = {}
        for _ in range(draw.randint(2, MOST_TURNS)):
            messages.append({"role": "user", "content": words(24)})
            if feature == "picture" and path != TEXT and len(turns) < 2:
                text = {"type": "input_text" if path == RESPONSES else "text", "text": words(8)}
                messages[-1]["content"] = [picture_part(path, PICTURE), text]
            n_tokens = 160 if feature == "tool" else draw.choice([16, 20, 30, 80])
            body = GREEDY | body_of(path, messages[-1:] if link else messages, n_tokens)
            body |= feature_fields(path, feature) | {"stream": streams}
            reply = solo(path, body | link)
            turns.append(Turn(path, body, reply.answer, bool(link)))
            said = reply.answer.get("content") or reply.answer.get("delta") or reply.answer.get("text")
            messages.append({"role": "assistant", "content": said or "Done."})
            if path == RESPONSES and feature in ("plain", "picture"):
                link = {"previous_response_id": reply.response_id}
            streams = not streams
        return turns

    systems = [words(60) for _ in range(3)]
    # The two counts have no common factor, so twenty conversations have every feature in every protocol.
    conversations = [
        record(PATHS[i % len(PATHS)], FEATURES[i % len(FEATURES)], draw.random() < 0.5, draw.choice(systems))
        for i in range(count)
    ]
    prompts = [draw.choices(range(256), k=CACHE_TOKENS // 2 - 136) for _ in range(2)]
    crowd = GREEDY | {"prompt": prompts, "max_tokens": 250}
    return Script(conversations, Turn(TEXT, crowd, solo(TEXT, crowd).answer, False))


def post(path: str, body: Record | bytes) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def endless(path: str, salt: str) -> Record:
    messages = [{"role": "system", "content": "Go on."}, {"role": "user", "content": salt}]
    fields = {"ignore_eos": True, "stream": True, "cache_salt": salt}
    return GREEDY | body_of(path, messages, 1_000_000) | fields


def bad_requests() -> list[tuple[bytes, int]]:
    """Each with the status that it must get."""
    hello: list[Record] = [{"role": "system", "content": "a"}, {"role": "user", "content": "hello"}]
    requests = [
        (b"this is not HTTP\r\n\r\n", 400),
        (post("/v1/nothing", {}), 404),
        (b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n", 413),
        (post(TEXT, {"prompt": "long" * CACHE_TOKENS}), 400),
        (post(TEXT, {"prompt": [1 << 30]}), 400),
        (post(CHAT, {"messages": hello, "response_format": {"type": "json_schema", "json_schema": 3}}), 400),
    ]
    for path in PATHS:
        good = body_of(path, hello, 16)
        bodies: list[Record | bytes] = [b"\xff\xfe", b"[" * 5000, json.dumps(good).encode()[:-3]]
        bodies.append(good | {"temperature": "warm", "stream": True})
        if path != TEXT:
            damaged = {"role": "user", "content": [picture_part(path, PICTURE[:200])]}
            bodies.append(body_of(path, [hello[0], damaged], 16))
        requests += [(post(path, body), 400) for body in bodies]
    return requests
