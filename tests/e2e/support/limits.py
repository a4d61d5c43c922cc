"""Reads docs/limits.md, and runs cairn under caps on its memory and its CPU time."""

import json
import math
import re
import resource
from contextlib import ExitStack

from accuracy import TINY_K31
from linear_rig import cpu_seconds
from support.gateway import Gateway
from support.program import ROOT, Program
from support.server import Server

MEMORY_BYTES = 1 << 30
CPU_S = 10
# Only the soft limits, so that a server's can be renewed.
CAPS = ["prlimit", f"--data={MEMORY_BYTES}:", f"--cpu={CPU_S}:"]
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "MB": 10**6, "million": 10**6}
UNITS |= dict.fromkeys(["", "bytes", "tokens", "s"], 1)


def figure_of(cell):
    """A number, or a flag."""
    if cell.startswith("`--"):
        return cell.strip("`")
    number, _, unit = cell.partition(" ")
    return int(number.replace(",", "")) * UNITS[unit]


def read_page():
    """[(the limit's name, its figure)]"""
    text = (ROOT / "docs" / "limits.md").read_text()
    tables = re.findall(r"^\| Limit \| At most \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    rows = [line.split(" | ") for table in tables for line in table.splitlines()]
    return [(row[0].removeprefix("| "), figure_of(row[1])) for row in rows]


def constant(file, name):
    """One that the source spells as a number, or as a shift."""
    number, shift = re.search(
        rf"\b{name} = (\d+)(?: << (\d+))?[,; ]", (ROOT / "src" / file).read_text()
    ).groups()
    return int(number) << int(shift or 0)


class Capped(ExitStack):
    """Each call returns the words of a refusal. A process that passes a cap dies, which fails the test."""

    def __init__(self, cairn, folders):
        super().__init__()
        self.cairn, self.folders, self.listeners = cairn, folders, {}

    def listener(self, key, make):
        """Starts it when it is first wanted. Each use has the whole of the time."""
        if key not in self.listeners:
            self.listeners[key] = self.enter_context(make())
        pid = self.listeners[key].process.pid
        hard = resource.prlimit(pid, resource.RLIMIT_CPU)[1]
        resource.prlimit(pid, resource.RLIMIT_CPU, (math.ceil(cpu_seconds(pid)) + CPU_S, hard))
        return self.listeners[key]

    def server(self, *flags):
        sizes = ["--threads", 1, "--memory", "512M", "--max-sequences", 1, "--max-context", 200_000]
        return self.listener(
            ("serve", *flags), lambda: Server(self.cairn, TINY_K31, *sizes, *flags, wrapper=CAPS)
        )

    def gateway(self, *flags):
        return self.listener(("gateway", *flags), lambda: Gateway(self.cairn, *flags, wrapper=CAPS))

    def post(self, path, body, *flags, status=400):
        return self.server(*flags).post(path, body, status)["error"]["message"]

    def run(self, *words, **options):
        done = Program(CAPS[0])(*CAPS[1:], self.cairn.path, *words, status=None, **options)
        assert done.returncode in (1, 2), f"it ended with {done.returncode}: {done.stderr}"
        return done.stderr

    def folder(self, files):
        """Each file is bytes, text, or a value for JSON."""
        folder = self.folders.mktemp("limits")
        for name, content in files.items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return folder

    def file(self, content):
        return self.folder({"file": content}) / "file"

    def model(self, files):
        """tiny-k31, but for these."""
        folder = self.folder(files)
        for file in TINY_K31.iterdir():
            if file.name not in files:
                (folder / file.name).symlink_to(file)
        return folder
