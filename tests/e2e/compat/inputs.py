"""Finds which fields of a JSON input the program reads, and which values it takes in them.

A field is read if a senseless value in it is refused. Its values are found by trying one of each type,
those that its refusals mention, and those already recorded: so a range that grows breaks nothing.
"""

import contextlib
import json
import re

from compat.facts import OPAQUE, TYPES

SENSELESS = [[[]]]
ONE_OF_EACH = [True, False, 1, 0.5, "text", [], {}]
STRANGER = "qqqqqqqqqq"
LONGEST_SHOWN = 40


def shown(value):
    """What is long, or differs from run to run, is recorded by its type."""
    text = json.dumps(value)
    is_plain = len(text) <= LONGEST_SHOWN and "://" not in text
    return text if is_plain and not (isinstance(value, list | dict) and value) else TYPES[type(value)]


def objects_in(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item, f"{path}[]")
    elif isinstance(value, dict):
        kind = value.get("type") or value.get("role")
        path += f"<{kind}>" if kind and path else ""
        yield path, value
        for name, member in value.items():
            if name not in OPAQUE or isinstance(member, list):
                yield from objects_in(member, f"{path}.{name}")


class Inquiry:
    """`refusal` takes an input, and gives the message that refuses it, or None. `names` are guesses."""

    def __init__(self, subject, refusal, names, facts, recorded):
        self.subject, self.refusal, self.facts, self.recorded = subject, refusal, facts, recorded
        self.names = {name for name in names if re.fullmatch(r"[a-z][a-z_0-9]*", name)}
        self.done = set()

    def explore(self, example):
        """Every object in an input that the program takes."""
        example = json.loads(json.dumps(example))
        refusal = self.refusal(example)
        assert refusal is None, f"{self.subject} no longer takes {json.dumps(example)[:2000]}: {refusal}"
        for path, place in list(objects_in(example)):
            prefix = f"{self.subject} {path}."
            for name, value in place.items():
                self.facts.add(prefix + name, shown(value))
            if path not in self.done:
                self.done.add(path)
                self.explore_object(prefix, place, example)

    def explore_object(self, prefix, place, example):
        def attempt(fields):
            before = dict(place)
            place.update(fields)
            try:
                return self.refusal(example)
            finally:
                place.clear()
                place.update(before)

        known = {s.removeprefix(prefix) for s in self.recorded if re.fullmatch(rf"{re.escape(prefix)}\w+", s)}
        guesses = sorted((self.names | known) - place.keys())
        read = {name: attempt({name: SENSELESS}) for name in place if name != "type"}
        unknown = attempt({STRANGER: SENSELESS})
        read |= known_among(guesses, attempt, unknown) if unknown else read_among(guesses, attempt)
        for name, message in read.items():
            if message and (taken := self.values_taken(prefix + name, name, message, attempt)):
                self.facts.add(prefix + name, *taken)

    def values_taken(self, subject, name, message, attempt):
        tried = {json.dumps(value): attempt({name: value}) for value in ONE_OF_EACH}
        more = re.findall(r"(?:from|to) (-?\d[\d.e+-]*\d|-?\d)", message)
        if refusal := tried['"text"']:
            words = set(re.findall(r'"([\w-]+)"', refusal)) | set(re.findall(r"\w+", refusal)) & self.names
            more += map(json.dumps, words)
        for text in {*more, *self.recorded.get(subject, ())} - tried.keys() - set(TYPES.values()):
            with contextlib.suppress(json.JSONDecodeError):
                tried[text] = attempt({name: json.loads(text)})
        return [text for text, refusal in tried.items() if refusal is None]


def read_among(names, attempt):
    """{name: its refusal}, where unknown fields are passed over. All are tried at once, and a refusal's words
    say which to try alone."""
    found = {}
    while names and (message := attempt(dict.fromkeys(names, SENSELESS))):
        suspects = set(re.findall(r"\w+", message)) & set(names) if names[1:] else set(names)
        if not suspects:
            half = len(names) // 2
            return found | read_among(names[:half], attempt) | read_among(names[half:], attempt)
        found |= {name: attempt({name: SENSELESS}) for name in suspects}
        names = [name for name in names if name not in suspects]
    return found


def known_among(names, attempt, unknown):
    """The same, where they are refused with the message `unknown`."""
    refusals = {name: attempt({name: SENSELESS}) for name in names}
    return {
        name: said for name, said in refusals.items() if unknown.replace(STRANGER, name) not in (said or "")
    }
