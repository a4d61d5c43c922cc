"""Random JSON Schemas, each made together with a value that obeys it, and a strict reader of JSON."""

import json
import math
import random

import jsonschema

NAMES = ["id", "name", "kind", "value", "items", "next", "größe", "a b", 'q"&', "n", "name2", "时间"]
WORDS = ["", "red", "reddish", "Oslo", 'say "hi"', "a\\b", "two\nlines", "naïve", "价格", "🙂 ok", "<b>&</b>"]
PATTERNS = {
    r"^[a-z]{2,5}-\d+$": "abc-42",
    r"^#[0-9a-fA-F]{6}$": "#00ffAA",
    r"^(GET|POST) /\S*$": "GET /é?x=1",
    r"^[^,]+,\w+$": 'a"é,b_1',
    r"^(?=.*\d)[a-z\d]{3,8}$": "ab1",
    r"^\D\W?$": "é!",
    r"[A-Z]": "an X",
}
FORMATS = {
    "date": "2024-02-29",
    "date-time": "2026-12-31T23:59:59.5+01:00",
    "time": "08:30:00Z",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "email": "first.last+tag@mail.example.org",
    "ipv4": "192.0.2.255",
    "ipv6": "2001:db8::8a2e:370:7334",
    "uri": "https://example.org:8080/a%20b?q=1#top",
}


class Generator:
    """Each method returns a schema and a value that obeys it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.definitions = {}

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def string(self, _depth):
        if self.maybe(0.15):
            pattern, value = self.random.choice(list(PATTERNS.items()))
            schema = {"pattern": pattern}
        elif self.maybe(0.15):
            name, value = self.random.choice(list(FORMATS.items()))
            schema = {"format": name}
        else:
            schema, value = {}, self.random.choice(WORDS)
        if self.maybe(0.3):
            schema["minLength"] = max(0, len(value) - self.random.randrange(3))
        if self.maybe(0.3):
            schema["maxLength"] = len(value) + self.random.choice([0, 1, 40])
        return {"type": "string", **schema}, value

    def number(self, _depth):
        whole = self.maybe()
        value = self.random.randint(-999, 999) * self.random.choice(
            [1, 1, 10**9] if whole else [1, 0.01, 0.25]
        )
        schema = {"type": "integer" if whole else "number"}
        for sign, inclusive, exclusive in (
            (-1, "minimum", "exclusiveMinimum"),
            (1, "maximum", "exclusiveMaximum"),
        ):
            if self.maybe(0.3):
                schema[inclusive] = value + sign * self.random.choice([0, 0.5, 7, 1000])
            elif self.maybe(0.3):
                schema[exclusive] = value + sign * self.random.choice([0.001, 1, 50])
        divisor = self.random.choice([2, 3, 5, 0.25, 0.01])
        if self.maybe(0.3) and value / divisor == round(value / divisor) and round(value, 2) == value:
            schema["multipleOf"] = divisor
        return schema, value

    def constant(self, _depth):
        pool = [*WORDS, 0, -7, 2.5, True, False, None, [1, "a"], {"k": [None]}]
        values = self.random.sample(pool, self.random.randint(1, 5))
        return ({"const": values[0]} if self.maybe(0.3) else {"enum": values}), values[0]

    def flag(self, _depth):
        return self.random.choice(
            [
                ({"type": "boolean"}, True),
                ({"type": "null"}, None),
                ({"type": ["string", "null"]}, "x"),
                ({}, [1e-07]),
            ]
        )

    def array(self, depth):
        if self.maybe(0.2):
            schemas, values = zip(*(self.any(depth - 1) for _ in range(2)), strict=True)
            return {"type": "array", "prefixItems": list(schemas), "items": False}, list(values)
        if self.maybe(0.15):
            items, values = self.random.choice(
                [
                    ({"type": "string"}, ["a", "ab"]),
                    ({"enum": [1, 10, "x"]}, [10, 1]),
                    ({"type": "integer"}, [12, 1]),
                ]
            )
            return {"type": "array", "items": items, "uniqueItems": True, "minItems": 2}, values
        items, value = self.any(depth - 1)
        n = self.random.randrange(4)
        bounds = {"minItems": self.random.randint(0, n), "maxItems": n + self.random.randrange(3)}
        return {"type": "array", "items": items} | {k: v for k, v in bounds.items() if self.maybe()}, [
            value
        ] * n

    def object(self, depth):
        members = {name: self.any(depth - 1) for name in self.random.sample(NAMES, self.random.randint(1, 5))}
        required = [name for name in members if self.maybe(0.7)]
        schema = {
            "type": "object",
            "properties": {k: s for k, (s, _) in members.items()},
            "required": required,
        }
        written = [name for name in members if name in required or self.maybe()]
        value = {name: members[name][1] for name in self.random.sample(written, len(written))}
        if self.maybe(0.2):
            schema["additionalProperties"], value["extra"] = self.any(depth - 1)
        elif self.maybe():
            schema["additionalProperties"] = False
        return schema, value

    def union(self, depth):
        if self.maybe(0.3):
            branches = [self.object(depth - 1) for _ in range(2)]
            for i, (schema, _) in enumerate(branches):
                schema["properties"]["tag"] = {"const": i}
                schema["required"].append("tag")
            return {"oneOf": [schema for schema, _ in branches]}, {"tag": 1, **branches[1][1]}
        branches = [self.any(depth - 1) for _ in range(self.random.randint(2, 3))]
        return {"anyOf": [schema for schema, _ in branches]}, self.random.choice(branches)[1]

    def reference(self, depth):
        schema, value = self.any(depth - 1)
        name = f"d{len(self.definitions)}"
        ref = {"$ref": f"#/$defs/{name}"}
        if self.maybe():
            link, empty = self.random.choice(
                [({"type": "array", "items": ref}, []), ({"anyOf": [ref, {"type": "null"}]}, None)]
            )
            schema = {"type": "object", "properties": {"v": schema, "sub": link}, "required": ["v", "sub"]}
            leaf = {"v": value, "sub": empty}
            value = {"sub": leaf if empty is None else [leaf, leaf], "v": value}
        self.definitions[name] = schema
        return ({"allOf": [ref], "description": "wrapped"} if self.maybe(0.2) else ref), value

    def any(self, depth):
        kinds = [self.string, self.string, self.number, self.number, self.constant, self.flag]
        if depth > 0:
            kinds += [self.array, self.array, self.object, self.union, self.reference]
        return self.random.choice(kinds)(depth)


def random_schema(seed, depth=3):
    """The schema is of an object."""
    generator = Generator(seed)
    schema, value = generator.object(depth)
    schema["$defs"] = generator.definitions
    validate(value, schema)
    return schema, value


def validate(value, schema):
    validator = jsonschema.Draft202012Validator
    validator(schema, format_checker=validator.FORMAT_CHECKER).validate(value)


def read_strictly(text):
    """Refuses what Python would let pass: repeated keys, infinities and half a surrogate pair."""

    def to_object(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    def to_float(digits):
        assert math.isfinite(float(digits)), text
        return float(digits)

    value = json.loads(text, object_pairs_hook=to_object, parse_float=to_float, parse_constant=to_float)
    json.dumps(value, ensure_ascii=False).encode()
    return value


def json_format(schema):
    return {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "s", "strict": True, "schema": schema},
        }
    }


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}
