"""Each row of docs/limits.md: one past its figure comes a refusal, under caps on memory and CPU time.

A probe takes the amount that is one too many. The refusal must hold the cause, in which {} is the figure.
"""

import contextlib
import json
import os
import re
import struct

import pytest
from PIL import Image

from accuracy import TINY_K31
from support.attachments import data_url, png_claiming
from support.gateway import MockWorker, chat
from support.limits import CAPS, MEMORY_BYTES, Capped, constant, read_page
from support.mock_hub import NAME, MockHub
from support.pdfs import Page, make_pdf, rgb_scan
from support.picture_files import saved
from support.server import Server
from support.text import declare
from support.tiny_models import k31
from support.traffic import CHAT, HELLO, SHORT, TEXT, dial, head, padded, raw_post, reply_on, wait_for_metric

pytestmark = pytest.mark.cpu_only("no limit depends on the device")

PAGE = read_page()
SHARD = "model-00001-of-000003.safetensors"
SMALL = ["--threads", 1, "--memory", "512M"]
URL = "http://127.0.0.1:1"  # in what is refused before any call


def words_of(client, status):
    with client:
        reply = reply_on(client)
        assert reply.status == status
        return json.load(reply)["error"]["message"]


def from_both(rig, data, status, *flags):
    """The server and the gateway must agree."""
    (words,) = {words_of(dial(s, data), status) for s in [rig.server(*flags), rig.gateway(*flags)]}
    return words


def headers(rig, n):
    def of_size(size):
        return b"GET /health HTTP/1.1\r\nX: ".ljust(size - 4, b"x") + b"\r\n\r\n"

    with dial(rig.server(), of_size(n - 1)) as client:
        assert reply_on(client).status == 200
    return from_both(rig, of_size(n), 431)


def queue(rig, flag):
    server = rig.server(flag, 0)
    with dial(server, raw_post(TEXT, SHORT | {"max_tokens": 190_000})):
        wait_for_metric(server, "cairn_sequences_running", lambda n: n == 1)
        return server.post(TEXT, SHORT, 429)["error"]["message"]


def nesting(rig, n):
    def of_depth(depth):
        return '{"prompt": "a", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    rig.server().post("/tokenize", of_depth(n - 1))
    return rig.post("/tokenize", of_depth(n))


def asking(field, value):
    return lambda rig, n: rig.post(CHAT, HELLO | {"logprobs": True, field: value(n)})


def all_stops(rig, n):
    return rig.post(TEXT, {"prompt": ["a"] * (n // (3 * 64 * 1024) + 1), "stop": ["a" * 1024] * 64})


def namespace(rig, n):
    return rig.post("/v1/responses", {"input": "a", "tools": [{"type": "namespace", "name": "a" * n}]})


def tracing(name):
    return lambda rig, n: rig.server().get(f"/trace?{name}={n}", 400)["error"]["message"]


def obeying(schema):
    return asking(
        "response_format",
        lambda n: {"type": "json_schema", "json_schema": {"name": "a", "schema": schema(n)}},
    )


def chain(n, link=lambda ref: ref):
    steps = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(n)}
    return {"allOf": [{"$ref": "#/$defs/0"}], "$defs": steps | {str(n): {"type": "null"}}}


def doubling(n):
    """Each link demands the next one twice."""
    return chain(n.bit_length(), lambda ref: {"allOf": [ref, ref]})


def with_files(rig, files, *flags):
    parts = [{"type": "file", "file": {"file_data": file}} for file in files]
    return rig.post(CHAT, chat(parts), *flags)


def attached(file):
    return lambda rig, n: with_files(rig, [data_url(file(n), "application/octet-stream")])


def scans(n):
    file = saved(Image.new("L", (8, 8)), "JPEG", progressive=True)
    return file[:-2] + file[file.rindex(b"\xff\xda") : -2] * (n - file.count(b"\xff\xda")) + file[-2:]


def endless_text(rig, _):
    tools = rig.folder({"pdftotext": "#!/bin/sh\nexec yes\n"})
    (tools / "pdftotext").chmod(0o700)
    env = {"PATH": f"{tools}:{os.environ['PATH']}"}
    return rig.run("run", TINY_K31, "a", *SMALL, "--file", rig.file(make_pdf([Page()])), env=env)


def wide_scan(rig, n):
    pdf = rig.file(make_pdf([Page(scan=rgb_scan(n // 3 + 1, 1, b""))]))
    return rig.run("run", TINY_K31, "a", *SMALL, "--file", pdf)


def fetching(rig, n_urls, script, *flags):
    with MockWorker() as host:
        host.script = script
        return with_files(rig, [f"{host.url}/a"] * n_urls, "--fetch-hosts", f"127.0.0.1:{host.port}", *flags)


def redirects(rig, n):
    seen = []

    def redirect(h):
        seen.append(h.path)
        h.reply(302, "", {"Location": "/a"})

    words = fetching(rig, 1, redirect)
    assert len(seen) == n
    return words


def rendering(source, body=HELLO):
    def probe(rig, n):
        model = rig.model({"chat_template.jinja": source(n), "tokenizer_config.json": {}})
        return rig.run("tokenize", model, "--request", rig.file(body))

    return probe


def recursing(n):
    return f"{{% macro f(n) %}}{{{{ f(n - 1) if n }}}}{{% endmacro %}}{{{{ f({n}) }}}}"


def hoarding(n):
    start = "{% set kept = namespace(all=[]) %}{% set mebibyte = 'a' * 1024 * 1024 %}"
    keep = "{% set kept.all = kept.all + ['b' + mebibyte] %}"
    return f"{start}{{% for i in range({(n >> 20) + 1}) %}}{keep}{{% endfor %}}"


def looping(n):
    return f"{{% for i in range({n // 1000}) %}}{{% for j in range(1000) %}}{{% endfor %}}{{% endfor %}}"


def comparing(rig, n):
    """The messages earn twice the limit. A comparison is charged in full, but ends at its first byte."""
    steps_each = 1 << 18
    source = (
        f"{{% for i in range({n // steps_each + 1}) %}}{{{{ messages[0].content < messages[1].content }}}}"
    )
    messages = [{"role": "user", "content": letter * 32 * steps_each} for letter in "ab"]
    return rendering(lambda _: source + "{% endfor %}", {"messages": messages})(rig, n)


def picture_tokens(rig, n):
    """A picture has a token for each square of 28 pixels, and only its header is read."""
    settings = json.loads((TINY_K31 / "preprocessor_config.json").read_text())
    settings["media_proc_cfg"] |= {"in_patch_limit": 1 << 18}
    part = {"type": "image_url", "image_url": {"url": data_url(png_claiming(7168, 7168), "image/png")}}
    body = chat([part] * (n // (7168 // 28) ** 2 + 1))
    return rig.run("tokenize", rig.model({"preprocessor_config.json": settings}), "--request", rig.file(body))


def sparse(rig, n):
    os.truncate(file := rig.file(""), n)
    return rig.run("tokenize", TINY_K31, "--file", file)


def all_biases(rig, n):
    model = rig.folder({})
    k31({"vocab_size": 1024}).write(model)
    body = {"prompt": [[1]] * (n // 1024 + 1), "logit_bias": dict.fromkeys(range(1024), 1)}
    with Server(rig.cairn, model, *SMALL, wrapper=CAPS) as server:
        return server.post(TEXT, body, 400)["error"]["message"]


def endless_reply(rig, _):
    def script(h):
        h.begin_stream()
        with contextlib.suppress(OSError):
            while True:
                h.chunk(b" " * (1 << 20))

    with MockWorker() as worker:
        worker.script = script
        return rig.run("verify", worker.url, "--record", rig.folder({}) / "record")


def loading(rig, files):
    return rig.run("serve", rig.model(files), "--port", 0, *SMALL)


def dimensions(rig, n):
    header = json.dumps({"a": {"dtype": "U8", "shape": [1] * n, "data_offsets": [0, 1]}}).encode()
    return loading(rig, {SHARD: struct.pack("<Q", len(header)) + header + b"a"})


def tokenizing(fields):
    def probe(rig, n):
        tokenizer = {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
        tokenizer |= {"pre_tokenizer": {"type": "ByteLevel"}} | fields(n)
        return rig.run("tokenize", rig.folder({"tokenizer.json": tokenizer}), "--text", "a")

    return probe


def splitters(n):
    split = {"type": "Split", "pattern": {"String": "a"}, "behavior": "Isolated"}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split] * n}}


def config_size(path):
    def probe(rig, n):
        config = holder = json.loads((TINY_K31 / "config.json").read_text())
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = n
        return loading(rig, {"config.json": config})

    return probe


def hardware(rig, n):
    cpu = json.loads(rig.cairn("plan", "--hardware", "ascend-a3").stdout) | {"kind": "cpu", "cores": n}
    cpu.pop("chip")
    return rig.run("plan", "--hardware", rig.file(cpu))


def probing(probes):
    def probe(rig, n):
        file = rig.file({"probes": [{"name": "a", "prompt": "a"} | fields for fields in probes(n)]})
        return rig.run("verify", rig.server().url, "--record", file.with_name("record"), "--probes", file)

    return probe


def listing(page, has_next=False):
    def probe(rig, n):
        def intercept(h):
            if is_list := "/tree/" in h.path:
                link = {"Link": f'<{hub.url}/?cursor=1>; rel="next"'} if has_next else {}
                h.reply(200, body, link | {"Retry-After": "0"})
            return is_list

        body = page(n)
        with MockHub({"config.json": b"{}"}) as hub:
            hub.intercept = intercept
            env = {name: None for name in os.environ if name.startswith(("HF_", "HUGGING"))}
            env |= {"HF_ENDPOINT": hub.url, "HF_HOME": rig.folder({}), "no_proxy": "*"}
            return rig.run("pull", NAME, env=env)

    return probe


def serving(flag):
    return lambda rig, n: rig.run("serve", TINY_K31, "--port", 0, flag, n)


def prefills(rig, n):
    urls = ",".join(f"{URL}/{i}" for i in range(n))
    return rig.run("serve", TINY_K31, "--port", 0, "--role", "decode", "--prefill", urls)


def configured(config):
    return lambda rig, n: rig.run("gateway", "--port", 0, "--config", rig.file(config(n)))


def launcher(field, value):
    return configured(lambda n: {"launcher": {"start": ["true"], field: value(n)}})


def admin_body(rig, n):
    return rig.gateway().admin("POST", "reload", padded({}, n), 400)["error"]["message"]


def workers_headers(rig, n):
    with MockWorker() as worker:
        gateway = rig.gateway("--worker", worker.url)
        for size, status in [(n - 1024, 200), (n, 502)]:
            worker.script = lambda h, size=size: h.reply(
                200, {}, {"X-A": "a" * (size // 2), "X-B": "b" * (size // 2)}
            )
            reply = gateway.post(CHAT, HELLO, status)
    return reply["error"]["message"]


TEXT_SIZES = "vocab_size num_hidden_layers hidden_size intermediate_size num_attention_heads v_head_dim"
TEXT_SIZES += " kv_lora_rank num_experts max_position_embeddings"
CONFIG_PATHS = [
    *(("text_config", key) for key in TEXT_SIZES.split()),
    ("text_config", "dsa_config", "index_topk"),
    ("text_config", "linear_attn_config", "short_conv_kernel_size"),
    *(("vision_config", key) for key in ["vt_hidden_size", "patch_size", "init_pos_emb_height"]),
]
FLAGS = ["--max-sequences", "--max-queue", "--chunk", "--draft", "--threads", "--tp", "--pp"]

PROBES = {
    "Headers of a request": (headers, "headers are too large"),
    "A body": (lambda rig, flag: from_both(rig, head(TEXT, 1 << 40), 413), "{}"),
    "Memory for one request, or for all": (
        lambda rig, flag: rig.post(TEXT, '{"a": [' + "{}," * (MEMORY_BYTES >> 10) + "{}]}", status=413),
        "{}",
    ),
    "Silence within a request": (lambda rig, flag: from_both(rig, head(TEXT, 9), 408, flag, 0.2), "slowly"),
    "Requests that wait": (queue, "waiting"),
    "A prompt": (lambda rig, flag: rig.post(TEXT, {"prompt": [1] * 4097}, flag, 4096), "4096"),
    "Nesting of a body": (nesting, "nested too deeply"),
    "Choices, `n`": (asking("n", int), "to {}"),
    "Choices of all prompts": (lambda rig, n: rig.post(TEXT, {"prompt": ["a"] * n}), "{} choices"),
    "Biases of all prompts": (all_biases, "too long for so many prompts"),
    "Stop strings of all prompts": (all_stops, "too long for so many prompts"),
    "Stop strings": (asking("stop", lambda n: ["a"] * n), "{} strings"),
    "A stop string": (asking("stop", lambda n: "a" * n), "{} bytes"),
    "`stop_token_ids`": (asking("stop_token_ids", lambda n: [1] * n), "{} token ids"),
    "`top_logprobs`": (asking("top_logprobs", int), "to {}"),
    "`cache_salt`": (asking("cache_salt", lambda n: "a" * n), "{} bytes"),
    "A tool's name": (asking("tools", lambda n: [declare("a" * n)]), "1 to {} ASCII"),
    "A namespace's name": (namespace, "{} characters"),
    "Steps of a trace": (tracing("steps"), "to {}"),
    "Wait for a trace": (tracing("seconds"), "to {}"),
    "Tokens that `/tokenize` lists": (picture_tokens, "too many to list"),
    "Alternatives for one value": (obeying(lambda n: {"anyOf": [{}] * n}), "{} alternatives"),
    "Constants for one value": (obeying(lambda n: {"enum": list(range(n))}), "{} values"),
    "A chain of references": (obeying(chain), "{} references"),
    "Patterns for an object's keys": (
        obeying(lambda n: {"patternProperties": {f"^{i}$": {} for i in range(n)}}),
        "{} patterns",
    ),
    "A pattern": (obeying(lambda n: {"pattern": "a" * n}), "{} bytes"),
    "`minProperties`": (obeying(lambda n: {"minProperties": n}), "above {}"),
    "Passes over a grammar": (
        obeying(lambda n: chain(n, lambda ref: {"properties": {"a": ref}, "required": ["a"]})),
        "nests too deeply",
    ),
    "Work for one pattern": (obeying(lambda n: {"pattern": f"a[ab]{{{n.bit_length()}}}$"}), "too intricate"),
    "Work for a request's schemas": (obeying(doubling), "too large to enforce"),
    "Pixels of a picture": (
        attached(lambda n: png_claiming(n // 10_000 + 1, 10_000)),
        "{millions} megapixels",
    ),
    "Pixels of a side": (attached(lambda n: png_claiming(n, 1)), "{} pixels a side"),
    "Scans of a JPEG": (attached(scans), "{} scans"),
    "Memory to decode a picture": (attached(lambda _: png_claiming(10_000, 10_000)), "{}"),
    "PDFs in a request": (
        lambda rig, n: with_files(rig, [data_url(make_pdf([Page("a")]), "application/pdf")] * n),
        "{} PDFs",
    ),
    "Pages of a PDF": (attached(lambda n: make_pdf([Page()] * n)), "the limit is {}"),
    "Text of a PDF": (endless_text, "{mib} MiB of text"),
    "Memory of a poppler child": (wide_scan, "more than {mib} MiB"),
    "URLs in a request": (lambda rig, n: fetching(rig, n, lambda h: h.reply(200, "a")), "{} URLs"),
    "Redirects of a URL": (redirects, "too many redirects"),
    "Bytes that a request fetches": (
        lambda rig, flag: fetching(rig, 2, lambda h: h.reply(200, "a" * 600), flag, "1K"),
        "{}",
    ),
    "Time that a request fetches for": (
        lambda rig, flag: fetching(rig, 1, lambda h: h.has_left(300), flag, 0.1),
        "{}",
    ),
    "A template's source": (rendering(lambda n: "a" * n), "longer than {mib} MiB"),
    "Nested brackets and blocks": (rendering(lambda n: "{{" + "(" * n + "1" + ")" * n + "}}"), "{} deep"),
    "Operations in one chain": (rendering(lambda n: "{{ 1" + " + 1" * n + " }}"), "{} operations"),
    "Depth while rendering": (rendering(recursing), "nested too deeply"),
    "Numbers in a `range`": (rendering(lambda n: f"{{{{ range({n}) }}}}"), "{} numbers"),
    "One string, or the output": (
        rendering(lambda n: f"{{{{ 'a' * 1024 * {n // 1024 + 1} }}}}"),
        "longer than {mib} MiB",
    ),
    "Memory for a rendering": (rendering(hoarding, chat("a" * 1_000_000)), "{mib} MiB of memory"),
    "Steps of a rendering": (rendering(looping), "steps"),
    "Steps with any variables": (comparing, "{} steps"),
    "A file that is read whole": (sparse, "larger than {gib} GiB"),
    "Nesting of a config": (lambda rig, n: loading(rig, {"config.json": "[" * n + "]" * n}), "depth"),
    "A shard's header": (lambda rig, n: loading(rig, {SHARD: struct.pack("<Q", n)}), "{millions} MB"),
    "Dimensions of a tensor": (dimensions, "{} sizes"),
    "A token's id": (tokenizing(lambda n: {"added_tokens": [{"id": n, "content": "b"}]}), "to {}"),
    "Pre-tokenizers": (tokenizing(splitters), "{} pre-tokenizers"),
    **{f"`{path[-1]}`": (config_size(path), "to {}") for path in CONFIG_PATHS},
    "Cores in a hardware file": (hardware, "to {}"),
    "Probes in a file": (probing(lambda n: [{}] * n), "{} probes"),
    "A probe's name": (probing(lambda n: [{"name": "a" * n}]), "{} bytes"),
    "A probe's reply": (probing(lambda n: [{"max_tokens": n}]), "to {}"),
    "A reply to `cairn verify`": (endless_reply, "larger than {mib} MiB"),
    "An answer of the hub": (listing(b"[]".ljust), "too long"),
    "Files that the hub lists": (
        listing(lambda n: b"[%s]" % b",".join(b'{"path":"%d"}' % i for i in range(n))),
        "too many files",
    ),
    "Pages of the hub's list": (listing(lambda _: b"[]", has_next=True), "endless list"),
    **{f"`{flag}`": (serving(flag), "to {}") for flag in FLAGS},
    "Servers in `--prefill`": (prefills, "{} servers"),
    "Workers": (configured(lambda n: {"workers": [URL] * n}), "at most {}"),
    "A worker's URL": (configured(lambda n: {"workers": [f"{URL}/".ljust(n, "a")]}), "{} characters"),
    "A version's name": (configured(lambda n: {"workers": [{"url": URL, "version": "a" * n}]}), "{} letters"),
    "A body for the admin API": (admin_body, "{} bytes"),
    "Headers of a worker's reply": (workers_headers, "worker"),
    "Steps of a rollout": (configured(lambda n: {"rollout": {"steps": list(range(1, n + 1))}}), "{} rising"),
    "A launcher's `hosts`": (launcher("hosts", lambda n: ["localhost"] * n), "at most {}"),
    "A launcher's `slots`": (launcher("slots", int), "to {}"),
    "A launcher's `overrides`": (launcher("overrides", lambda n: [{}] * n), "{} items"),
}

# Figures that no refusal spells out. A row without a probe refuses nothing, or lies beyond the caps.
CONSTANTS = {
    "Connections": ("net/http/server.c", "MAX_CONNECTIONS"),
    "Unsent bytes of a stream": ("server/relay.c", "MAX_BACKLOG_BYTES"),
    "Biases of all prompts": ("protocol/openai/text.c", "MAX_ALL_BIASES"),
    "Stop strings of all prompts": ("protocol/openai/text.c", "MAX_ALL_STOP_BYTES"),
    "One text for the tokenizer": ("text/tokenizer.c", "MAX_TEXT_BYTES"),
    "Tokens that `/tokenize` lists": ("request/request_prompt.c", "MAX_TOKENS"),
    "Passes over a grammar": ("text/grammar/grammar.c", "MAX_PASSES"),
    "Work for one pattern": ("text/grammar/scalars.c", "MAX_PATTERN_WORK"),
    "Work for a request's schemas": ("text/grammar/schema.c", "MAX_WORK"),
    "Time of a poppler child": ("image/pdf_tools.c", "TIMEOUT_S"),
    "Depth while rendering": ("text/template/vm.h", "VM_MAX_DEPTH"),
    "Steps of a rendering": ("text/template/template.c", "BASE_STEPS"),
    "An answer of the hub": ("checkpoint/hub/remote.c", "MAX_ANSWER_BYTES"),
    "Pages of the hub's list": ("checkpoint/hub/remote.c", "MAX_PAGES"),
    "Stored responses": ("protocol/responses/store.c", "MAX_RECORDS"),
    "Bytes of stored responses": ("protocol/responses/store.h", "STORE_BYTES"),
    "Conversations that a gateway remembers": ("gateway/gateway.c", "N_MEMOS"),
    "Messages by which it knows a conversation": ("gateway/gist.h", "MAX_MARKS"),
    "Decisions in its status": ("gateway/decisions.h", "MAX_DECISIONS"),
    "A worker's answer to a health check": ("gateway/checks.c", "MAX_BODY_BYTES"),
    "Unlisted prefill servers in use": ("server/handover/peers.c", "MAX_GUESTS"),
    "Events of a trace": ("server/tracing.c", "MOST_EVENTS"),
    "A client's `x-request-id`": ("net/http/connection.h", "MAX_ID_LENGTH"),
    "An attached file's name": ("request/media/attachments.c", "MAX_NAME_BYTES"),
}


@pytest.fixture(scope="module")
def rig(cairn, tmp_path_factory):
    with Capped(cairn, tmp_path_factory) as capped:
        yield capped


def test_the_page_and_the_checks_have_the_same_rows():
    assert sorted(name for name, _ in PAGE) == sorted(PROBES | CONSTANTS)


def test_the_page_has_the_sources_figures():
    assert {name: dict(PAGE)[name] for name in CONSTANTS} == {
        name: constant(*place) for name, place in CONSTANTS.items()
    }


@pytest.mark.parametrize("name", PROBES)
def test_one_too_many_is_refused(rig, name):
    (probe, cause), most = PROBES[name], dict(PAGE)[name]
    if isinstance(most, str):
        assert cause.format(most) in probe(rig, most)
    else:
        cause = cause.format(most, millions=most // 10**6, mib=most >> 20, gib=most >> 30)
        words = probe(rig, most + 1)
        assert re.search(rf"(?<!\d){re.escape(cause)}(?!\d)", words), words
