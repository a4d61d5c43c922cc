"""Calls `cairn tokenize` on one model."""

import json


def as_body(request):
    return request if isinstance(request, str) else json.dumps(request)


class Tokenize:
    """A request is a dict, or JSON text where its spelling matters."""

    def __init__(self, cairn, model):
        self.cairn = cairn
        self.model = model

    def text(self, text, *flags):
        # After a byte-order mark, no text can be taken for another encoding or lose a mark of its own.
        return self.cairn.json("tokenize", self.model, "--file", "-", *flags, input="\ufeff" + text)["ids"]

    def request(self, request):
        return self.cairn.json("tokenize", self.model, "--request", "-", input=as_body(request))["ids"]

    def refusal(self, request):
        done = self.cairn("tokenize", self.model, "--request", "-", input=as_body(request), status=1)
        assert done.stdout == ""
        assert len(done.stderr.splitlines()) == 1
        return done.stderr


def show_bytewise(ids, marks):
    """Decodes ids whose ordinary tokens are single bytes. `marks` shows the control ids; any other fails."""
    return b"".join(bytes([id]) if id < 256 else marks[id].encode() for id in ids).decode()


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def declare(name, **fields):
    return {"type": "function", "function": {"name": name, **fields}}
