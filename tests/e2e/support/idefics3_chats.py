"""Conversations for SmolVLM. A pair stands for a picture of that size."""

import hashlib

from support.program import TEST_DATA

RECORDED = TEST_DATA / "idefics3-prompts.json"
CHATS = {
    "text alone": [("system", "Be brief."), ("user", "Hi\n\n")],
    "picture first": [("user", (640, 480), "What is this?")],
    "picture last": [("user", "Look: \n", (1170, 2532))],
    "one pixel": [("user", (1, 1))],
    "strips": [("user", (3000, 7), (7, 3000), "\n\n", (512, 513), " 12 ")],
    "turns": [("system", (50, 50)), ("user", "A", (90, 30)), ("assistant", "B", (30, 90)), ("user", "C")],
}


def as_messages(chat, image_part):
    def part(item):
        return {"type": "text", "text": item} if isinstance(item, str) else image_part(item)

    return [{"role": role, "content": [part(item) for item in items]} for role, *items in chat]


def summary(ids):
    return {"count": len(ids), "sha256": hashlib.sha256(",".join(map(str, ids)).encode()).hexdigest()}
