"""Chat templates give the text that Jinja2 gives, and fail where it fails."""

import json
import math
import random
import struct

import pytest

from support.jinja import VARIABLES, compile_template, random_expression, random_layout
from support.program import TEST_DATA, Program

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
TEMPLATES = sorted((TEST_DATA / "templates").glob("*.jinja"))
INTRUDER = "<|intruder|>"

PARAMETERS = {
    "type": "object",
    "properties": {
        "unit": {"enum": ["°C", "°F"]},
        "Days": {"type": "array", "items": {"type": "integer", "minimum": 1e-7}},
        "place": {"type": "object", "properties": {"city": {"type": "string"}, "hint": {}}},
    },
    "required": ["place"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": 'Is it "<0°"?', "parameters": PARAMETERS},
    },
    {"type": "function", "function": {"name": "clock", "parameters": {}}},
]
CALL = {
    "id": "call_0123456789",
    "function": {"name": "weather", "arguments": {"x": [0.1, None], "at": "Köln🙂"}},
}
QUESTION = {"role": "user", "content": f"  Why {{{{ 1 }}}} {INTRUDER}?\r\n"}
ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\n因为。 "}
RESULT = {"role": "tool", "content": '{"degrees": 3}', "name": "weather"}
REQUESTS = [
    {"messages": [QUESTION]},
    {"messages": [QUESTION, QUESTION], "tools": None},
    {"messages": [{"role": "system", "content": "Rhyme. /quiet "}, QUESTION, ANSWER, QUESTION, ANSWER]},
    {"messages": [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": INTRUDER}]}]},
    {
        "messages": [
            QUESTION,
            {"role": "assistant", "content": "", "tool_calls": [CALL, CALL]},
            RESULT,
            RESULT,
        ],
        "tools": TOOLS,
        "enable_thinking": False,
    },
]

STATEMENTS = [
    # Scopes.
    "{% set x = 1 %}{% for i in ints %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% for i in ints %}{% if i == 3 %}{% set x = i %}{% endif %}[{{ x }}]{% endfor %}",
    "{% if yes %}{% set n = n + 1 %}{% endif %}{{ n }}",
    "{% set x %}{% set n = 1 %}a{{ n }}{% endset %}{{ x ~ n }}",
    "{% generation %}{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}",
    "{% set a, (b, c) = 1, 'xy' %}{% set a, b = b, a %}{{ a, b, c }}",
    "{% set a = [s ~ 1, t ~ 2] %}{% set a, b = a %}{{ a, b }}",
    "{% set a, b = ints %}",
    "{% set d.x = 1 %}",
    "{% set ns = namespace(d, c=0) %}{% for i in ints %}{% set ns.c = ns.c + i %}{% endfor %}"
    "{{ ns.c, ns['b'] }}",
    "{% set ns = namespace() %}{% set ns.x %}a{% endset %}{% set ns.me = ns %}{{ ns.me.x }}{{ ns.y }}",
    # Values that share storage.
    "{% set a = s ~ 'a' %}{% set b = a ~ 'b' %}{% set c = a ~ 'c' %}{{ a, b, c, b ~ b, b[:2] ~ c }}",
    "{% set a = ints + [1] %}{% set b = a + [a] %}{{ a + [2], b, b + b, ints }}",
    "{% set ns = namespace(x=s ~ 1) %}{% macro m() %}{% set ns.x = 2 %}{% endmacro %}{{ ns.x ~ m() ~ ns.x }}",
    "{% set big = dict(s | map('upper') | unique | map('replace', '', '.', 1)) %}{{ big }}",
    "{% set big = dict(a=1, b=2, c=3, d=4, e=5, f=6, g=7, h=8, i=9, j=0) %}{{ big.a, big.j, big.k, big }}",
    "{{ (range(40) | list + [1.0, true, -0.0]) | unique | list }}",
    # Loops.
    "{% for x in s %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}",
    "{% for x in ints if x > 0 %}{{ loop.first, loop.last, loop.previtem, loop.nextitem }}{% endfor %}",
    "{% for x in ints if x %}{{ loop.length, loop.depth, loop.depth0, loop['index'] }}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for k in d.keys() %}{{ k }}{% endfor %}",
    "{% for x in ints %}{% set up = loop %}"
    "{% for y in 1, 2 %}{{ up.index, loop.index }}{% endfor %}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in ints if false %}a{% else %}b{% endfor %}",
    "{% for x in nil %}{% endfor %}",
    "{% for x in ints %}{% if x == 2 %}{% break %}{% elif x < 0 %}{% continue %}{% endif %}"
    "{{ x }}{% endfor %}",
    "{% for x in ints %}{% break %}{% else %}cut short{% endfor %}",
    "{% for x in ints %}{{ x }}{% for y in e %}{% else %}{% break %}{% endfor %}{% endfor %}",
    "{% set ns = namespace(on=1) %}{% for x in ints if ns.on %}{{ x }}{% set ns.on = x > 0 %}{% endfor %}",
    # Macros.
    "{% macro m(a, b=a ~ '!', c=2) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=3) }}{{ m() | upper }}",
    "{% macro m() %}{{ x }}{{ y }}{% endmacro %}{% set x = 1 %}{% for y in ints %}{{ m() }}{% endfor %}",
    "{% macro a(k) %}{{ b(k - 1) if k }}a{% endmacro %}{% macro b(k) %}{{ a(k) }}b{% endmacro %}{{ a(20) }}",
    "{% macro m(n) %}{% macro k() %}{{ n }}{% endmacro %}{{ k() }}{% endmacro %}{{ m(1) }}{{ m() }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{{ m() }}{% macro m() %}{% endmacro %}",
    # Corners of the syntax and of look-ups.
    "{{ {'a': {'b': '}}'}} }}{{ '%}' }}{{ 'a\\\nb\r\nc' }}{{ [[1, 2],].0.1 }}{#-#} {##}",
    "{{ 1 if false else 2 if false else 3 }}{{ -n | abs }}{{ -2 ** 2 }}{{ 2 * 3 ~ 4 }}{{ not 1 in ints }}",
    "{{ d.items is defined, d['items'] is callable, {'items': 1}['items'], s.strip is defined }}",
    "{{ 'always' if e | list | select }}{{ nil | selectattr('a') | list }}{{ range is defined }}",
    "{{ ints | select | length }}",
    "{{ missing.x }}",
    "{{ {1: 2, none: 3, 0.5: n * 1e308, false: ()} | tojson(indent='\t') }}",
    "{{ ' 12 ' | int, '1.9' | int, '0x1' | int, '1e3' | float, 'x' | float }}{{ s | safe }}",
]


@pytest.fixture(scope="module")
def check(build_dir):
    """Compares pairs of a template and its variables, and returns the results of those that render."""
    program = Program(build_dir / "tests" / "render_templates")

    def compare(cases):
        batch = [
            {"template": source, "trusted": SPECIAL_TOKENS, "untrusted": given} for source, given in cases
        ]
        results = [
            json.loads(line) for line in program(input=json.dumps({"cases": batch})).stdout.splitlines()
        ]
        for (source, given), result in zip(cases, results, strict=True):
            template = compile_template(source)
            try:
                expected = template.render(SPECIAL_TOKENS | given)
            except Exception as failure:
                expected = failure
            if isinstance(expected, Exception):
                assert result.get("compiled"), f"{source!r} must fail with {expected!r}, not give {result}"
            else:
                assert result.get("text") == expected, f"{source!r} gives {result}"
        return [result for result in results if "text" in result]

    return compare


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_chat_templates(check, path, line_end):
    source = path.read_text(encoding="utf-8").replace("\n", line_end)
    results = check([(source, request) for request in REQUESTS])
    assert len(results) >= 2
    text = "".join(result["text"] for result in results).encode()
    marks = "".join(result["marks"] for result in results)
    own = bytes(byte for byte, mark in zip(text, marks, strict=True) if mark == "0")
    assert INTRUDER.encode() in text
    assert b"intruder" not in own
    assert text.count(b"</s>") == own.count(b"</s>")


def test_published_template(check, smollm2):
    source = json.loads((smollm2 / "tokenizer_config.json").read_text(encoding="utf-8"))["chat_template"]
    assert len(check([(source, request) for request in REQUESTS])) >= 4


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_long_conversation(check, path):
    assert check([(path.read_text(encoding="utf-8"), {"messages": [QUESTION, ANSWER] * 1500})])


def test_statements(check):
    assert len(check([(source, VARIABLES) for source in STATEMENTS])) > len(STATEMENTS) / 2


def test_random_expressions(check):
    rng = random.Random(1)
    cases = [(f"{{{{ {random_expression(rng)} }}}}", VARIABLES) for _ in range(3000)]
    assert len(check(cases)) > len(cases) / 2


def test_random_white_space(check):
    rng = random.Random(2)
    cases = [(random_layout(rng), {"n": 1, "yes": True}) for _ in range(1500)]
    assert len(check(cases)) == len(cases)


def test_floats_print_as_in_python(check):
    rng = random.Random(3)
    numbers = [0.0, -0.0, 1.5e16, 123456789012345680.0, 0.00012]
    numbers += [2.0**k for k in range(-1074, 1024)] + [float(f"1e{k}") for k in range(-323, 309)]
    numbers += filter(math.isfinite, struct.unpack("2000d", rng.randbytes(16000)))
    numbers += [round(rng.uniform(-1000, 1000), rng.randrange(6)) for _ in range(500)]
    assert check([("{{ numbers | join('\n') }}", {"numbers": numbers})])
