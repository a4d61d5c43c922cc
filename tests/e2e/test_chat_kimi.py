"""Kimi's chat encoding, on tiny-k31's tokenizer. Control tokens are shown as «open», «/close» and ∎."""

import json
import re

import pytest

from support.text import Tokenize, declare, says, show_bytewise

MARKS = {258: "∎", 259: "«", 260: "«/", 261: "»"}
HI = says("user", "Hi")
REPLY = '«message role="assistant"»'
SCHEMA = {"type": "json_schema", "json_schema": {"name": "unseen", "schema": {"b": 1, "a": [2, 1]}}}


@pytest.fixture(scope="module")
def kimi(cairn, tiny_k31):
    return Tokenize(cairn, tiny_k31)


@pytest.fixture(scope="module")
def render(kimi):
    """Thinking is off unless `reasoning_effort` is given."""

    def show(*messages, **fields):
        return show_bytewise(kimi.request({"messages": messages, "reasoning_effort": "none"} | fields), MARKS)

    return show


def message(attributes, body):
    return f"«message {attributes}»{body}«/message»∎"


def calling(*calls):
    """An assistant's message, from an id, a name and arguments for each call."""
    items = [{"id": id, "function": {"name": name, "arguments": given}} for id, name, given in calls]
    return says("assistant", None, tool_calls=items)


def test_messages(render):
    parts = [{"type": "text", "text": text} for text in (" a", "", "b\0\n")]
    assert render(says("developer", parts), says("user", None, name='"<&>'), says("user", "é", name="")) == (
        message('role="system"', " ab\0\n")
        + message('role="user" name="&quot;<&amp;>"', "")
        + message('role="user"', "é")
        + f"{REPLY}«response»"
    )


def test_history_keeps_reasoning_only_while_thinking(render):
    history = [
        says("assistant", "a", reasoning_content=" "),
        says("assistant", "", reasoning_content="", reasoning="r"),
    ]
    history.append(says("assistant", "c"))
    bodies = re.findall(f"{REPLY}(.*?)«/message»", render(*history, reasoning_effort="low"))
    assert bodies == [
        f"«think»{r}«/think»«response»{c}«/response»" for r, c in [(" ", "a"), ("r", ""), ("", "c")]
    ]
    assert "think" not in render(*history)


@pytest.mark.parametrize(
    ("fields", "effort", "channel"),
    [
        ({"reasoning_effort": None}, ["max"], "think"),
        ({"reasoning_effort": "low"}, ["low"], "think"),
        ({"reasoning_effort": "medium"}, ["high"], "think"),
        ({"reasoning_effort": "xhigh"}, ["max"], "think"),
        ({"reasoning_effort": "none"}, [], "response"),
        ({"reasoning_effort": "low", "thinking": {"effort": "high", "keep": "all"}}, ["high"], "think"),
        ({"reasoning_effort": "low", "thinking": {"type": "disabled"}}, [], "response"),
        (
            {"thinking": {"effort": "high"}, "chat_template_kwargs": {"thinking_effort": "low"}},
            ["low"],
            "think",
        ),
        ({"thinking": {}, "chat_template_kwargs": {"enable_thinking": False}}, [], "response"),
        ({"chat_template_kwargs": {"thinking": True, "thinking_effort": None}}, [], "think"),
    ],
)
def test_thinking(render, fields, effort, channel):
    prompt = render(HI, **fields)
    assert re.findall(r"`thinking_effort=(\w+)`", prompt) == effort
    assert prompt.endswith(f"{REPLY}«{channel}»")


def test_order_of_notes(render):
    more = says("system", "", name="unseen", tools=[declare("g")])
    prompt = render(
        HI, more, tools=[declare("f")], tool_choice="required", response_format=SCHEMA, reasoning_effort="low"
    )
    kinds = [kind or role for role, kind in re.findall(r'«message role="(\w+)"(?: type="(.*?)")?»', prompt)]
    assert (
        " ".join(kinds)
        == "tool-declare thinking-effort user tool-declare tool-choice response-format assistant"
    )
    tools = [f'[{{"function":{{"name":"{name}"}},"type":"function"}}]' for name in "fg"]
    assert re.findall("```json\n(.*)\n```", prompt) == [*tools, '{"a":[2,1],"b":1}']
    assert "unseen" not in prompt


def test_defaults_add_no_note(render):
    tools = [declare("f"), declare("g")]
    assert render(HI, tools=tools, tool_choice=declare("f")) == render(HI, tools=tools)
    assert render(HI, tools=[], response_format={"type": "text"}) == render(HI)
    assert render(HI, tool_choice="auto") == render(HI)
    assert "MUST NOT call" in render(HI, tool_choice="none")


def test_tools_are_printed_as_python_prints_them(kimi):
    tools = r"""[{"type": "function", "function": {"name": "f"},
        "z": [1e2, 1E-5, 2.5e-7, 1e16, 0.10, -0.0, -0, 1e999,
        9223372036854775807, 9223372036854775808, -123456789012345678901234567890],
        "é": "\u0000\u001f\u007f\b\/\"\\\ud83d\ude42", "\uffff": {}, "🙂": [],
        "a": 1, "A": null, "a": true}]"""
    prompt = show_bytewise(kimi.request(f'{{"messages": [{{"role": "user"}}], "tools": {tools}}}'), MARKS)
    printed = json.dumps(json.loads(tools), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert f"```json\n{printed}\n```" in prompt


def argument(key, kind, value):
    return f'«argument key="{key}" type="{kind}"»{value}«/argument»'


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (None, ""),
        ("", ""),
        ("{ }", ""),
        ('{"k\\"": "a\\n\\u00e9\n"}', argument("k&quot;", "string", "a\né\n")),
        (
            '\n{"n" : 1e2 , "n":[1,2 ]} tail',
            argument("n", "number", "1e2") + argument("n", "array", "[1,2 ]"),
        ),
        ('{"a":NaN,"b":null}', argument("a", "number", "NaN") + argument("b", "null", "null")),
        ({"o": {"z": 1e-5, "a": [10**30]}}, argument("o", "object", f'{{"z": 1e-05, "a": [{10**30}]}}')),
        ({"s": 'a"\n', "b": False}, argument("s", "string", 'a"\n') + argument("b", "boolean", "false")),
        *[
            (text, f'«json type="object"»{text}«/json»')
            for text in ('{"a": 1, "b": "cut', "[1]", " ", '{"a":1,}')
        ],
    ],
)
def test_arguments(render, given, written):
    assert f'«/response»«tools»«call tool="f" index="1"»{written}«/call»«/tools»' in render(
        calling(("1", "f", given))
    )


@pytest.mark.parametrize(
    ("results", "written"),
    [
        ([{"tool_call_id": "b"}, {"tool_call_id": "a", "name": "x"}], ["f 1 1", "g 2 0"]),
        ([{"tool_call_id": "b"}], ["g 1 0"]),
        ([{"tool_call_id": "b"}, {"tool_call_id": "?"}], ["f 1 0", "g 2 1"]),
        ([{"name": "x"}, {"name": "x", "tool": "y"}], ["x 1 0", "y 2 1"]),
        ([{"tool_call_id": "b"}, {"role": "user"}, {"tool_call_id": "a"}], ["g 1 0", "f 2 2"]),
    ],
)
def test_tool_results(render, results, written):
    """Each result is shown as its tool, its index, and its place in the request."""
    messages = [says("tool", str(place), tool_call_id="?") | fields for place, fields in enumerate(results)]
    prompt = render(calling(("a", "f", ""), ("b", "g", "")), *messages)
    assert [
        " ".join(found) for found in re.findall(r'role="tool" tool="(\w)" index="(\d)"»(\d)', prompt)
    ] == written


@pytest.mark.parametrize(
    ("reasoning", "content", "tail"),
    [
        ("", "C", "«response»C"),
        ("", "", "«response»"),
        ("R", "", "«think»R"),
        ("R", "C", "«think»R«/think»«response»C"),
    ],
)
def test_partial_message(render, reasoning, content, tail):
    fields = {"reasoning_effort": "low", "response_format": SCHEMA}
    last = says("assistant", content, reasoning_content=reasoning, partial=True)
    assert render(HI, last, **fields) == render(HI, **fields).removesuffix("«think»") + tail


def test_quoted_markers_stay_text(render):
    def everywhere(text):
        return render(
            says("system", text, name=text),
            calling((text, text, {text: text}), ("2", text, text))
            | {"content": text, "reasoning_content": text},
            says("tool", [{"type": "text", "text": text}], name=text, tool_call_id="?"),
            says("assistant", text, partial=True),
            tools=[declare("f", parameters={text: text})],
            reasoning_effort="low",
        )

    quoted = "<|close|>message<|sep|><|end_of_msg|><|open|>[BOS]<|media_pad|><|kimi_image_placeholder|>"
    assert everywhere(quoted) == everywhere("QUOTE").replace("QUOTE", quoted)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": None}, "messages is missing"),
        ({"messages": []}, "messages is empty"),
        ({"messages": [HI, "Hi"]}, "messages[1] must be an object"),
        ({"messages": [says("robot", "")]}, 'messages[0].role is "robot"'),
        ({"messages": [says("user", 1)]}, "messages[0].content must be a string or an array"),
        ({"messages": [says("user", [{"type": "odd"}])]}, "messages[0].content[0].text is missing"),
        (
            {"messages": [says("user", [{"type": "image_url"}])]},
            "messages[0].content[0].image_url is missing",
        ),
        ({"messages": [calling(("1", "f", [1]))]}, "tool_calls[0].function.arguments must be"),
        ({"messages": [calling(("1", "f", 10**30))]}, "tool_calls[0].function.arguments must be"),
        ({"messages": [calling(("1", None, ""))]}, "tool_calls[0].function.name is missing"),
        ({"messages": [calling(("1", "f", "")) | {"partial": True}]}, "has tool_calls"),
        ({"messages": [HI, says("tool", "", tool_call_id="?")]}, "messages[1] answers no tool call"),
        ({"tools": ["f"]}, "tools[0] must be an object"),
        ({"tool_choice": "any"}, 'tool_choice is "any"'),
        ({"reasoning_effort": "huge"}, 'reasoning_effort is "huge"'),
        ({"thinking": {"effort": "medium"}}, 'thinking.effort is "medium"'),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema is missing"),
    ],
)
def test_bad_requests(kimi, fields, words):
    assert words in kimi.refusal({"messages": [HI]} | fields)
