"""A model that says what a test tells it to, through tests/tools/play_replies.c."""

import base64
import json
import re

from accuracy import TINY_K31
from support.program import Program

KIMI_CONTROLS = ["<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>", "<|media_pad|>"]
TEMPLATE_CONTROLS = ["<|end|>", "<|start|>"]
PADDING = 8  # ids of the model beyond those of the tokenizer


class Reply:
    """Joins the events as a client would, and checks their order. `calls` holds only complete ones."""

    def __init__(self, result):
        assert "error" not in result, result["error"]
        self.__dict__.update(result)
        self.reasoning = self.content = ""
        self.begun, self.calls = [], []
        *events, (last, _, self.stop) = self.events
        assert last == "end"
        for kind, call, text in events:
            assert text or kind == "call_end"
            if kind in ("reasoning", "content"):
                setattr(self, kind, getattr(self, kind) + text)
                continue
            if kind == "call":
                self.begun.append((text, ""))
            assert call == len(self.begun) - 1
            name, arguments = self.begun[call]
            if kind == "arguments":
                self.begun[call] = (name, arguments + text)
            elif kind == "call_end":
                assert isinstance(json.loads(arguments), dict)
                self.calls.append((name, arguments))

    def whole(self):
        return self.reasoning, self.content, self.calls, self.reason

    def as_message(self):
        calls = [
            {"id": str(i), "type": "function", "function": {"name": name, "arguments": arguments}}
            for i, (name, arguments) in enumerate(self.begun)
        ]
        return {
            "role": "assistant",
            "content": self.content,
            "reasoning_content": self.reasoning,
            "tool_calls": calls,
        }


class Scripted:
    """Kimi's format, or else a template's. The first control token ends a reply.

    The ordinary tokens are the bytes, and both parts of `split` however it is cut between its control tokens.
    A script is text, in which a surrogate stands for a stray byte.
    """

    def __init__(self, build_dir, folder, template=None, controls=(), split=""):
        self.program, self.folder = Program(build_dir / "tests" / "play_replies"), folder
        self.controls = (KIMI_CONTROLS if template is None else TEMPLATE_CONTROLS) + list(controls)
        tokens = [bytes([byte]) for byte in range(256)]
        for run in self.runs(split)[::2]:
            tokens += [part for at in range(len(run)) for part in (run[:at], run[at:]) if part]
        tokens = list(dict.fromkeys(tokens))
        lines = (f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
        (folder / "tiktoken.model").write_text("".join(lines))
        self.tokens = tokens + [name.encode() for name in self.controls]
        self.id_of = {token: id for id, token in enumerate(tokens)}
        self.control_id = {name.encode(): len(tokens) + i for i, name in enumerate(self.controls)}
        self.vocab_size = len(tokens) + 256 + PADDING
        self.write_configs(template, end_id=len(tokens))

    def write_configs(self, template, end_id):
        names = {id: {"content": name.decode()} for name, id in self.control_id.items()}
        config = {"added_tokens_decoder": names, "eos_token": self.controls[0], "chat_template": template}
        (self.folder / "tokenizer_config.json").write_text(json.dumps(config))
        config = json.loads((TINY_K31 / "config.json").read_text())
        config["eos_token_id"] = end_id
        config["text_config"] |= {"eos_token_id": end_id, "vocab_size": self.vocab_size}
        (self.folder / "config.json").write_text(json.dumps(config))

    def runs(self, script):
        """Ordinary bytes and control spellings, in turn."""
        pattern = "(" + "|".join(map(re.escape, self.controls)) + ")"
        return [run.encode(errors="surrogateescape") for run in re.split(pattern, script)]

    def bytewise(self, script):
        runs = enumerate(self.runs(script))
        return [id for i, run in runs for id in ([self.control_id[run]] if i % 2 else run)]

    def splits(self, script):
        """Every way to say the script with one token for each run but one, which takes two."""
        runs = self.runs(script)
        whole = [[self.control_id[r]] if i % 2 else [self.id_of[r]] if r else [] for i, r in enumerate(runs)]
        for i in range(0, len(runs), 2):
            for at in range(len(runs[i])):
                parts = [self.id_of[part] for part in (runs[i][:at], runs[i][at:]) if part]
                yield [id for ids in (*whole[:i], parts, *whole[i + 1 :]) for id in ids]

    def show(self, ids):
        return b"".join(self.tokens[id] for id in ids).decode()

    def results(self, plays):
        body = json.dumps({"plays": [{"request": request, "ids": ids} for request, ids in plays]})
        return [json.loads(line) for line in self.program(self.folder, input=body).stdout.split("\n")[:-1]]

    def replies(self, request, id_lists):
        return [Reply(result) for result in self.results((request, ids) for ids in id_lists)]

    def say(self, request, script=""):
        return self.replies(request, [self.bytewise(script)])[0]

    def prompt(self, request):
        return self.show(self.say(request).prompt)
