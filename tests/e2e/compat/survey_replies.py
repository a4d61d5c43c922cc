"""What the server and the gateway send: replies, events, errors, headers and metrics."""

import contextlib
import json
import re

from compat.examples import BRIEF, ENDLESS, FUNCTION, SCHEMA, typed, user
from compat.facts import ENUMS
from support.gateway import ADMIN_TOKEN, FIGURES, Gateway, MockWorker, chat, write_config
from support.rollouts import ENDLESS_STEP, start, wait_for_rollout
from support.server import Server, wait_for
from support.streaming import memory_for
from support.tiny_models import k31
from support.traffic import ANTHROPIC, CHAT, MESSAGES, TEXT

RESPONSES = "/v1/responses"
KEY = "the-key"
HEADERS = re.compile(r"x-.*|request-id|retry-after|www-authenticate|allow")
ENUM_LABELS = {"state", "outcome", "kind", "pool", "signal", "fault", "measure", "cause"}

# Biases and grammars decide each reply's form, so the rounding of this machine does not.
WHOLE = {"seed": 1, "max_tokens": 400, "max_output_tokens": 400} | BRIEF
CUT = {"seed": 1, "max_tokens": 4, "max_output_tokens": 16} | ENDLESS
TEXT_ONLY = {"logit_bias": {"97": 100}, "max_tokens": 4, "max_output_tokens": 16}


def generations():
    hello = {"messages": [user()]}
    one_call = {"tool_choice": "required", "parallel_tool_calls": False}
    numbers = {"return_token_ids": True}
    yield CHAT, hello | CUT | numbers | {"logprobs": True, "top_logprobs": 1}
    yield CHAT, hello | TEXT_ONLY | {"reasoning_effort": "none", "stop": "aaa"}
    yield CHAT, hello | WHOLE | one_call | {"tools": [typed("function", function=FUNCTION)]}
    yield TEXT, {"prompt": "Hi", "echo": True, "logprobs": 1} | CUT | numbers
    yield TEXT, {"prompt": "Hi", "stop": "aaa"} | TEXT_ONLY
    ask = {"input": "Hello", "instructions": "i", "include": ["reasoning.encrypted_content"]}
    yield RESPONSES, ask | CUT
    yield RESPONSES, ask | WHOLE | {"text": {"format": typed("json_schema", name="n", schema=SCHEMA)}}
    function = {"tools": [typed("function", **FUNCTION)], "reasoning": {"summary": "auto"}}
    yield RESPONSES, ask | WHOLE | one_call | function
    yield RESPONSES, ask | WHOLE | one_call | {"tools": [typed("custom", name="c")]}
    yield MESSAGES, hello | CUT
    yield MESSAGES, hello | TEXT_ONLY | {"thinking": typed("disabled"), "stop_sequences": ["aaa"]}
    yield MESSAGES, hello | WHOLE | {"output_format": typed("json_schema", schema=SCHEMA)}
    tool = {"name": "f", "input_schema": SCHEMA, "strict": True}
    yield MESSAGES, hello | WHOLE | {"tools": [tool], "tool_choice": typed("tool", name="f")}


def asking(path, text):
    return {"input": text} if path == RESPONSES else chat(text, max_tokens=1)


def note(facts, server, method, path, body=None, status=200, headers=None, subject=None):
    reply = server.request(method, path, body, status, headers)
    subject = f"{subject or f'{method} {path}'} {status}"
    facts.add_shape(subject, reply.value, enums=ENUMS | {"status"})
    facts.add(f"{subject} headers", *filter(HEADERS.fullmatch, map(str.lower, reply.headers)))
    facts.add(f"{subject} content-type", reply.headers.get_content_type())
    return reply.value


def note_stream(facts, server, path, body):
    for name, data in server.stream(path, body | {"stream": True}):
        if data == "[DONE]":
            facts.add(f"POST {path} stream ends with", data)
        else:
            facts.add_shape(f"POST {path} event", json.loads(data), enums=ENUMS | {"status"})
            facts.add(f"POST {path} event names", *filter(None, [name]))


def replies(site):
    facts = site.pair("replies")[0]
    flags = (
        "--threads",
        1,
        "--api-key",
        KEY,
        "--max-context",
        2048,
        "--keep-alive",
        3600,
        "--max-body",
        "1M",
    )
    with Server(site.cairn, site.model, *flags) as server:
        for path, body in generations():
            note(facts, server, "POST", path, body)
            note_stream(facts, server, path, body | {"stream_options": {"include_usage": True}})

        stored = server.post(RESPONSES, {"input": "Hi"} | CUT)["id"]
        for method, status in (("GET", 200), ("DELETE", 200), ("GET", 404)):
            note(
                facts,
                server,
                method,
                f"{RESPONSES}/{stored}",
                status=status,
                subject=f"{method} {RESPONSES}/ID",
            )
        for headers, client in ((None, ""), (ANTHROPIC, " for Anthropic")):
            name = note(
                facts, server, "GET", "/v1/models", headers=headers, subject=f"GET /v1/models{client}"
            )["data"][0]["id"]
            for model, status in ((name, 200), ("other", 404)):
                note(
                    facts,
                    server,
                    "GET",
                    f"/v1/models/{model}",
                    None,
                    status,
                    headers,
                    f"GET /v1/models/ID{client}",
                )
        for path, body in [
            (f"{RESPONSES}/input_tokens", {"input": "Hi"}),
            (f"{MESSAGES}/count_tokens", {"messages": [user()]}),
            ("/tokenize", {"prompt": "Hi", "return_token_strs": True}),
            ("/tokenize", {"content": "Hi", "with_pieces": True}),
            ("/detokenize", {"tokens": [97]}),
        ]:
            note(facts, server, "POST", path, body)
        for path in ("/health", "/ready"):
            note(facts, server, "GET", path)
        note(facts, server, "GET", "/ready", headers={FIGURES: "1"}, subject="GET /ready for a gateway")
        figures = server.request("POST", CHAT, chat("Hi", **CUT), headers={FIGURES: "1"}).headers[FIGURES]
        facts.add(f"header {FIGURES}", *(word.partition("=")[0] for word in figures.split()))

        for path in (CHAT, RESPONSES, MESSAGES):
            for body in ({}, asking(path, "a" * 3000), asking(path, "Hi") | {"temperature": -1}):
                note(facts, server, "POST", path, body, 400)
            note(facts, server, "POST", path, {}, 401, {"Authorization": None})
            note(facts, server, "GET" if path != RESPONSES else "PUT", path, status=405)
        note(facts, server, "POST", CHAT, {"messages": [user()], "guided_json": SCHEMA}, 400)
        note_stream(facts, server, RESPONSES, asking(RESPONSES, "a" * 3000))


def note_metrics(facts, program, server, pattern=""):
    text = "\n".join(line for line in server.get("/metrics").splitlines() if re.search(pattern, line))
    kinds = dict(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.M))
    for name, kind in kinds.items():
        facts.add(f"{program} {name}", kind)
    for name, labels in re.findall(r"^(\w+)\{(.*)\} ", text, re.M):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            facts.add(f"{program} {name}{{{label}}}", *([value] if label in ENUM_LABELS else []))


def fleet(site):
    """A prefill and a decode server behind a gateway; and a gateway that scales and rolls out."""
    metrics, status = site.pair("metrics")[0], site.pair("admin-replies")[0]
    admin = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    with contextlib.ExitStack() as stack:

        def serve(*flags):
            return stack.enter_context(Server(site.cairn, site.model, "--threads", 1, *flags))

        prefill = serve("--role", "prefill", "--cache-dir", site.folder / "cache")
        decode = serve("--role", "decode", "--prefill", prefill.url, "--draft", 4, "--draft-always")
        g = stack.enter_context(Gateway(site.cairn, workers=[prefill, decode]))
        body = chat("Hello. " * 10, **TEXT_ONLY)
        reply = g.request("POST", CHAT, body)
        status.add(f"POST {CHAT} 200 headers", *filter(HEADERS.fullmatch, map(str.lower, reply.headers)))
        for server in (prefill, decode):
            note_metrics(metrics, "server", server)
        note_metrics(metrics, "gateway", g)
        note(status, g, "GET", "/admin/status", headers=admin)

    with MockWorker(report={"version": "v1"}) as old, MockWorker(report={"version": "v2"}) as new:
        launcher = {"start": ["sleep", "600"], "url": old.url, "stop_on_exit": True}
        config = write_config(
            site.folder / "gateway.json", {"launcher": launcher, "scaling": {"max": 1, "version": "v1"}}
        )
        with Gateway(site.cairn, "--config", config) as g:
            note(status, g, "GET", "/admin/status", status=401)
            g.wait_for_state(old, "ready")
            wait_for(lambda: g.report()["scaling"]["pools"][0]["start_seconds"])
            for path in ("/health", "/ready"):
                note(status, g, "GET", path)
            start(g, "v2", new, **ENDLESS_STEP)
            wait_for_rollout(g, "judging")
            note_metrics(metrics, "gateway", g)
            for path in ("status", "workers", "rollout"):
                note(status, g, "GET", f"/admin/{path}", headers=admin)
            note(status, g, "POST", "/admin/rollout/start", {"version": "v3"}, 409, admin)
            note(status, g, "POST", "/admin/rollout/abort", {}, headers=admin)
            wait_for_rollout(g, "rolled_back")
            g.wait_for_state(new, None)
            for path in ("workers", "workers/drain", "workers/resume", "workers/remove", "reload"):
                note(status, g, "POST", f"/admin/{path}", {"url": new.url}, headers=admin)


def streaming(site):
    """What only a model that runs from the disk shows."""
    facts, model = site.pair("streaming")[0], site.folder
    k31({"num_experts": 32, "moe_intermediate_size": 512, "routed_expert_hidden_size": 512}).write(model)
    bench = ["bench", model, "--threads", 1, "--prompt", 8, "--generate", 2]
    printed = site.cairn.json(*bench, "--memory", memory_for(site.cairn, bench, 0.5))
    facts.add_shape("bench", {"streaming": printed["streaming"]})
    flags = ("--threads", 1, "--max-sequences", 1, "--request-memory", "16M")
    memory = memory_for(site.cairn, ["serve", model, "--port", 0, *flags], 0.5)
    with Server(site.cairn, model, *flags, "--memory", memory) as server:
        note_metrics(facts, "server", server, "cairn_(streamed|expert)_")
