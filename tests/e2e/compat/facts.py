"""The files of tests/compat/surface. A line is `SUBJECT: VALUE | VALUE`, and each value is a promise."""

import json
import re

from support.program import ROOT

RECORD = ROOT / "tests/compat"
RELEASE = RECORD / "release.txt"
RECORD_COMMAND = "build/venv/bin/python tests/e2e/record_compat.py"

# Members whose keys are the user's or the model's; and those whose values programs compare.
OPAQUE = {"parameters", "schema", "input", "input_schema", "metadata", "logit_bias", "top_logprobs"}
ENUMS = {"object", "role", "finish_reason", "stop_reason", "code", "param"}
TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class Facts(dict):
    """{subject: the set of its values}"""

    @classmethod
    def read(cls, name):
        path, facts = RECORD / "surface" / f"{name}.txt", cls()
        for line in path.read_text().splitlines() if path.exists() else []:
            subject, _, values = f"{line} ".partition(": ")
            facts.add(subject, *filter(None, values.strip().split(" | ")))
        return facts

    def write(self, name):
        (RECORD / "surface" / f"{name}.txt").write_text("".join(f"{line}\n" for line in self.lines()))

    def lines(self):
        return [f"{subject}: {' | '.join(sorted(self[subject]))}".rstrip() for subject in sorted(self)]

    def add(self, subject, *values):
        self.setdefault(subject, set()).update(map(str, values))

    def merge(self, other):
        for subject, values in other.items():
            self.add(subject, *values)

    def __sub__(self, other):
        return Facts(
            (subject, values - other.get(subject, set()))
            for subject, values in self.items()
            if subject not in other or values - other[subject]
        )

    def add_shape(self, subject, value, path="", key=None, enums=ENUMS):
        """Every field of a JSON value, with its type. A null shows only that its field is there."""
        if path and value is None:
            self.add(f"{subject} {path}")
        elif path and not (isinstance(value, dict) and path.endswith("[]") and key not in OPAQUE):
            is_enum = key in enums and isinstance(value, str)
            self.add(f"{subject} {path}", json.dumps(value) if is_enum else TYPES[type(value)])
        if isinstance(value, list):
            for item in value:
                self.add_shape(subject, item, f"{path}[]", None if has_fixed_keys(item) else key, enums)
        elif isinstance(value, dict) and key not in OPAQUE:
            if is_typed := isinstance(value.get("type"), str):
                self.add(f"{subject} {(path := f'{path}<' + value['type'] + '>')}")
            for name, member in value.items():
                if not (is_typed and name == "type"):
                    self.add_shape(subject, member, f"{path}.{name}", name, enums)


def has_fixed_keys(item):
    """A chat's `top_logprobs` has records, where a completion's has tokens for keys."""
    return isinstance(item, dict) and "logprob" in item


def literals(*patterns):
    """The one-word strings of these sources. They are only guesses, for the running program to confirm."""
    texts = [path.read_text() for pattern in patterns for path in (ROOT / "src").glob(pattern)]
    return {word for text in texts for word in re.findall(r'"([\w/.-]+)"', text)}


def documented(*patterns):
    """The words that these pages set as code."""
    texts = [path.read_text() for pattern in patterns for path in ROOT.glob(pattern)]
    spans = [span for text in texts for span in re.findall(r"```.*?```|`[^`]+`", text, re.S)]
    return {word for span in spans for word in re.findall(r"[\w/]+", span)}
