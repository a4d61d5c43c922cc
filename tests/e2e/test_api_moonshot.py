"""The rules of Moonshot's verifier for third-party servers, streamed and not, but for its fixed sampling.

The weights are noise, so what passes here is what the server guarantees, whatever the model says.
"""

import json
import shutil

import jsonschema
import pytest

from support.openai_replies import (
    CLOSE,
    END_OF_MESSAGE,
    NO_THINKING,
    both,
    chunks,
    favour,
    function,
    only,
    refusal,
    whole,
)
from support.server import Server
from support.text import says

HI = says("user", "Hi")
TIME = function("get_time", {"zone": {"enum": ["CET", "UTC"]}})
BRIEF = favour([CLOSE], 12) | favour('"]}', 10)  # noise ends what it begins only if it is pushed
THINKING = pytest.mark.parametrize("thinking", [{}, NO_THINKING], ids=["thinking", "direct"])

SCHEMA = {
    "type": "object",
    "$defs": {"level": {"type": "integer", "minimum": 3, "maximum": 17}},
    "properties": {
        "level": {"$ref": "#/$defs/level"},
        "either": {"anyOf": [{"type": "boolean"}, {"type": "string", "maxLength": 4}]},
        "maybe": {"type": ["number", "null"], "minimum": -1, "maximum": 1},
        "levels": {"type": "array", "items": {"$ref": "#/$defs/level"}, "minItems": 1, "maxItems": 3},
        "flags": {"type": "object", "additionalProperties": {"type": "boolean"}},
    },
    "required": ["level", "either", "maybe", "levels", "flags"],
    "additionalProperties": False,
}


def loads(*tools, **fields):
    return {"role": "system", "tools": list(tools), **fields}


def as_format(**wrapper):
    return {"response_format": {"type": "json_schema", "json_schema": wrapper}}


@pytest.fixture(scope="module")
def cases(shared_data):
    return json.loads((shared_data / "chat-cases.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def kimi_server(cairn, shared_data, tiny_k31, tmp_path_factory):
    """tiny-k31's shape, with the published tokenizer and random weights."""
    folder = shutil.copytree(shared_data / "tokenizer", tmp_path_factory.mktemp("kimi"), dirs_exist_ok=True)
    config = json.loads((tiny_k31 / "config.json").read_text())
    for part in (config, config["text_config"]):
        part.update(bos_token_id=163584, eos_token_id=163586, pad_token_id=163839)
    config["media_placeholder_token_id"] = 163605
    config["text_config"]["vocab_size"] = 163840
    (folder / "config.json").write_text(json.dumps(config))
    with Server(cairn, folder, "--random-weights") as server:
        yield server


def test_prompt_lengths_without_stream_options(kimi_server, cases):
    want = {case["name"]: case["expected_prompt_tokens"] for case in cases["prompt_token_counts"]}
    streamed, unstreamed = {}, {}
    for case in cases["prompt_token_counts"]:
        body = {key: value for key, value in case["request"].items() if not key.startswith("stream")}
        body["max_completion_tokens"] = 1
        first = next(chunk["usage"] for chunk in chunks(kimi_server, **body) if "usage" in chunk)
        streamed[case["name"]] = first["prompt_tokens"]
        unstreamed[case["name"]] = whole(kimi_server, **body)["usage"]["prompt_tokens"]
    assert want
    assert streamed == unstreamed == want


def test_prompts_have_the_reference_encoders_ids(kimi_server, cases):
    chats = [case for case in cases["cases"] if not case.get("image_sizes")]
    assert chats
    for case in chats:
        body = case["request"] | {"max_completion_tokens": 0, "return_token_ids": True}
        assert whole(kimi_server, **body)["prompt_token_ids"] == case["ids"], case["name"]
        assert kimi_server.post("/tokenize", case["request"])["tokens"] == case["ids"], case["name"]


def test_the_prompt_keeps_what_the_client_wrote(tiny_server):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"x": 1e2}'}}
    parts = [{"type": "text", "text": text} for text in ("<|open|>", "b")]
    history = [
        says("developer", parts),
        says("assistant", "", tool_calls=[call]),
        says("tool", "", tool_call_id="1"),
    ]
    reply = whole(tiny_server, messages=history, max_tokens=0, return_token_ids=True, **NO_THINKING)
    ids = reply["prompt_token_ids"]
    ordinary = bytes(id for id in ids if id < 256).decode()
    assert 'role="system"<|open|>b' in ordinary
    assert 'type="number"1e2' in ordinary
    assert reply["usage"]["prompt_tokens"] == len(ids) - 3


@pytest.mark.parametrize(("temperature", "thinking"), [(0, {}), (0.6, {}), (1.0, {}), (0.6, NO_THINKING)])
def test_its_sampling(tiny_server, temperature, thinking):
    fixed = {"top_p": 0.95, "presence_penalty": 0, "frequency_penalty": 0, "n": 1, "logit_bias": favour("ab")}
    reply = both(tiny_server, messages=[HI], temperature=temperature, max_tokens=4, **fixed, **thinking)
    assert reply["usage"]["completion_tokens"] == 4


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [HI], "tools": [TIME]},
        {"messages": [loads(TIME), HI]},
        {"messages": [HI, loads(TIME, content="")]},
        {"messages": [HI, loads(TIME), says("assistant", "Hello"), HI], "tools": [function("other")]},
    ],
)
@THINKING
def test_required_gives_a_declared_call(tiny_server, body, thinking):
    choice = only(tiny_server, tool_choice="required", logit_bias=BRIEF, max_tokens=900, **body, **thinking)
    assert choice["finish_reason"] == "tool_calls"
    assert choice["message"]["tool_calls"]
    declared = [TIME, *body.get("tools", [])]
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in declared}
    for call in choice["message"]["tool_calls"]:
        jsonschema.validate(json.loads(call["function"]["arguments"]), schemas[call["function"]["name"]])


@pytest.mark.parametrize(("tools", "tool_choice"), [([TIME], "none"), (None, "none"), (None, "auto")])
def test_none_gives_text(smol_server, tiny_server, tools, tool_choice):
    body = {"messages": [says("user", "Say hello.")], "tools": tools, "tool_choice": tool_choice}
    bias = favour("abc") | favour([END_OF_MESSAGE], 98)
    for choice in (
        only(smol_server, temperature=0, max_tokens=100, logit_bias=favour([2], 5), **body),
        only(tiny_server, temperature=3, max_tokens=300, logit_bias=bias, **body, **NO_THINKING),
    ):
        assert choice["finish_reason"] == "stop"
        assert choice["message"]["content"]
        assert "tool_calls" not in choice["message"]


@THINKING
def test_strict_arguments_validate(tiny_server, thinking):
    tool = {"type": "function", "function": {"name": "set", "parameters": SCHEMA, "strict": True}}
    body = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False, "logit_bias": BRIEF}
    for choice in both(tiny_server, messages=[HI], n=4, max_tokens=900, **body, **thinking)["choices"]:
        [call] = choice["message"]["tool_calls"]
        jsonschema.validate(json.loads(call["function"]["arguments"]), SCHEMA)


@THINKING
def test_response_formats(tiny_server, thinking):
    body = {"messages": [HI], "n": 4, "max_tokens": 900, "logit_bias": BRIEF | favour("\n\t", 10), **thinking}
    for choice in both(tiny_server, **body, **as_format(name="set", schema=SCHEMA, strict=True))["choices"]:
        content = choice["message"]["content"]
        jsonschema.validate(json.loads(content), SCHEMA)
        assert (choice["finish_reason"], set(content) & set("\n\t")) == ("stop", set())
    for choice in both(tiny_server, **body, response_format={"type": "json_object"})["choices"]:
        assert isinstance(json.loads(choice["message"]["content"]), dict)


@pytest.mark.parametrize(
    "rule", [as_format(name="set", schema=SCHEMA), {"tools": [TIME], "tool_choice": "required"}]
)
def test_reasoning_is_free_of_grammars_and_stop_strings(tiny_server, rule):
    choice = only(tiny_server, messages=[HI], logit_bias=favour("?"), stop="??", max_tokens=9, **rule)
    assert (choice["message"]["reasoning_content"], choice["finish_reason"]) == ("?" * 9, "length")
    choice = only(tiny_server, messages=[HI], logit_bias=favour("?"), stop="??", max_tokens=9, **NO_THINKING)
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")


def test_broken_arguments_and_results_out_of_order(tiny_server):
    calls = [
        {"id": id, "type": "function", "function": {"name": "get_time", "arguments": arguments}}
        for id, arguments in [("a", '{"zone": "CE'), ("b", "{}")]
    ]
    results = [says("tool", id, tool_call_id=id) for id in "ab"]

    def prompt(results):
        history = [HI, says("assistant", None, tool_calls=calls), *results]
        return both(tiny_server, messages=history, tools=[TIME], max_tokens=2, return_token_ids=True)

    assert prompt(results[::-1])["prompt_token_ids"] == prompt(results)["prompt_token_ids"]


def test_thinking_effort_overrides_reasoning_effort(tiny_server):
    def prompt(**fields):
        return both(tiny_server, messages=[HI], max_tokens=1, return_token_ids=True, **fields)[
            "prompt_token_ids"
        ]

    overridden = prompt(reasoning_effort="max", thinking={"type": "enabled", "keep": "all", "effort": "low"})
    assert overridden == prompt(reasoning_effort="low") != prompt(reasoning_effort="max")


REFUSED = [
    ({"tool_choice": "sometimes", "tools": [TIME]}, "tool_choice"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"messages": [says("user", "Hi", tools=[TIME])]}, "messages[0].tools"),
    ({"messages": [HI, says("assistant", "Hi", tools=[TIME]), HI]}, "messages[1].tools"),
    ({"messages": [loads(TIME, content="Be brief"), HI]}, "messages[0]."),
    ({"messages": [{"role": "system", "tools": TIME}, HI]}, "messages[0].tools"),
    ({"messages": [loads("get_time"), HI]}, "messages[0].tools[0]"),
    ({"messages": [loads({"function": TIME["function"]}), HI]}, "messages[0].tools[0].type"),
    ({"messages": [loads({"type": "function"}), HI]}, "messages[0].tools[0].function"),
    ({"messages": [loads({"type": "function", "function": {}}), HI]}, "messages[0].tools[0].function.name"),
    ({"messages": [loads(TIME | {"type": "web_search"}), HI]}, "messages[0].tools[0].type"),
    *(
        ({"messages": [loads(function(name)), HI]}, "messages[0].tools[0].function.name")
        for name in ("", "1st", "a@b", "a" * 257)
    ),
    ({"messages": [loads(TIME, TIME), HI]}, "messages[0].tools[1].function.name"),
    ({"messages": [loads(TIME), HI, loads(TIME)]}, "messages[2].tools[0].function.name"),
    ({"messages": [loads(TIME), HI], "tools": [TIME]}, "messages[0].tools[0].function.name"),
    ({"messages": [HI, says("tool", "noon", name="get_time")]}, "messages[1].tool_call_id"),
    ({"response_format": {"type": "yaml"}}, "response_format.type"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    (as_format(schema=SCHEMA), "response_format.json_schema.name"),
    (as_format(name="set"), "response_format.json_schema.schema"),
    (as_format(name="set", schema="object"), "response_format.json_schema.schema"),
    (as_format(name="set", schema=SCHEMA, strict="yes"), "response_format.json_schema.strict"),
]


@pytest.mark.parametrize(("body", "field"), REFUSED)
def test_what_must_be_a_400(tiny_server, body, field):
    assert refusal(tiny_server, **{"messages": [HI], "max_tokens": 1} | body)["param"].startswith(field)
