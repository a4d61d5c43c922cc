"""What a request may say of its reply. The refusals include all that Moonshot's verifier expects, but for
its fixed sampling."""

import pytest

from support.scripted import Scripted
from support.text import declare, says

HI = says("user", "Hi")
F, G = declare("f"), declare("g")


def dynamic(*tools, **fields):
    return {"messages": [HI, {"role": "system", "tools": list(tools), **fields}]}


def schema(**fields):
    return {"response_format": {"type": "json_schema", "json_schema": fields}}


def allowing(mode, *tools):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}
    return {"tools": [F, G], "tool_choice": choice}


GOOD = [
    {"tool_choice": "none"},
    {"tool_choice": "auto", "tools": []},
    dynamic(F) | {"tool_choice": "required"},
    dynamic(F, content="") | {"tools": [G], "tool_choice": F},
    {"messages": [says("system", None, tools=[F]), HI, says("assistant", "a", tools=[]), HI]},
    {"tools": [declare(n) for n in ("mcp__git-hub.v2__list", "1password:read", "a/b", "_", "x" * 256)]},
    {"tools": [declare("f", strict=None, parameters=None, description=None)], "parallel_tool_calls": False},
    allowing("required", G),
    allowing("auto"),
    schema(name="n", schema={}, strict=False),
    {"stop": ["x" * 1024] * 64, "logit_bias": {"0": -100, "17": 0.5}, "n": 128, "cache_salt": "é"},
]

BAD = [
    ({"tool_choice": "sometimes"}, 'tool_choice is "sometimes"'),
    ({"tool_choice": "required"}, "tool_choice requires a call"),
    ({"tool_choice": 1}, "tool_choice must be"),
    ({"tools": [F], "tool_choice": G}, 'tool_choice.function.name is "g", but no such tool'),
    ({"tools": [F], "tool_choice": {"type": "function"}}, "tool_choice.function.name is missing"),
    ({"tools": [F], "tool_choice": {"type": "custom"}}, 'tool_choice.type is "custom"'),
    (allowing("required"), "tool_choice requires a call"),
    (allowing("auto", F, declare("h")), 'tool_choice.allowed_tools.tools[1].function.name is "h"'),
    ({"parallel_tool_calls": "no"}, "parallel_tool_calls must be true or false"),
    ({"messages": [HI | {"tools": [F]}]}, "messages[0].tools is allowed only"),
    ({"messages": [HI, says("assistant", "", tools=[F])]}, "messages[1].tools is allowed only"),
    (dynamic(F, content="text"), "messages[1].content must be empty"),
    (dynamic(tools=F), "messages[1].tools must be an array"),
    (dynamic("f"), "messages[1].tools[0] must be an object"),
    (dynamic({"function": {"name": "f"}}), "messages[1].tools[0].type is missing"),
    (dynamic({"type": "function"}), "messages[1].tools[0].function is missing"),
    (dynamic({"type": "function", "function": {}}), "messages[1].tools[0].function.name is missing"),
    (dynamic(F | {"type": "plugin"}), 'messages[1].tools[0].type is "plugin"'),
    *[
        (dynamic(declare(name)), "messages[1].tools[0].function.name must")
        for name in ("", "1st", "a@b", "x" * 257, "a\0b", 'a"b', 5)
    ],
    (dynamic(F, F), 'messages[1].tools[1].function.name is "f", but that tool is already'),
    (dynamic(F) | {"tools": [F]}, 'messages[1].tools[0].function.name is "f"'),
    ({"messages": dynamic(F)["messages"] * 2}, 'messages[3].tools[0].function.name is "f"'),
    ({"tools": [F, declare("g", parameters=[])]}, "tools[1].function.parameters must be an object"),
    ({"tools": [declare("f", strict="yes")]}, "tools[0].function.strict must be true or false"),
    ({"messages": [HI, says("tool", "", name="f")]}, "messages[1].tool_call_id is missing"),
    ({"response_format": {"type": "yaml"}}, 'response_format.type is "yaml"'),
    ({"response_format": {"json_schema": {}}}, "response_format.type is missing"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema is missing"),
    (schema(schema={}), "response_format.json_schema.name is missing"),
    (schema(name="n"), "response_format.json_schema.schema is missing"),
    (schema(name="n", schema="{}"), "response_format.json_schema.schema must be an object"),
    (schema(name="n", schema={}, strict=1), "response_format.json_schema.strict must be true or false"),
    *[({"n": n}, "n must be") for n in (0, 129)],
    *[({"stop": stop}, "stop must") for stop in (1, [None], ["a"] * 65, "é" * 513)],
    *[({"stop_token_ids": ids}, "stop_token_ids must") for ids in (1, [-1], [10**6], ["1"], [1] * 1025)],
    *[({"logit_bias": {key: 1}}, "logit_bias has the key") for key in ("", "-1", "01", "520", "4294967297")],
    *[({"logit_bias": {"1": bias}}, "logit_bias.1 must be") for bias in (101, -101, "1")],
    ({"logit_bias": dict.fromkeys(range(520), -100)}, "logit_bias bans every token"),
    *[({"cache_salt": salt}, "cache_salt must") for salt in (1, "x" * 1025)],
]


@pytest.fixture(params=[None, "{{ messages | tojson }}"], ids=["kimi", "template"])
def errors(request, build_dir, tmp_path):
    def of(cases):
        plays = [({"messages": [HI]} | fields, []) for fields in cases]
        return [result.get("error") for result in Scripted(build_dir, tmp_path, request.param).results(plays)]

    return of


def test_good_requests(errors):
    assert errors(GOOD) == [None] * len(GOOD)


def test_each_refusal_begins_with_its_field(errors):
    got = errors(fields for fields, _ in BAD)
    assert [
        (start, error) for (_, start), error in zip(BAD, got, strict=True) if not str(error).startswith(start)
    ] == []
