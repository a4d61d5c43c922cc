"""Reads a reply in any protocol, streamed or whole, into a form that equals that of the same reply again."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from harness import Record

# Ids, times and cached tokens differ between runs, as does the cutting of a stream into events.
JOINED = {"content", "reasoning_content", "text", "thinking", "delta", "name", "arguments", "partial_json"}
JOINED |= {"input", "finish_reason", "stop_reason", "logprob", "token_logprobs", "token_ids"}
LAST = {"prompt_tokens", "completion_tokens", "output_tokens"}
KEEP_ALIVES = {"ping", "response.in_progress"}
CLOSING = {"message_stop", "response.completed", "response.incomplete"}

Answer = dict[str, str]


@dataclass
class Reply:
    ending: Literal["whole", "error", "silence"]
    status: int
    answer: Answer
    last: Record  # its last event, or all of a reply that is no stream

    @property
    def response_id(self) -> str:
        return str(self.last.get("response", self.last)["id"])


def gather(value: Any, key: str, choice: str, answer: Answer) -> None:
    if isinstance(value, list):
        for item in value:
            gather(item, key, f"{item['index'] or ''}" if key == "choices" else choice, answer)
    elif isinstance(value, dict) and key != "input":
        for name, item in value.items():
            gather(item, name, choice, answer)
    elif key in LAST:
        answer[key] = str(value)
    elif key in JOINED and value not in (None, ""):
        answer[key + choice] += value if isinstance(value, str) else f"{json.dumps(value)} "


def is_error(event: Record) -> bool:
    error = event.get("response", event).get("error") or (event if event.get("type") == "error" else {})
    return bool(error.get("message"))


def read_reply(status: int, is_stream: bool, data: bytes) -> Reply:
    """`data` is as much of the body as came."""
    texts = [line[6:] for line in data.split(b"\n") if line.startswith(b"data: ")] if is_stream else [data]
    try:
        events = [json.loads(text) for text in texts if text != b"[DONE]"]
    except ValueError:
        events = []
    if not events or (is_stream and not data.endswith(b"\n\n")):
        return Reply("silence", status, {}, {"tail": data[-300:].decode(errors="replace")})
    if any(map(is_error, events[-2:])):
        return Reply("error", status, {}, events[-1])
    if status != 200 or (is_stream and texts[-1] != b"[DONE]" and events[-1].get("type") not in CLOSING):
        return Reply("silence", status, {}, events[-1])
    answer: Answer = defaultdict(str)
    for event in events:
        if event.get("type") not in KEEP_ALIVES:
            gather(event, "", "", answer)
    return Reply("whole", status, dict(answer), events[-1])
