"""What the grammars take and refuse, token by token, through tests/tools/follow_grammar.c."""

import datetime
import decimal
import enum
import json
import uuid
from typing import Annotated, Literal

import pydantic
import pytest

from support.program import Program
from support.schemas import json_format, random_schema, read_strictly, tool, validate
from support.scripted import Scripted
from test_replies import BARE, MARKERS, TAGGED, argument, call, tagged, xtml

ASK = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "none"}
END = xtml("«/response»«/message»")
FIELD = "response_format.json_schema.schema"
TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


@pytest.fixture
def follow(build_dir, tiny_k31):
    def run(*cases, model=tiny_k31):
        body = json.dumps({"model": str(model), "cases": cases})
        lines = Program(build_dir / "tests" / "follow_grammar")(input=body).stdout.splitlines()
        assert len(lines) == len(cases)
        return [json.loads(line) for line in lines]

    return run


@pytest.fixture
def check(follow):
    def run(request, good=(), bad=(), **options):
        (result,) = follow({"request": ASK | request, "texts": [*good, *bad]}, **options)
        assert "error" not in result, result["error"]
        whole = [
            text for text, verdict in zip([*good, *bad], result["texts"], strict=True) if verdict == "whole"
        ]
        assert whole == list(good)

    return run


def as_content(schema, *texts, **more):
    return {"request": ASK | json_format(schema), "texts": [text + END for text in texts], **more}


def calls(*bodies, content=""):
    return xtml(f"{content}«/response»«tools»{''.join(bodies)}«/tools»«/message»")


def kimi_call(value):
    def spell(key, member):
        text = member if isinstance(member, str) else json.dumps(member, ensure_ascii=False)
        key = key.replace("&", "&amp;").replace('"', "&quot;")
        return argument(key, TYPE_NAMES.get(type(member), "null"), text)

    return calls(call("".join(spell(*member) for member in value.items())))


def both_ways(seeds, **more):
    """Each seed's value as content, in two spellings, and as a call."""
    for schema, value in map(random_schema, seeds):
        texts = [json.dumps(value, ensure_ascii=False, separators=s) for s in [(",", ":"), (", ", ": ")]]
        yield as_content(schema, *texts, **more)
        yield {
            "request": ASK | {"tools": [tool("run", schema, strict=True)]},
            "texts": [kimi_call(value)],
            **more,
        }


def check_all_whole(follow, cases, **options):
    cases = list(cases)
    for case, result in zip(cases, follow(*cases, **options), strict=True):
        assert set(result.get("texts", [result.get("error")])) == {"whole"}, json.dumps(case)
        assert result["wrong_masks"] == 0


def check_walks(result, schema, oracle=validate):
    assert "error" not in result, result["error"]
    assert result["walks"]
    for walk in result["walks"]:
        assert walk["end"] != "dead end", (schema, walk)
        if walk["end"] == "whole":
            assert walk["is_utf8"]
            oracle(read_strictly(walk["text"].removesuffix(END)), schema)
    return sum(walk["end"] == "whole" for walk in result["walks"])


def test_valid_values_are_taken(follow):
    check_all_whole(follow, both_ways(range(300)))


def test_masks_agree_with_trying_each_token_of_smollm2(follow, smollm2):
    cases = [
        as_content(schema, check_masks=True) | {"texts": [json.dumps(value, ensure_ascii=False)]}
        for schema, value in map(random_schema, range(12))
    ]
    check_all_whole(follow, cases, model=smollm2)


def test_masks_agree_with_trying_each_token_of_kimi(follow, shared_data):
    long = as_content({"type": "string", "maxLength": 400}, json.dumps("some words " * 36), check_masks=True)
    check_all_whole(follow, [long, *both_ways(range(2), check_masks=True)], model=shared_data / "tokenizer")


def test_random_walks_end_valid(follow):
    schemas = [random_schema(seed)[0] for seed in range(1000, 1200)]
    results = follow(*(as_content(schema, walks=3) for schema in schemas))
    assert sum(map(check_walks, results, schemas)) > 540


def array(items, **more):
    return {"type": "array", "items": items, **more}


def record(required="", **properties):
    return {"type": "object", "properties": properties, "required": required.split()}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
NODE = {"$ref": "#"}
WIDE = {f"p{i}": {"const": 0} for i in range(70)}

# A schema, texts that it takes, and texts that it refuses. A space parts the texts.
KEYWORDS = [
    (INTEGER, "0 -12 9007199254740993", "01 -0 1.5 1e3 +1 -"),
    ({"type": "number"}, "0.30000000000000004 -1.5e-07 6.02E+23", "1. .5 1e999 NaN 1e"),
    ({"type": "integer", "exclusiveMinimum": 9, "maximum": 120.5}, "10 99 120", "9 121 1 1000"),
    (
        {"type": "integer", "minimum": -(2**63), "exclusiveMaximum": -(2**63) + 1},
        str(-(2**63)),
        str(1 - 2**63),
    ),
    ({"type": "integer", "minimum": 0, "maximum": 2**64 - 1}, str(2**63), "-1"),
    (
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.1},
        "0.05 0.000001",
        "0 0.0 0.1 0.099999999999999999",
    ),
    ({"type": "number", "minimum": -2.5, "maximum": -2.5}, "-2.5 -2.50", "-2 -2.51"),
    ({"type": "number", "minimum": 1, "maximum": 500}, "4e2 2e0", "6e2 1e-1"),
    ({"type": "integer", "multipleOf": 7, "minimum": 90, "maximum": 110}, "91 105", "90 112"),
    ({"type": "number", "multipleOf": 0.01}, "1.25 -3", "1.255 0.07"),
    (STRING, r'"" "\u00e9\ud83d\ude42\/" "é"', r'"\ud83d" "\ude42" "\ud83dx" "\x41" "a' + ' "\n"'),
    ({"type": "string", "minLength": 2, "maxLength": 2}, r'"🙂é" "\ud83d\ude42\n"', '"🙂" "abc"'),
    ({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 5}, '"abab"', '"ab" "ababab"'),
    ({"type": "string", "pattern": r"(^|/)a\.b$"}, '"a.b" "x/a.b"', '"xa.b" "a.bc"'),
    ({"type": "string", "pattern": r"^[\w-]{1,3}?[^\s\d]$"}, '"a-é"', '"a1" "é-" "a٣"'),
    ({"type": "string", "pattern": r"^(?!\.)(?!.*\.\.)[a-z.]+$"}, '"a.b."', '".a" "a..b"'),
    ({"type": "string", "format": "date"}, '"2000-02-29"', '"1900-02-29" "2025-04-31" "0000-01-01"'),
    ({"type": "string", "format": "password"}, '"x"', "1"),
    (
        {"enum": ["a", "bb", 3, 4.0, [1]], "type": ["string", "integer"], "minLength": 2},
        '"bb" 3 4.0',
        '"a" [1]',
    ),
    ({"allOf": [{"enum": [1, 2]}, {"enum": [2.0, 3]}]}, "2", "1 3"),
    (array(INTEGER, minItems=2, maxItems=3), "[1,2] [1,2,3]", "[1] [1,2,3,4] [1,2,]"),
    ({"prefixItems": [STRING, False]}, '[] ["a"]', '["a",1]'),
    (array(STRING, uniqueItems=True), '["a","ab"]', r'["a","\u0061"]'),
    (
        array({"type": "string", "pattern": "^[ab]{2}$"}, uniqueItems=True, minItems=4),
        '["aa","bb","ba","ab"]',
        '["aa"]',
    ),
    (array({"type": "integer", "minimum": -1, "maximum": 2}, uniqueItems=True), "[2,-1]", "[2,2] [3]"),
    (
        record("b", a=INTEGER, b=INTEGER),
        '{"b":1,"a":2} {"a":2,"b":1}',
        '{"a":2} {"b":1,"b":1} {"b":1,"c":1} {"b":1,}',
    ),
    (record("p69", **WIDE) | {"minProperties": 69}, "", '{"p69":0}'),
    ({"required": list(WIDE), "properties": WIDE}, json.dumps(dict.fromkeys(WIDE, 0), separators=",:"), "{}"),
    (
        record(a=STRING) | {"additionalProperties": INTEGER},
        '{"b":1,"a":"x"}',
        r'{"a":1} {"b":1,"b":2} {"\u0061":1}',
    ),
    ({"propertyNames": {"pattern": "^[xy]$"}, "minProperties": 2}, '{"y":1,"x":2}', '{"x":1} {"x":1,"z":1}'),
    ({"propertyNames": {"enum": ["x", "y"]}, "maxProperties": 1}, '{"y":1} {}', '{"z":1} {"x":1,"y":1}'),
    (
        {"patternProperties": {"^n": INTEGER}, "properties": {"no": {"minimum": 5}}},
        '{"n1":1,"no":5}',
        '{"n":""} {"no":5.5}',
    ),
    ({"$ref": "#/definitions/a~1b", "maximum": 3, "definitions": {"a/b": INTEGER}}, "3", "4 2.5"),
    ({"allOf": [record("a", a=INTEGER), record("b", b=STRING)]}, '{"b":"","a":1}', '{"a":1}'),
    (record(a=INTEGER, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, '{"b":1}', "{}"),
    ({"oneOf": [record("a", a=INTEGER), record("b", b=INTEGER), STRING]}, '{"a":1} ""', '{"a":1,"b":1}'),
    ({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}, "1 3", "2"),
    ({"oneOf": [INTEGER | {"maximum": 0}, INTEGER | {"minimum": 10}]}, "0 10", "5"),
    ({"anyOf": [{"not": {}}, {"type": ["null", "boolean"], "not": {"const": True}}]}, "null false", "true 1"),
    (record(never=record("x", x=False), next=NODE), '{"next":{"next":{}}}', '{"never":{}}'),
]


@pytest.mark.parametrize(("schema", "good", "bad"), KEYWORDS, ids=lambda value: str(value)[:30])
def test_keywords(check, follow, schema, good, bad):
    check(json_format(schema), *([text + END for text in texts.split(" ") if text] for texts in (good, bad)))
    assert check_walks(follow(as_content(schema, walks=40))[0], schema) > 30


@pytest.mark.parametrize(
    "name", ["date-time", "time", "duration", "email", "hostname", "ipv6", "uri-reference"]
)
def test_formats_can_be_finished(follow, name):
    schema = {"type": "string", "format": name}

    def oracle(value, _):
        validate(value, schema)
        known = {"date-time": pydantic.AwareDatetime, "time": datetime.time}
        pydantic.TypeAdapter(known.get(name, str)).validate_python(value)

    assert check_walks(follow(as_content(schema, walks=20))[0], schema, oracle) > 15


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"allOf": [STRING], "nullable": True}, "null", "1"),
        ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        ({"type": "array", "items": [STRING], "additionalItems": INTEGER}, '["a",1]', '["a","b"]'),
        ({"type": "string", "pattern": r"^\p{Lu}\p{L}+$"}, '"Éa时"', '"éa"'),
    ],
)
def test_other_dialects(check, schema, good, bad):
    check(json_format(schema), [good + END], [bad + END])


class Colour(enum.Enum):
    RED = "red"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, pydantic.Field(gt=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list["Dog"] = []


class Owner(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    id: uuid.UUID
    seen: datetime.datetime | None
    price: decimal.Decimal
    tags: set[str]
    scores: dict[Colour, tuple[int, float]]
    notes: dict[str, Colour]


def test_what_pydantic_emits(follow):
    seen = datetime.datetime(2026, 1, 2, tzinfo=datetime.timezone.utc)
    owner = Owner(
        pet=Dog(friends=[Dog()]),
        id=uuid.UUID(int=7),
        seen=seen,
        price="1.50",
        tags={"a", "b"},
        scores={"red": (1, 0.5)},
        notes={"x": "red"},
    )
    schema = Owner.model_json_schema()
    (result,) = follow(as_content(schema, owner.model_dump_json(), walks=20))
    assert check_walks(result, schema) > 15
    assert result["texts"] == ["whole"]


def test_long_and_ambiguous_values(check):
    branches = [record("l op", l=NODE, op={"const": op}) for op in "+-*/"]
    deep = '{"l":' * 60 + "1" + ',"op":"*"}' * 60
    check(json_format({"anyOf": [*branches, INTEGER]}), [deep + END], [deep.replace("*", "%", 1) + END])
    many = json.dumps([{f"key {i}": "word " * i for i in range(60)}] * 3)
    check(json_format(array({"type": "object"})), [many + END], [many.replace("key 59", "key 0") + END])


def test_a_wide_recursive_union(check):
    schema = {"oneOf": [record("t", t={"const": i}, next=NODE) for i in range(100)]}
    check(json_format(schema), ['{"next":{"t":99},"t":0}' + END], ['{"t":100}' + END])


CHOICES = {"anyOf": [{"minimum": 0}, {"maximum": 9}]}
UNUSABLE = [
    (record(a={"type": "text"}), ".properties.a.type must be one of"),
    (record(a={"minLength": -1}), ".properties.a.minLength must be a whole"),
    ({"properties": {"a": 3}}, ".properties must be an object of schemas"),
    ({"items": {"$ref": "#/$defs/gone"}}, ".items.$ref points to #/$defs/gone"),
    ({"$ref": "other.json"}, ".$ref must point into this schema"),
    ({"anyOf": [NODE, STRING]}, " refers to itself"),
    (record("next", next=NODE), " allows no value"),
    (INTEGER | {"minimum": 0.2, "maximum": 0.8}, " allows no value"),
    ({"pattern": "^(ab)+$", "minLength": 3, "maxLength": 3}, " allows no value"),
    (array({"type": "boolean"}, uniqueItems=True, minItems=3), " allows no value"),
    ({"anyOf": [{"if": STRING}]}, ".anyOf[0].if is a keyword that cairn cannot enforce"),
    (array({"type": "object"}, uniqueItems=True), ".uniqueItems can be enforced only"),
    ({"oneOf": [STRING, {"pattern": "a"}]}, ".oneOf[1] is ruled out"),
    ({"pattern": r"(a)\1"}, ".pattern uses a back-reference"),
    ({"pattern": "(a"}, ".pattern has a ( that is not closed"),
    ({"pattern": "a.{30}$"}, ".pattern is too intricate"),
    ({"pattern": "^a+$", "minLength": 10**9}, " is too large"),
    ({"allOf": [dict(CHOICES) for _ in range(40)]}, " has more than 4096 alternatives"),
    ({"properties": {f"p{i}": STRING for i in range(100000)}}, " is too large"),
    ({"enum": list(range(30000))}, " lists more than 20000 values"),
]


@pytest.mark.parametrize(("schema", "message"), UNUSABLE, ids=lambda value: str(value)[:30])
def test_unusable_schemas(follow, check, schema, message):
    assert follow(as_content(schema))[0]["error"].startswith(FIELD + message)
    check({"tools": [tool("run", schema)]}, ["text" + END])
    check({"tools": [tool("run", schema, strict=False)]}, [kimi_call({"any": [1]})])


def test_a_tool_that_is_strict_by_default_is_enforced_as_far_as_it_can_be(follow, check):
    schema = record("a", a={"type": "string", "pattern": r"\bx", "maxLength": 2, "if": {}})
    check({"tools": [tool("run", schema)]}, [kimi_call({"a": "y"})], [kimi_call({"a": "yyy"}), kimi_call({})])
    (result,) = follow({"request": ASK | {"tools": [tool("run", schema, strict=True)]}})
    assert result["error"].startswith("tools[0].function.parameters.properties.a.if ")


def test_a_plain_request_has_no_grammar(follow):
    assert [r["is_free"] for r in follow({"request": ASK}, as_content(STRING))] == [True, False]


TOOLS = {"tools": [tool("run", record("n", n=INTEGER, s=STRING)), tool("rest", record())]}
RUN, REST = call(argument("n", "number", "1")), call("", "rest")
OBJECT = {"response_format": {"type": "json_object"}}


def test_kimi_calls(check):
    raw = call(argument("s", "string", 'say "\\n"\n') + argument("n", "number", "1"))
    wrong = [
        call("", "other"),
        call(""),
        call(argument("n", "string", "1")),
        call(argument("n", "number", "1.5")),
        call(argument("n", "number", "1") * 2),
        call(argument("x", "number", "1"), "rest"),
        "",
    ]
    check(
        TOOLS,
        ["any text" + END, calls(raw, call("", "rest", 2), content="Sure.")],
        [calls(body) for body in wrong],
    )
    check(TOOLS | {"tool_choice": "required"}, [calls(REST)], [END, "text" + END])
    check(
        TOOLS | {"tool_choice": {"type": "function", "function": {"name": "run"}}},
        [calls(RUN)],
        [calls(REST)],
    )
    check(TOOLS | {"tool_choice": "none"}, ["text" + END], [calls(RUN)])
    check(TOOLS | {"parallel_tool_calls": False}, [calls(RUN)], [calls(RUN, call("", "rest", 2))])
    check(TOOLS | OBJECT, ['{"a": 1}' + END, calls(RUN)], ["text" + END, "[]" + END, END])


def test_kimi_calls_are_numbered_as_the_next_prompt_will_be(check):
    numbered = [call("", "rest", i) for i in range(1, 21)]
    check(TOOLS, [calls(*numbered)], [calls(numbered[1]), calls(numbered[0], numbered[0])])


def test_kimi_reasoning_is_free_and_ends_in_one_way(check):
    thought = 'Hm {"x\n' + xtml("«/think»«response»")
    check(OBJECT | {"reasoning_effort": "low"}, [thought + "{}" + END], [thought + END, "Hm", "Hm" + END])


@pytest.mark.parametrize("controls", [[], MARKERS], ids=["spelled", "control tokens"])
def test_tagged_calls(check, build_dir, tmp_path, controls):
    Scripted(build_dir, tmp_path, TAGGED, ["<|im_end|>", *controls])
    ask = TOOLS | {"reasoning_effort": "low"}
    run, rest, thought = tagged('{"n": 1}'), tagged("{}", "rest"), "<think>\nIs it {\n</think>\n\n"
    wrong = [tagged("{}"), tagged("{}", "other"), "a <<tool_call>b", run + "text"]
    check(ask, ["a <tool> b", f"Sure.\n{run}\n{rest}", thought + run], wrong, model=tmp_path)
    check(
        ask | {"tool_choice": "required"}, [run, thought + run], ["text", thought, "<think>"], model=tmp_path
    )
    check(ask | {"tool_choice": "none"}, ["text"], [run], model=tmp_path)
    check(ask | {"parallel_tool_calls": False}, [run], [f"{run}\n{rest}"], model=tmp_path)
    check(ask | OBJECT, [thought + "{}", "{}", run], [thought + "text"], model=tmp_path)


def test_bare_calls(check, build_dir, tmp_path):
    Scripted(build_dir, tmp_path, BARE, ["<|im_end|>"])
    run = '{"name": "run", "parameters": {"n": 1}}'
    wrong = [run.replace("1", '"1"'), '\n{ "name": "run", "parameters": {}}', run + "text"]
    check(TOOLS, [run, 'text {"name": 1}', '{"a": 1}'], wrong, model=tmp_path)
    check(TOOLS | {"tool_choice": "required"}, [run], ["text"], model=tmp_path)
