"""The dimensions in which an input can grow, each with its usual size and a way to make one of any size."""

import base64
import hashlib
import io
import json
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from accuracy import TINY_K31
from checkpoint_files import write_shard
from harness import Record
from linear_rig import Rig, Trial, command, cpu_seconds
from load_clients import HOST, server_process

CONTROL_IDS = {"<|open|>": 259, "<|close|>": 260, "<|sep|>": 261}  # tiny-k31's
INDEX = "model.safetensors.index.json"
HI = {"role": "user", "content": "Hi"}
TEXT = {"type": "string"}
CALLS_TEMPLATE = """{{ tools | tojson }}{% for m in messages %}{{ m.content }}
{%- for call in m.tool_calls or [] %}CALL{% endfor %}{% endfor %}"""
BARE_CALL = '{"name": "{{ call.function.name }}", "parameters": {{ call.function.arguments | tojson }}}'
TAGGED_CALL = f"<tool_call>\n{BARE_CALL.replace('parameters', 'arguments')}\n</tool_call>"

Maker = Callable[[Rig, int], Trial]


@dataclass
class Dimension:
    name: str
    usual: int
    make: Maker


def prose(n_bytes: int) -> str:
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(1, 9))) for _ in range(2000)]
    return " ".join(draw.choices(words, k=n_bytes // 4 + 1))[:n_bytes]


def turns(n: int) -> list[Record]:
    return [{"role": "assistant" if i % 2 else "user", "content": f"Message {i}. " * 8} for i in range(n)]


def tool(name: str, schema: Record) -> Record:
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}


def record(n: int) -> Record:
    properties = {f"p{i}": TEXT for i in range(n)}
    return {"type": "object", "properties": properties, "required": list(properties)}


def nested(n: int) -> Record:
    return {"type": "object", "properties": {"a": nested(n - 1)}, "required": ["a"]} if n else TEXT


def tools(n: int) -> list[Record]:
    return [tool(f"tool_{i}", record(5)) for i in range(n)]


def tool_round(n: int) -> list[Record]:
    calls = [{"id": f"c{i}", "function": {"name": "f", "arguments": '{"a": 1}'}} for i in range(n)]
    results = [{"role": "tool", "tool_call_id": f"c{i}", "content": "done"} for i in reversed(range(n))]
    return [HI, {"role": "assistant", "tool_calls": calls}, *results]


def noise(n_pixels: int) -> Image.Image:
    side = math.isqrt(n_pixels)
    return Image.frombytes("RGB", (side, side), random.Random(n_pixels).randbytes(3 * side * side))


def with_files(n: int, image: Image.Image, kind: str, **options: object) -> Record:
    image.save(file := io.BytesIO(), kind, **options)
    part = {"type": "file", "file": {"file_data": base64.b64encode(file.getvalue()).decode()}}
    return {"messages": [{"role": "user", "content": [part] * n}]}


def posted(body: Callable[[int], Record], path: str = "/tokenize", to_smollm2: bool = False) -> Maker:
    return lambda rig, n: rig.server(rig.smollm2 if to_smollm2 else TINY_K31).call(path, body(n))


def counted(body: Callable[[int], Record]) -> Maker:
    return posted(body, "/v1/messages/count_tokens")


def tokenized(text: Callable[[int], str], to_smollm2: bool = False) -> Maker:
    return posted(lambda n: {"prompt": text(n)}, to_smollm2=to_smollm2)


def context_edits(n: int) -> Record:
    edits = [{"type": "clear_thinking_20251015"}] * n
    return {"messages": turns(n), "context_management": {"edits": edits}}


def system_blocks(n: int) -> Record:
    texts = ["x-anthropic-billing-header: a"] * n + ["Be brief."] * n
    return {"messages": [HI], "system": [{"type": "text", "text": text} for text in texts]}


def headers(rig: Rig, n: int) -> Trial:
    return rig.server(TINY_K31).call("/health", headers={f"X-Header-{i}": "a" for i in range(n)})


def relayed(rig: Rig, n: int) -> Trial:
    worker = f"http://{HOST}:{rig.server(TINY_K31).port}"
    gateway = rig.gateway("--worker", worker, ready_path="/ready")
    return gateway.call("/v1/messages/count_tokens", {"messages": turns(n)})


def workers(path: str, body: Record | None) -> Maker:
    return lambda rig, n: rig.fleet(n).call(path, body)


def constrained(request: Callable[[int], Record], reply: Callable[[int], object] | None = None) -> Maker:
    """Compiles the grammar, and works out the mask for each byte of the reply."""

    def make(rig: Rig, n: int) -> Trial:
        texts = [f"{json.dumps(reply(n))}<|close|>response<|sep|><|close|>message<|sep|>"] if reply else []
        case = {"request": {"messages": [HI], "reasoning_effort": "none"} | request(n), "texts": texts}
        wanted = '"texts": ["whole"]' if reply else '"is_free": false'
        given = {"model": str(TINY_K31), "cases": [case]}
        return command(rig.tools / "follow_grammar", given=given, wanted=wanted)

    return make


def obeying(schema: Callable[[int], Record], reply: Callable[[int], object] | None = None) -> Maker:
    def request(n: int) -> Record:
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema(n)}}}

    return constrained(request, reply)


def play(rig: Rig, model: Path, request: Record, script: str) -> Trial:
    """The model says the script a byte at a time."""
    runs = re.split(r"(<\|\w+\|>)", script)
    ids = [id for run in runs for id in ([CONTROL_IDS[run]] if run in CONTROL_IDS else run.encode())]
    body = {"messages": [HI], "reasoning_effort": "none"} | request
    given = {"plays": [{"request": body, "ids": ids}]}
    return command(rig.tools / "play_replies", model, given=given, wanted=f'"completion_tokens":{len(ids)},')


def said(script: Callable[[int], str], call_template: str = "") -> Maker:
    def make(rig: Rig, n: int) -> Trial:
        config = {"tokenizer_config.json": {"chat_template": CALLS_TEMPLATE.replace("CALL", call_template)}}
        model = rig.model(f"template-{len(call_template)}", TINY_K31, config) if call_template else TINY_K31
        return play(rig, model, {"tools": tools(1)}, script(n))

    return make


def kimi_call(n: int) -> str:
    tags = ["tools", 'call tool="tool_0" index="1"', 'argument key="a" type="string"']
    return "".join(f"<|open|>{tag}<|sep|>" for tag in tags) + prose(n)


def json_members(n: int) -> str:
    return ", ".join(f'"k{i}": 1' for i in range(n))


def beside_stops(rig: Rig, n: int) -> Trial:
    """Each matches the reply in all but its last character."""
    return play(rig, TINY_K31, {"stop": ["a" * 1000 + chr(0x100 + i) for i in range(64)]}, "a" * n)


def biases(rig: Rig, n: int) -> Trial:
    config = json.loads((TINY_K31 / "config.json").read_text())
    config["text_config"]["vocab_size"] = 163_840
    model = rig.model("wide-vocabulary", TINY_K31, {"config.json": config})
    return play(rig, model, {"logit_bias": dict.fromkeys(range(n), 1)}, "a")


def pixels(rig: Rig, n: int) -> Trial:
    noise(n).save(path := rig.folder / f"{n}.jpg")
    return command(
        rig.tools / "cut_pictures", "--measure", "kimi", TINY_K31, 14, 2, path, wanted="prepare_peak"
    )


def pdf_pages(rig: Rig, n: int) -> Trial:
    """As a command, so that poppler's time counts."""
    body = with_files(1, noise(64), "PDF", save_all=True, append_images=[noise(64)] * (n - 1))
    return command(rig.cairn, "tokenize", TINY_K31, "--request", "-", given=body)


def tensors(rig: Rig, n: int) -> Trial:
    names = [f"spare.layers.{i // 896}.experts.{i % 896}.weight" for i in range(n)]
    index = json.loads((TINY_K31 / INDEX).read_text())
    index["weight_map"] |= dict.fromkeys(names, "spare.safetensors")
    model = rig.model(f"tensors-{n}", TINY_K31, {INDEX: index})
    write_shard(model / "spare.safetensors", dict.fromkeys(names, np.zeros(1, np.float32)), is_hollow=True)
    return command(rig.cairn, "score", model, "--ids", 1, "--threads", 1)


def cache_files(rig: Rig, n: int) -> Trial:
    """A server's start, on one chain of empty entries."""
    cache = rig.folder / f"cache-{n}"
    (cache / "prefixes").mkdir(parents=True, mode=0o700)
    keys = [hashlib.sha256(b"%d" % i).hexdigest() for i in range(n + 1)]
    for origin, key in pairwise(keys):
        (cache / "prefixes" / f"{origin}-{key}-64.page").touch()

    def trial() -> float:
        words = [rig.cairn, "serve", TINY_K31, "--threads", 1, "--max-context", 1024, "--cache-dir", cache]
        with server_process(words, "/ready", rig.folder / "cache.log") as (_, pid):
            return cpu_seconds(pid)

    return trial


DIMENSIONS = [
    Dimension("Messages, in Kimi's format", 400, posted(lambda n: {"messages": turns(n)})),
    Dimension("Messages, through a template", 400, posted(lambda n: {"messages": turns(n)}, to_smollm2=True)),
    Dimension("Messages, from Anthropic's API", 400, counted(lambda n: {"messages": turns(n)})),
    Dimension("Items of Responses", 400, posted(lambda n: {"input": turns(n)}, "/v1/responses/input_tokens")),
    Dimension("Messages, at the gateway", 400, relayed),
    Dimension("Messages, each with a context edit", 400, counted(context_edits)),
    Dimension("System blocks, each with a billing line", 4000, counted(system_blocks)),
    Dimension("Tool calls and results in one turn", 100, posted(lambda n: {"messages": tool_round(n)})),
    Dimension("Bytes of text, `tiktoken.model`", 100_000, tokenized(prose)),
    Dimension("Bytes of text, `tokenizer.json`", 100_000, tokenized(prose, True)),
    Dimension("Bytes of one word, `tiktoken.model`", 20_000, tokenized(lambda n: "A" * n)),
    Dimension("Bytes of one word, `tokenizer.json`", 20_000, tokenized(lambda n: "a" * n, True)),
    Dimension("Spaces in a row, `tiktoken.model`", 20_000, tokenized(lambda n: " " * n + "a")),
    Dimension("Spaces in a row, `tokenizer.json`", 20_000, tokenized(lambda n: " " * n + "a", True)),
    Dimension("Headers", 100, headers),
    Dimension("Tools, in the prompt and the grammar", 50, constrained(lambda n: {"tools": tools(n)})),
    Dimension("Properties of a schema", 500, obeying(record)),
    Dimension("Depth of a schema", 12, obeying(nested)),
    Dimension("Values of an `enum`", 1500, obeying(lambda n: {"enum": [f"value {i}" for i in range(n)]})),
    Dimension(
        "Properties in a constrained reply", 100, obeying(record, lambda n: {f"p{i}": "a" for i in range(n)})
    ),
    Dimension("Bytes of a constrained string", 5000, obeying(lambda _: TEXT, prose)),
    Dimension(
        "Unique items in a constrained reply",
        100,
        obeying(lambda _: {"items": TEXT, "uniqueItems": True}, lambda n: [f"item {i}" for i in range(n)]),
    ),
    Dimension("Bytes of a reply, beside 64 stop strings", 10_000, beside_stops),
    Dimension("Entries of `logit_bias`", 15_000, biases),
    Dimension("Bytes of a reply", 20_000, said(prose)),
    Dimension("Bytes of a call's argument, in Kimi's format", 20_000, said(kimi_call)),
    Dimension(
        "Arguments of a call in `<tool_call>` tags",
        2000,
        said(lambda n: f'<tool_call>{{"name": "tool_0", "arguments": {{{json_members(n)}}}}}', TAGGED_CALL),
    ),
    Dimension(
        "Members of a reply that may be a bare call",
        2000,
        said(lambda n: f'{{"type": "a", {json_members(n)}}}', BARE_CALL),
    ),
    Dimension("Pictures, counted", 100, posted(lambda n: with_files(n, noise(4096), "PNG"))),
    Dimension("Pixels, decoded and cut", 1_000_000, pixels),
    Dimension("Pages of a PDF, counted", 200, pdf_pages),
    Dimension("Tensors in a checkpoint", 10_000, tensors),
    Dimension("Files in the disk cache, at the start", 5000, cache_files),
    Dimension("Workers, at a reload of the config", 400, workers("/admin/reload", {})),
    Dimension("Workers, in the gateway's status", 400, workers("/admin/status", None)),
    Dimension("Workers, in the gateway's metrics", 400, workers("/metrics", None)),
]
