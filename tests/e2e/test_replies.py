"""From a model's ids to a reply's events, with scripted outputs that are cut in every place."""

import functools
import json
import random

import pytest

from support.program import Program
from support.scripted import PADDING, Scripted
from support.text import declare, says

HI = says("user", "Hi")
TOOLS = [declare("run"), declare("mcp__a.b-c")]
ASK = {"messages": [HI], "tools": TOOLS}
STRAY = "\udcff"

PLAIN = """{% for m in messages %}{{ '<|start|>' + m.role + '\\n' + m.content + '<|end|>' }}{% endfor %}
{{- '<|start|>assistant\\n' if add_generation_prompt }}"""
WITH_CALLS = """{% if tools %}<|start|>{{ tools | tojson }}<|end|>{% endif %}
{%- for m in messages %}{{ '<|start|>' + m.role + '\\n' + (m.content or '') }}
{%- for call in m.tool_calls or [] %}CALL{% endfor %}<|end|>{% endfor %}{{ '<|start|>assistant\\n' }}"""
FUNCTION = '{"name": "{{ call.function.name }}", "KEY": {{ call.function.arguments | tojson }}}'
TAGGED = WITH_CALLS.replace("CALL", f"<tool_call>\n{FUNCTION.replace('KEY', 'arguments')}\n</tool_call>")
TAGGED += "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false }}"
BARE = WITH_CALLS.replace("CALL", FUNCTION.replace("KEY", "parameters"))
FOREIGN = WITH_CALLS.replace("CALL", "[{{ call.function.name }}({{ call.function.arguments | tojson }})]")
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


@pytest.fixture
def model(build_dir, tmp_path):
    return functools.partial(Scripted, build_dir, tmp_path)


def xtml(text):
    """Spells «tag», «/tag» and ∎ with Kimi's control tokens."""
    marks = [("«/", "<|close|>"), ("«", "<|open|>"), ("»", "<|sep|>"), ("∎", "<|end_of_msg|>")]
    return functools.reduce(lambda text, mark: text.replace(*mark), marks, text)


def argument(key, kind, value):
    return f'«argument key="{key}" type="{kind}"»{value}«/argument»'


def call(body, name="run", index=1):
    return f'«call tool="{name}" index="{index}"»{body}«/call»'


def tagged(arguments, name="run"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def check_every_split(scripted, request, script, expected):
    replies = scripted.replies(request, [scripted.bytewise(script), *scripted.splits(script)])
    assert len(replies) > 1
    for reply in replies:
        assert reply.whole() == expected


TO_TOOLS = "«/think»«response»«/response»«tools»"
ONE = argument("a", "number", "1")
KIMI_REPLY = xtml(
    " 因为\n«/think»«response»🙂 <b>«/response»«tools»"
    + call(argument("k&quot;&amp;quot;", "string", 'é "5"\n\\\0') + argument("ids", "array", "[1e2,  {}]"))
    + call("", "mcp__a.b-c", 2)
    + "«/tools»«/message»"
)
KIMI_CALLS = [("run", r'{"k\"&quot;":"é \"5\"\n\\\u0000","ids":[1e2,  {}]}'), ("mcp__a.b-c", "{}")]
TAGGED_CALLS = [("run", r'{"s":"}\"</tool_call>é\\", "o": [{}]}'), ("mcp__a.b-c", "{}")]
TAGGED_REPLY = "a < 🙂\n" + "\n".join(tagged(arguments, name) for name, arguments in TAGGED_CALLS) + "<|end|>"


def test_a_kimi_reply(model):
    check_every_split(
        model(split=KIMI_REPLY), ASK, KIMI_REPLY, (" 因为\n", "🙂 <b>", KIMI_CALLS, "tool_calls")
    )


@pytest.mark.parametrize(
    ("written", "arguments"),
    [
        (call(argument("a", "number", "1 2") + argument("b", "null", "")), ['{"a":"1 2","b":""}']),
        (call(f'«argument key="a{STRAY}"»5{STRAY}«/argument»'), ['{"a\ufffd":"5\ufffd"}']),
        (call('«argument type="string" key=" type="»5«/argument»'), ['{" type=":"5"}']),
        (call(argument("k" * 1100, "number", "1")), [f'{{"{"k" * 1100}":1}}']),
        (call('«json type="object"»{"a": 1}«/json»' + ONE), ['{"a": 1}']),
        (call(ONE + "«json»{}«/json»«argument»x«/argument»"), ['{"a":1}']),
        (f"junk«call»{ONE}«/call»" + call(f"junk«think»<|sep|>{ONE}«/json»"), ['{"a":1}']),
        ('«call tool="run"»«argument key="a"»x«argument key="b"»y«/call»', ['{"a":"x","b":"y"}']),
        (f'«call tool="run"»{ONE}«call tool="run"»«/tools»', ['{"a":1}', "{}"]),
        ('«call tool="run"»«argument key="a"»x«/message»', ['{"a":"x"}']),
        (f'«call tool="run"»{ONE}', ['{"a":1}']),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_odd_kimi_calls(model, written, arguments):
    reply = model().say(ASK, xtml(f"{TO_TOOLS}{written}∎"))
    assert reply.whole() == ("", "", [("run", text) for text in arguments], "tool_calls")


@pytest.mark.parametrize("written", ['«call tool="run"»«argument key="a"»half', call("«json»{broken«/json»")])
def test_a_call_that_the_model_leaves_broken_is_not_complete(model, written):
    assert model().say(ASK, xtml(f"{TO_TOOLS}{written}∎")).whole() == ("", "", [], "length")


def test_no_call_comes_out_where_none_may(model):
    for request in (ASK | {"tool_choice": "none"}, {"messages": [HI]}):
        assert model().say(request, xtml(f"{TO_TOOLS}{call(ONE)}∎")).whole() == ("", "", [], "stop")
    assert model(PLAIN).say({"messages": [HI]}, tagged("{}") + "<|end|>").content == tagged("{}")


@pytest.mark.parametrize("controls", [[], MARKERS], ids=["text", "control"])
@pytest.mark.parametrize(
    ("script", "reasoning", "content", "calls"),
    [
        ("<think>\né\n\n</think>\n\n a\n", "é\n", " a\n", []),
        ("\n<think>a</thin</think>b", "a</thin", "b", []),
        (f"<thin <tool_cal{STRAY}\n<", "", "<thin <tool_cal\ufffd\n<", []),
        ("a\n" + tagged('{"é": 1e2}') + "\n" + tagged("{}"), "", "a", ['{"é": 1e2}', "{}"]),
        ('<tool_call>{"arguments": {"a": [1]}, "name": "run"}</tool_call>', "", "", ['{"a": [1]}']),
        ('<tool_call>{"name": "run", "arguments": "{\\"a\\": 1}"}</tool_call>', "", "", ['{"a": 1}']),
        ('<tool_call>{"name": "run"}<tool_call>{"name":"run","arguments":{}</tool_call>', "", "", ["{}"] * 2),
        ('<tool_call>\n{"name": "run", "arguments": {"a": 1}', "", "", ['{"a": 1}']),
        ('<tool_call>\n{"no": "call"}\n</tool_call>', "", '{"no": "call"}', []),
        ("a</tool_call>b", "", "ab", []),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_tagged_replies(model, controls, script, reasoning, content, calls):
    script += "<|end|>"
    expected = (reasoning, content, [("run", text) for text in calls], "tool_calls" if calls else "stop")
    check_every_split(model(TAGGED, controls, script), ASK, script, expected)


def test_a_marker_inside_a_json_string_is_text(model):
    scripted = model(PLAIN, split=TAGGED_REPLY)
    check_every_split(scripted, ASK, TAGGED_REPLY, ("", "a < 🙂", TAGGED_CALLS, "tool_calls"))
    content = '{"a": "\\"<tool_call>"}'
    assert scripted.say(ASK | {"response_format": {"type": "json_object"}}, content).content == content


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ('{"name": "run", "parameters": {"é": "}"}}', '{"é": "}"}'),
        ('\n{"type": "function", "parameters": {}, "name": "run"}', "{}"),
        ('{"name": "Ada", "parameters": {}} and more', None),
        ('{"name": "run"}', None),
        ('{"age": 3, "name": "run", "parameters": {}}', None),
        ('Say {"name": "run", "parameters": {}}', None),
        ('{"name": "ru', None),
    ],
)
def test_bare_replies(model, script, arguments):
    expected = ("", "", [("run", arguments)], "tool_calls") if arguments else ("", script, [], "stop")
    check_every_split(model(BARE, split=script), ASK, script + "<|end|>", expected)


def test_the_prompt_decides_whether_a_template_model_thinks(model):
    script = "<think>a</think>b"
    request = {"messages": [HI]}
    assert model(TAGGED).say(request, script).whole()[:2] == ("a", "b")
    assert model(TAGGED).say(request | {"reasoning_effort": "none"}, script).content == script
    assert model(PLAIN).say(request, script).content == script
    assert model(PLAIN + "{{ '<think>\\n' }}").say(request, "a\n</think>\n\nb").whole()[:2] == ("a", "b")


@pytest.mark.parametrize(
    ("template", "script"),
    [
        (None, xtml(f'{TO_TOOLS}«call tool="run"»«argument key="a"»xy')),
        (TAGGED, '<tool_call>\n{"name": "run", "arguments": {"a":"xy'),
        (BARE, '{"name": "run", "parameters": {"a":"xy'),
    ],
    ids=["kimi", "tagged", "bare"],
)
def test_arguments_stream_and_have_no_limit(model, template, script):
    assert model(template).say(ASK, script + "z" * 70000).begun == [("run", '{"a":"xy' + "z" * 70000)]


@pytest.mark.parametrize(
    ("template", "script", "calls"),
    [
        (None, KIMI_REPLY, KIMI_CALLS),
        (PLAIN, TAGGED_REPLY, TAGGED_CALLS),
        (TAGGED, TAGGED_REPLY, TAGGED_CALLS),
    ],
    ids=["kimi", "convention", "tagged"],
)
def test_a_reply_cut_anywhere_is_length_and_can_be_sent_back(model, template, script, calls):
    scripted = model(template)
    ids = scripted.bytewise(script)
    replies = scripted.replies(ASK, [ids[:n] for n in range(len(ids))])
    assert {len(reply.calls) for reply in replies} == {0, 1, 2}
    for reply in replies:
        assert reply.reason == "length"
        assert reply.calls == calls[: len(reply.calls)]
        assert "<t" not in reply.content
    result = says("tool", "failed", tool_call_id="0")
    later = [ASK | {"messages": [HI, reply.as_message(), result]} for reply in replies if reply.begun]
    assert [r for r in scripted.results((request, []) for request in later) if "error" in r] == []


@pytest.mark.parametrize(
    ("template", "script"), [(None, KIMI_REPLY), (PLAIN, TAGGED_REPLY)], ids=["kimi", "convention"]
)
def test_a_reply_sent_back_renders_as_it_was_written(model, template, script):
    scripted = model(template)
    reply = scripted.say(ASK, script)
    results = [says("tool", "done", tool_call_id=id) for id in "01"]
    later = scripted.say(ASK | {"messages": [HI, reply.as_message(), *results]})
    seen = reply.prompt + scripted.bytewise(script)
    assert later.prompt[: len(seen)] == seen


@pytest.mark.parametrize("template", [None, TAGGED, BARE], ids=["kimi", "tagged", "bare"])
def test_any_jumble_gives_sound_events(model, template):
    """Reply checks them."""
    words = [*MARKERS, *'{}[]",:\\\n é', STRAY, '{"name": "run", "arguments": {', '{"name": "run"', '"a": 1']
    start = ""
    if template is None:
        tags = ['call tool="run"', 'argument key="k" type="array"', 'argument key="s"', "json", "tools"]
        words = [xtml(w) for tag in tags for w in (f"«{tag}»", f"«/{tag.split()[0]}»")] + words[4:]
        start = xtml(TO_TOOLS)
    scripted, draw = model(template), random.Random(1)
    scripts = [start + "".join(draw.choices(words, k=40)) + scripted.controls[0] for _ in range(1500)]
    replies = scripted.replies(ASK, map(scripted.bytewise, scripts))
    assert any(reply.calls for reply in replies)
    for reply in replies:
        assert "<|" not in reply.content
        assert reply.reason == (
            "length" if reply.begun != reply.calls else "tool_calls" if reply.calls else "stop"
        )


@pytest.mark.parametrize(
    ("stop", "text", "content", "found"),
    [
        ("ab", "xaab!", "xa", "ab"),
        (["aabaac"], "aabaabaac", "aab", "aabaac"),
        (["abcd", "bc"], "abcd", "a", "bc"),
        (["c", "abc"], "xabc", "x", "abc"),
        (["中文", ""], "中间中文", "中间", "中文"),
        (["abc"], "xab", "xab", ""),
    ],
)
def test_stop_strings_end_content_and_never_reasoning(model, stop, text, content, found):
    script = xtml(f"{text}«/think»«response»{text}∎")
    scripted = model(split=script)
    for reply in scripted.replies(
        ASK | {"stop": stop}, [scripted.bytewise(script), *scripted.splits(script)]
    ):
        assert (*reply.whole(), reply.stop) == (text, content, [], "stop", found)


def test_stop_strings_leave_calls_alone(model):
    script = xtml(f"«/think»«response»a«/response»«tools»{call(argument('ab', 'string', 'ab'))}∎")
    reply = model().say(ASK | {"stop": "ab"}, script)
    assert reply.whole() == ("", "a", [("run", '{"ab":"ab"}')], "tool_calls")
    assert reply.events[0] == ["content", 0, "a"]


def test_what_ends_a_reply(model):
    def ending(**fields):
        reply = model(PLAIN).say({"messages": [HI]} | fields, "ab<|end|>cd")
        return reply.content, reply.reason, reply.completion_tokens

    assert ending() == ("ab", "stop", 3)
    assert ending(stop="b") == ("a", "stop", 2)
    assert ending(stop_token_ids=[ord("b")]) == ("a", "stop", 2)
    assert ending(ignore_eos=True) == ("abcd", "length", 5)
    assert ending(ignore_eos=True, stop_token_ids=[ord("d")]) == ("abc", "stop", 5)


def test_usage(model):
    reply = model().say(ASK, xtml("abc«/think»«response»de∎"))
    assert (reply.reasoning_tokens, reply.completion_tokens) == (3 + 7, 3 + 7 + 10 + 3)
    assert reply.prompt_tokens == len(reply.prompt) - 3
    for reply in (model(PLAIN).say(ASK), model().say({"messages": [says("assistant", "a", partial=True)]})):
        assert reply.prompt_tokens == len(reply.prompt)


def test_a_chat_never_samples_media_or_padding(model):
    kimi = model()
    padding = list(range(kimi.vocab_size - PADDING, kimi.vocab_size))
    assert kimi.say(ASK).forbidden == [*kimi.bytewise("<|media_pad|>"), *padding]
    assert model(PLAIN).say(ASK).forbidden == padding


def test_kimi_marks_the_tools_and_each_message_but_no_note(model):
    kimi = model()
    history = [HI, kimi.say(ASK, KIMI_REPLY).as_message(), *(says("tool", "", tool_call_id=i) for i in "01")]
    reply = kimi.say(ASK | {"messages": history, "tool_choice": "required"})
    ends = [at + 1 for at, id in enumerate(reply.prompt) if [id] == kimi.bytewise("<|end_of_msg|>")]
    tools, _effort, *messages, _choice = ends
    assert len(messages) == len(history)
    assert reply.message_ends == [tools, *messages]


def test_a_template_marks_each_message(model):
    scripted = model(PLAIN)
    reply = scripted.say({"messages": [says("system", "a<|end|>"), HI, says("assistant", "b"), HI]})
    before = [scripted.show(reply.prompt[:end]) for end in reply.message_ends]
    assert [text.rsplit("\n")[-1] for text in before] == [
        f"{t}<|end|>" for t in ("a<|end|>", "Hi", "b", "Hi")
    ]


CALLED = says(
    "assistant", None, tool_calls=[{"id": "1", "function": {"name": "run", "arguments": '{"a":1}'}}]
)
ROUND = [HI, CALLED, says("tool", "RESULT", tool_call_id="1")]


@pytest.mark.parametrize("template", [PLAIN, FOREIGN], ids=["no tools", "another syntax"])
def test_the_convention_speaks_for_a_template_that_cannot(model, template):
    more = says("system", "", tools=[declare("later")])
    messages = [says("system", "RULES"), *ROUND, says("user", "MORE"), more]
    turns = model(template).prompt(ASK | {"messages": messages}).split("<|start|>")[1:]
    system, *examples, asked, called, answered, extended, _ = turns
    assert system.startswith("system\nRULES\n\n")
    assert all(json.dumps(tool["function"]) in system for tool in TOOLS)
    assert [turn.split("\n")[0] for turn in examples] == ["user", "assistant"] * 4
    assert examples[-1] == f"assistant\n{tagged('{}', 'mcp__a.b-c')}<|end|>"
    assert asked == "user\nHi<|end|>"
    assert called == "assistant\n" + tagged('{"a":1}') + "<|end|>"
    assert answered == "user\nThe tool's result: RESULT\n\nMORE<|end|>"
    assert extended.startswith("system\n")
    assert '"later"' in extended


def test_the_convention_needs_no_system_role(model):
    strict = "{{ raise_exception('no') if messages[0].role == 'system' }}" + PLAIN
    first = model(strict).prompt(ASK).split("<|start|>")[1]
    assert first.startswith("user\n")
    assert '"run"' in first
    assert first.endswith("?<|end|>")


@pytest.mark.parametrize("template", [TAGGED, BARE], ids=["tagged", "bare"])
def test_a_template_that_knows_tools_gets_them_all(model, template):
    later = declare("later")
    prompt = model(template).prompt(ASK | {"messages": [*ROUND, says("system", None, tools=[later])]})
    assert prompt.startswith(f"<|start|>{json.dumps([*TOOLS, later])}<|end|><|start|>user\nHi<|end|>")
    assert '{"a": 1}' in prompt
    assert prompt.endswith("<|start|>tool\nRESULT<|end|><|start|>assistant\n")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tool_choice": "required"}, "Call a tool"),
        ({"tool_choice": declare("run")}, "tool run"),
        ({"response_format": {"type": "json_object"}}, "JSON object"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {"a": 1}}}},
            '"a": 1',
        ),
    ],
)
def test_demands_change_only_the_end_of_a_templates_prompt(model, fields, words):
    scripted = model(PLAIN)
    start = scripted.prompt(ASK).removesuffix("<|end|><|start|>assistant\n")
    prompt = scripted.prompt(ASK | fields)
    assert prompt.startswith(start)
    assert words in prompt.removeprefix(start)


@pytest.mark.parametrize(
    ("template", "controls"),
    [(None, []), (PLAIN, []), (TAGGED, []), (TAGGED, MARKERS), (BARE, [])],
    ids=["kimi", "convention", "tagged", "control", "bare"],
)
def test_what_the_grammar_makes_of_noise_is_read_back(model, build_dir, template, controls):
    values = {"s": {"enum": ["</tool_call>", 'é"\n']}, "b": {"type": "boolean"}}
    schema = {"type": "object", "properties": values, "required": ["s", "b"], "additionalProperties": False}
    body = {
        "messages": [HI],
        "reasoning_effort": "none",
        "max_tokens": 400,
        "tools": [declare("f", parameters=schema)],
    }
    formatted = {
        "tool_choice": "none",
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}},
    }
    bodies = [
        body | fields | {"seed": seed}
        for seed in range(3)
        for fields in ({"tool_choice": declare("f")}, formatted)
    ]
    words = (word for body in bodies for word in ("generate", json.dumps(body)))
    library = Program(build_dir / "tests" / "call_library")
    lines = library(
        model(template, controls).folder, '{"random_weights": true, "threads": 1}', *words
    ).stdout.splitlines()
    replies = [json.loads(line.split("\t")[0]) for line in lines]
    assert [reply["finish_reason"] for reply in replies] == ["tool_calls", "stop"] * 3
    for reply in replies:
        [text] = [call["function"]["arguments"] for call in reply.get("tool_calls", [])] or [reply["text"]]
        value = json.loads(text)
        assert value == {"s": value["s"], "b": bool(value["b"])}
        assert value["s"] in values["s"]["enum"]
