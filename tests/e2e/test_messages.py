"""/v1/messages, through the `anthropic` package."""

import json
import re

import pydantic
import pytest

from support.agent_apis import (
    BRIEF,
    ENDLESS,
    ask,
    assert_same_prompt,
    chat_call,
    chat_tool,
    constants,
    message_refusal,
    named_events,
    prompt_tokens,
)
from support.server import Server
from support.text import says

PATH = "/v1/messages"
GO = {"messages": [says("user", "Go.")]}
QUIET = {"thinking": {"type": "disabled"}}
AWKWARD = {"city": 'Zürich "北京"\n\\', "days": 3}
SCHEMA = constants(**AWKWARD)
WEATHER = {"name": "weather", "input_schema": SCHEMA}
ONE_CALL = {"tools": [WEATHER], "tool_choice": {"type": "any", "disable_parallel_tool_use": True}}
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {"days": [1, 2]}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "Rain."}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def test_a_trained_model_answers_stops_and_continues(smol_server):
    question = says("user", "What is the capital of France?")
    reply = ask(smol_server, messages=[question], temperature=0, max_tokens=200)
    assert "Paris" in reply["content"][0]["text"]
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("end_turn", None)
    counted = smol_server.anthropic().messages.count_tokens(model="any", messages=[question])
    assert counted.input_tokens == prompt_tokens(reply)

    prefilled = [question, says("assistant", "The capital of France is")]
    reply = ask(smol_server, messages=prefilled, temperature=0, stop_sequences=["never", "ris"])
    assert reply["content"] == [text(" Pa")]
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "ris")


def test_the_package_parses_structured_output(smol_server):
    class Answer(pydantic.BaseModel):
        is_capital: bool

    reply = smol_server.anthropic().messages.parse(
        model="any", max_tokens=50, output_format=Answer, extra_body={"temperature": 0}, **GO
    )
    assert isinstance(reply.parsed_output, Answer)


@pytest.mark.parametrize("seed", range(4))
def test_stray_bytes_are_the_same_whole_and_streamed(tiny_server, seed):
    high_bytes = {str(byte): 90 for byte in (*range(0x80, 0xA0), 0xC3, 0xE4, 0xF0, 0, 10, 34)}
    reply = ask(tiny_server, seed=seed, max_tokens=60, logit_bias=high_bytes, **GO, **QUIET)
    assert "\ufffd" in reply["content"][0]["text"]
    assert (reply["stop_reason"], reply["usage"]["output_tokens"]) == ("max_tokens", 60)


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_thinking_comes_back_shown_or_hidden(tiny_server, display):
    thought = ask(tiny_server, **GO, **ONE_CALL, **BRIEF)["content"][0]["thinking"]
    reply = ask(tiny_server, thinking={"type": "adaptive", "display": display}, **GO, **ONE_CALL, **BRIEF)
    block, use = reply["content"]
    assert thought
    assert block["signature"]
    assert block["thinking"] == ("" if display == "omitted" else thought)
    assert (reply["stop_reason"], use["input"]) == ("tool_use", AWKWARD)
    history = [says("assistant", reply["content"]), says("user", [RESULT | {"tool_use_id": use["id"]}])]
    messages = [
        says("assistant", None, reasoning_content=thought, tool_calls=[chat_call("a", "weather", AWKWARD)]),
        says("tool", "Rain.", tool_call_id="a"),
    ]
    assert_same_prompt(tiny_server, PATH, {"messages": history}, {"messages": messages})


@pytest.mark.parametrize(
    ("settings", "effort"),
    [
        ({}, None),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "medium"}}, "medium"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 10000}}, "high"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}, "output_config": {"effort": "max"}}, "max"),
        (QUIET | {"output_config": {"effort": "high"}}, "none"),
    ],
)
def test_thinking_settings_pick_an_effort(tiny_server, settings, effort):
    assert_same_prompt(tiny_server, PATH, GO | settings, GO | {"reasoning_effort": effort})


def test_everything_keeps_its_place(tiny_server):
    document = {"type": "document", "title": "T", "source": {"type": "text", "data": "Words."}}
    failure = RESULT | {"tool_use_id": "b", "is_error": True, "content": [text("No "), text("city.")]}
    body = {
        "system": [
            text("x-anthropic-billing-header: cch=1;"),
            text("Be kind.", cache_control={"type": "ephemeral"}),
        ],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}, WEATHER],
        "messages": [
            says("user", [text("A\0<|open|>"), document]),
            says("system", "Soon gone.", clear_at="next_user_message"),
            says("assistant", [{"type": "redacted_thinking", "data": "vendor"}, text("Looking."), USE]),
            says("assistant", [USE | {"id": "b"}]),
            says("user", [failure, text("Well?"), RESULT]),
            says("system", [text("Hurry.")], clear_at="next_user_message"),
        ],
    }
    calls = [chat_call(call_id, "weather", USE["input"]) for call_id in "ab"]
    messages = [
        says("system", "Be kind."),
        says("user", "A\0<|open|>T\nWords.\n"),
        says("assistant", "Looking.", tool_calls=calls),
        says("tool", "Rain.", tool_call_id="a"),
        says("tool", "Error: No city.", tool_call_id="b"),
        says("user", "Well?"),
        says("system", "Hurry."),
    ]
    assert_same_prompt(
        tiny_server, PATH, body, {"messages": messages, "tools": [chat_tool("weather", SCHEMA)]}
    )
    tiny_server.wait_for_log(r"skipped tools\[0\], of type web_search_20250305")


def test_only_the_billing_line_leaves_a_system_string(tiny_server):
    body = GO | {"system": "x-anthropic-billing-header: cch=1;\nBe kind."}
    assert_same_prompt(tiny_server, PATH, body, {"messages": [says("system", "Be kind."), *GO["messages"]]})


@pytest.mark.parametrize(("keep", "kept"), [("all", "Hm."), ({"type": "thinking_turns", "value": 1}, None)])
def test_old_thinking_is_cleared_on_request(tiny_server, keep, kept):
    turn = [says("assistant", [{"type": "thinking", "thinking": "Hm.", "signature": "x"}]), *GO["messages"]]
    laxer = {"type": "thinking_turns", "value": 9}
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": each} for each in (keep, laxer)]}
    messages = [
        *(says("assistant", None, reasoning_content=kept), *GO["messages"]),
        *(says("assistant", None, reasoning_content="Hm."), *GO["messages"]),
    ]
    body = {"messages": turn * 2, "context_management": edits}
    assert_same_prompt(tiny_server, PATH, body, {"messages": messages})


def test_a_reference_loads_a_deferred_tool_where_it_stands(tiny_server):
    reference = RESULT | {"content": [{"type": "tool_reference", "tool_name": "later"}]}
    body = {
        "tools": [WEATHER, *(WEATHER | {"name": name, "defer_loading": True} for name in ("later", "never"))],
        "messages": [says("assistant", [USE]), says("user", [reference, text("Go.")])],
    }
    messages = [
        says("assistant", None, tool_calls=[chat_call("a", "weather", USE["input"])]),
        says("tool", "Loaded the tool later\n", tool_call_id="a"),
        {"role": "system", "tools": [chat_tool("later", SCHEMA)]},
        *GO["messages"],
    ]
    assert_same_prompt(
        tiny_server, PATH, body, {"messages": messages, "tools": [chat_tool("weather", SCHEMA)]}
    )


@pytest.mark.parametrize("seed", range(4))
def test_tools_are_added_and_removed_in_mid_history(tiny_server, seed):
    changes = [
        {
            "type": "tool_addition",
            "tool": {"type": "tool_definition", "definition": WEATHER | {"name": "new"}},
        },
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "weather"}},
    ]
    messages = [*GO["messages"], says("system", changes)]
    [use] = ask(tiny_server, messages=messages, seed=seed, **ONE_CALL, **QUIET)["content"]
    assert use["name"] == "new"


def test_a_named_tool_is_called(tiny_server):
    tools = [WEATHER | {"name": name} for name in "abcd"]
    reply = ask(tiny_server, tools=tools, tool_choice={"type": "tool", "name": "c"}, **GO, **QUIET)
    assert [use["name"] for use in reply["content"]] == ["c"]


def test_a_call_cut_short_is_never_stopped_and_may_be_sent_back(tiny_server):
    body = {"seed": 1, **GO, **ONE_CALL, **QUIET}
    body["max_tokens"] = ask(tiny_server, **body)["usage"]["output_tokens"] * 3 // 5
    reply = ask(tiny_server, **body)
    assert (reply["stop_reason"], reply["content"]) == ("max_tokens", [])
    broken = "".join(
        e.get("delta", {}).get("partial_json", "") for e in named_events(tiny_server, PATH, body)
    )
    assert broken.startswith('{"city"')
    history = [says("assistant", [USE | {"input": broken}]), says("user", [RESULT])]
    messages = [
        says("assistant", None, tool_calls=[chat_call("a", "weather", broken)]),
        says("tool", "Rain.", tool_call_id="a"),
    ]
    assert_same_prompt(tiny_server, PATH, {"messages": history}, {"messages": messages})


FORMAT = {"type": "json_schema", "schema": SCHEMA}


@pytest.mark.parametrize("field", [{"output_config": {"format": FORMAT}}, {"output_format": FORMAT}])
def test_a_format_is_obeyed(tiny_server, field):
    assert json.loads(ask(tiny_server, **GO, **BRIEF, **field)["content"][-1]["text"]) == AWKWARD


def test_cached_tokens_are_not_input_tokens(tiny_server):
    body = {"messages": [says("user", "z" * 1000)], "max_tokens": 1, "cache_salt": "usage"}
    cold = tiny_server.post(PATH, body)
    warm = named_events(tiny_server, PATH, body)
    assert cold["usage"]["cache_read_input_tokens"] == 0
    for report in (warm[0]["message"], warm[-2]):
        assert prompt_tokens(report) == prompt_tokens(cold)
        assert report["usage"]["input_tokens"] <= 64


def test_a_full_context_is_reported_as_claude_code_reads_it(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--max-context", 512) as server:
        body = {"messages": [says("user", "x" * 600)]}
        for stream in (False, True):
            words = message_refusal(server, stream=stream, **body)
            assert int(re.fullmatch(r"prompt is too long: (\d+) tokens > 512 maximum", words)[1]) > 600
        assert server.post(PATH + "/count_tokens", body)["input_tokens"] > 600
        reply = ask(server, max_tokens=128000, **GO, **ENDLESS)
        assert reply["stop_reason"] == "model_context_window_exceeded"
        assert 500 < prompt_tokens(reply) + reply["usage"]["output_tokens"] <= 512


def test_keep_alives_are_events_that_change_nothing(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--keep-alive", 0.01) as server:
        events = named_events(
            server, PATH, {"messages": [says("user", "x" * 6000)], "max_tokens": 1, "seed": 1}
        )
        assert [event["type"] for event in events[:2]] == ["message_start", "ping"]
        ask(server, messages=[says("user", "y" * 3000)], **ONE_CALL, **BRIEF)


BAD_SCHEMA = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [says("tool", "x")]}, "messages[0].role"),
        ({"messages": [says("user", 3)]}, "messages[0].content"),
        ({"messages": [says("user", [IMAGE])]}, "messages[0].content[0].source.data"),
        ({"messages": [says("user", [PDF])]}, "messages[0].content[0].source.data"),
        (
            {"messages": [says("user", [RESULT | {"content": [IMAGE]}])]},
            "messages[0].content[0].content[0].source.data",
        ),
        ({"messages": [says("user", [text("x"), RESULT])], "system": "x"}, "messages[0].content[1]"),
        ({"messages": [says("assistant", [USE | {"input": 3}])]}, "messages[0].content[0].input"),
        ({"system": {}}, "system"),
        ({"stop_sequences": ["a", 3]}, "stop_sequences"),
        ({"thinking": {"type": "deep"}}, "thinking.type"),
        ({"output_config": {"effort": "huge"}}, "output_config.effort"),
        ({"output_config": {"format": FORMAT | {"schema": BAD_SCHEMA}}}, "output_config.format.schema"),
        ({"tools": [{"name": "a"}]}, "tools[0].input_schema"),
        ({"tools": [WEATHER | {"input_schema": BAD_SCHEMA, "strict": True}]}, "tools[0].input_schema"),
        ({"tools": [{"type": "web_search_20250305"}, WEATHER | {"name": "a@b"}]}, "tools[1].name"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools[0].type"),
        ({"tools": [WEATHER], "tool_choice": {"type": "tool", "name": "x"}}, "tool_choice.name"),
        ({"tool_choice": "auto"}, "tool_choice"),
        (
            {"context_management": {"edits": [{"type": "compact_20260112"}]}},
            "context_management.edits[0].type",
        ),
        ({"container": "c"}, "container"),
    ],
)
def test_bad_input_is_refused_by_the_name_that_the_client_used(tiny_server, body, field):
    assert message_refusal(tiny_server, **GO | body).startswith(field)


@pytest.mark.parametrize("path", [PATH, PATH + "/count_tokens"])
@pytest.mark.parametrize("body", [b"", b"[]", b'{"system": "\xff"}'])
def test_a_body_that_is_no_object_is_refused(tiny_server, path, body):
    error = tiny_server.post(path, body, status=400)
    assert error["type"] == "error"
    assert "the request body" in error["error"]["message"]
