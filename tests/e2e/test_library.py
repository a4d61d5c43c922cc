"""libcairn from C, through tests/tools/call_library.c."""

import json
import re
import subprocess

import pytest

from accuracy import TINY_K31_CASES, ids_flag
from support.attachments import data_url, noise_png
from support.program import ROOT, Program
from support.text import Tokenize, declare, says

MANUAL = (ROOT / "docs" / "library.md").read_text()
CHAT = {"messages": [{"role": "user", "content": "héllo"}], "reasoning_effort": "none", "max_tokens": 24}
CHAT_FLAGS = ("héllo", "--reasoning-effort", "none", "--max-tokens", 24)


@pytest.fixture(scope="module")
def tool(build_dir):
    return Program(build_dir / "tests" / "call_library")


@pytest.fixture
def calls(tool, tiny_k31):
    """Makes the calls at once, and returns for each its result or error, and the content it streamed."""

    def make(*verbs_and_requests, options="NULL"):
        words = [word if isinstance(word, str) else json.dumps(word) for word in verbs_and_requests]
        done = tool(tiny_k31, options, *words)
        assert done.stderr == ""
        lines = [line.split("\t") for line in done.stdout.split("\n")[:-1]]
        return [(json.loads(r) if r[0] == "{" else r, bytes.fromhex(text).decode()) for r, text in lines]

    return make


def test_generate_streams_what_run_prints(calls, cairn, tiny_k31):
    [(reply, streamed)] = calls("generate", CHAT | {"seed": 5})
    assert reply == cairn.json("run", tiny_k31, *CHAT_FLAGS, "--seed", 5)
    assert streamed == reply["text"] != ""


def test_generate_reads_images(calls, cairn, tiny_k31, tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(noise_png(60, 30, seed=1))
    parts = [
        {"type": "image_url", "image_url": data_url(path.read_bytes())},
        {"type": "text", "text": "héllo"},
    ]
    [(reply, _)] = calls("generate", CHAT | {"messages": [says("user", parts)], "seed": 5})
    assert reply == cairn.json("run", tiny_k31, *CHAT_FLAGS, "--seed", 5, "--image", path)


def test_score_gives_what_the_command_prints(calls, cairn, tiny_k31):
    ids = TINY_K31_CASES["short"]["ids"]
    [(score, _)] = calls("score", {"prompt": ids, "greedy": 3}, options='{"precision": "exact"}')
    assert score == cairn.json("score", tiny_k31, *ids_flag(ids), "--greedy", 3, "--precision", "exact")


def test_threads_get_what_each_would_alone(calls):
    each = [("generate", {"prompt": "abc" * n, "seed": n, "max_tokens": 12}) for n in range(1, 5)]
    each += [("score", {"prompt": "some text"}), ("interrupt", CHAT | {"seed": 1}), ("generate", "{")]
    alone = [calls(*call)[0] for call in each]
    assert calls(*(word for call in each * 3 for word in call)) == alone * 3


def test_stops_and_biases(calls):
    body = {"prompt": "a", "max_tokens": 6, "temperature": 0, "ignore_eos": True}
    [(free, _)] = calls("generate", body)
    first = free["ids"][0]
    only_x = body | {"logit_bias": {ord("x"): 100}}
    bodies = [
        only_x,
        only_x | {"stop": "xxx"},
        body | {"stop_token_ids": [first]},
        body | {"logit_bias": {first: -100}},
    ]
    biased, stopped, ended, banned = (r for r, _ in calls(*(w for b in bodies for w in ("generate", b))))
    assert (biased["text"], biased["finish_reason"]) == ("xxxxxx", "length")
    assert (stopped["text"], stopped["ids"], stopped["finish_reason"]) == ("", [ord("x")] * 3, "stop")
    assert (ended["text"], ended["ids"], ended["finish_reason"]) == ("", [first], "stop")
    assert first not in banned["ids"]


def test_a_generated_call_sent_back_renders_to_the_same_ids(calls, cairn, tiny_k31):
    values = {"s": {"const": 'é"\n'}, "n": {"type": "integer", "minimum": 0, "maximum": 99}}
    schema = {"type": "object", "properties": values, "required": ["s", "n"], "additionalProperties": False}
    body = CHAT | {"tools": [declare("f", parameters=schema)], "tool_choice": declare("f"), "seed": 1}
    body["logit_bias"] = {ord("1"): 50, ord('"'): 100}  # so that the noise numbers its first call 1
    [(reply, _), (cut, _)] = calls("generate", body | {"max_tokens": 400}, "generate", body)
    assert (cut["finish_reason"], cut.get("tool_calls")) == ("length", None)
    assert reply["finish_reason"] == "tool_calls"
    [call] = reply["tool_calls"]
    assert json.loads(call["function"]["arguments"])["s"] == 'é"\n'

    back = [says("assistant", reply["text"], tool_calls=[call]), says("tool", "", tool_call_id=call["id"])]
    tokenize = Tokenize(cairn, tiny_k31)
    seen = tokenize.request(body) + reply["ids"]
    assert tokenize.request(body | {"messages": body["messages"] + back})[: len(seen)] == seen


def test_rules_outlast_ignore_eos_but_cannot_follow_a_partial_message(calls):
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}
    body = CHAT | {"response_format": wanted, "ignore_eos": True, "max_tokens": 80, "seed": 1}
    begun = body | {"messages": [says("assistant", "{", partial=True)]}
    [(reply, _), (error, _)] = calls("generate", body, "generate", begun)
    assert (json.loads(reply["text"]), len(reply["ids"])) == (7, 80)
    assert error.startswith("unsupported: response_format")


def test_smollm2_calls_a_tool_unasked_and_uses_its_result(tool, smollm2):
    def generate(*messages):
        body = {"messages": messages, "tools": [weather], "temperature": 0, "max_tokens": 60}
        return json.loads(tool(smollm2, "NULL", "generate", json.dumps(body)).stdout.split("\t")[0])

    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    weather = declare("get_weather", description="Get the current weather in a city", parameters=city)
    question = says("user", "What is the weather in Paris?")
    [call] = generate(question)["tool_calls"]
    assert json.loads(call["function"]["arguments"])["city"] == "Paris"
    result = says("tool", "sunny, 23 degrees", tool_call_id=call["id"])
    answer = generate(question, says("assistant", None, tool_calls=[call]), result)
    assert (answer["finish_reason"], "23" in answer["text"]) == ("stop", True)


def test_a_callback_ends_the_reply(calls):
    body = CHAT | {"seed": 5, "max_tokens": 100000, "ignore_eos": True}
    [(reply, streamed)] = calls("interrupt", body)
    assert reply["finish_reason"] == "cancelled"
    assert streamed == reply["text"] != ""


def test_bad_requests_leave_the_model_usable(calls):
    bad = [
        ("NULL", "usage: the argument `request` is NULL"),
        ({}, "invalid: a request needs either messages or a prompt"),
        ({"prompt": 3}, "invalid: prompt must be"),
        ({"prompt": [1, 512]}, "invalid: prompt[1]"),
        ({"prompt": "a", "top_p": 2}, "invalid: top_p"),
        ({"prompt": "a" * 65}, "no_room: the prompt has 65 tokens"),
        ({"prompt": "a", "logprobs": True}, "unsupported: logprobs"),
        ({"prompt": "a", "response_format": {"type": "json_object"}}, "unsupported: response_format"),
        ({"prompt": "a", "n": 2}, "unsupported: n must be 1"),
    ]
    good = {"prompt": "a", "max_tokens": 2, "ignore_eos": True, "stop": [], "n": 1, "logprobs": False}
    words = (word for request, _ in bad for word in ("generate", request))
    *errors, (reply, _) = calls(*words, "generate", good, options='{"max_context": 64}')
    for (error, _), (_, start) in zip(errors, bad, strict=True):
        assert error.startswith(start)
    assert len(reply["ids"]) == 2


@pytest.mark.parametrize(
    ("model", "options", "start"),
    [
        ("NULL", "NULL", "usage: the argument `model` is NULL"),
        ("./nowhere", "NULL", "not_found: "),
        (None, '{"thread": 1}', 'usage: there is no option "thread"; the nearest is threads'),
        (None, '{"quantize": "q5"}', "usage: quantize"),
        (None, '{"memory": "1M"}', "no_room: "),
    ],
)
def test_open_fails(tool, tiny_k31, model, options, start):
    assert tool(model or tiny_k31, options, status=1).stdout.startswith(start)


def test_the_shared_library_exports_only_the_header(build_dir):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", build_dir / "libcairn.so"], text=True)
    declared = re.findall(r"^CAIRN_API .*?(cairn_\w+)\(", (ROOT / "include" / "cairn.h").read_text(), re.M)
    symbols = [line.split()[2] for line in listing.splitlines() if " A " not in line]  # A marks a version
    assert sorted(name.partition("@@CAIRN_")[0] for name in symbols) == sorted(declared)
    assert all("@@CAIRN_" in name for name in symbols)


@pytest.mark.parametrize("which", [0, 1], ids=["shared", "static"])
def test_the_manuals_example_links_and_runs(cairn, build_dir, tiny_k31, tmp_path, which):
    if re.search(r"^CAIRN_SANITIZE:STRING=.", (build_dir / "CMakeCache.txt").read_text(), re.M):
        pytest.skip("the manual's commands do not link a sanitizer")
    for name in ("examples", "include"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "build").symlink_to(build_dir)
    subprocess.run(
        re.findall(r"^cc .* -Iinclude .*", MANUAL, re.M)[which], shell=True, cwd=tmp_path, check=True
    )
    flags = ("--reasoning-effort", "none", "--max-tokens", 32, "--temperature", 0, "--quantize", "q8")
    expected = cairn.json("run", tiny_k31, "What is the capital of France?", *flags)["text"]
    assert Program(tmp_path / "ask")(tiny_k31).stdout == expected + "\n"
