"""A reader's shell: in a folder that looks like the checkout, on a network that leads nowhere else."""

import contextlib
import os
import re
import sys

from support.ascend import standin_env
from support.hosts import Host
from support.pdfs import Page, make_pdf
from support.pictures import PICTURE
from support.program import ROOT, Program
from support.ranks import Job
from support.server import Server
from support.tools import TOOLS

ADDRESSES = ("10.0.0.2", "10.0.0.3")  # the manual's other hosts, which are this one's loopback here
MODELS = ("MODEL", "my-model", "models/k31", "HuggingFaceTB/SmolLM2-135M-Instruct")
MODELS += ("HuggingFaceTB/SmolVLM-256M-Instruct",)
SERVES = re.compile(r"cairn (serve|gateway)\b")


def furnish(folder, build, model):
    links = {name: ROOT / name for name in ("deploy", "examples", "include", "tests")} | {"build": build}
    links |= dict.fromkeys(MODELS, model) | dict.fromkeys(("photo.jpg", "chart.png"), PICTURE)
    for name, target in links.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    (folder / "notes.txt").write_text("Some notes.\n")
    (folder / "report.pdf").write_bytes(make_pdf([Page("A report", size=(60, 60))]))


class Started(Server):
    """It must announce itself, and exit with 0 when it is stopped."""

    def __init__(self, command, env):
        self.prepare(command, [], env, wait=True)

    def check_ready(self):
        """The tests' own process is outside its network."""


class Terminal(contextlib.ExitStack):
    """A server that a command starts runs until the next such command, or with `&` until the end."""

    def __init__(self, folder, build, model):
        super().__init__()
        self.folder = folder
        furnish(folder, build, model)
        inherited = [
            name for name in os.environ if re.match(r"CAIRN_|HF_|HUGGINGFACE_|XDG_|.*_proxy$", name, re.I)
        ]
        self.env = dict.fromkeys(inherited) | standin_env() | {"HOME": folder, "PYTHON": sys.executable}
        self.env["PATH"] = f"{build}:{os.environ['PATH']}:{TOOLS}"

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            host = Host(stack, ["unshare", "--user", "--map-root-user"])
            host.do("ip link set lo up; " + "".join(f"ip address add {a}/32 dev lo; " for a in ADDRESSES))
            self.shell = [*host.wrapper, "env", f"--chdir={self.folder}", "bash", "-o", "pipefail", "-ec"]
            self.env |= stack.enter_context(Job()).env
            self.background = stack.enter_context(contextlib.ExitStack())
            self.foreground = stack.enter_context(contextlib.ExitStack())
            self.push(stack.pop_all())
        return self

    def run(self, line):
        return Program(self.shell[0])(*self.shell[1:], line, input="Hello\n", env=self.env).stdout

    def enter(self, line):
        """Returns what it printed."""
        assert not re.search(r"[\s=]/\w", line), f"give the absolute path a stand-in: {line}"
        if line.startswith("export "):
            self.env |= dict(
                entry.split("=", 1) for entry in self.run(f"{line}; env -0").split("\0") if entry
            )
            return ""
        if line.endswith("&"):
            return self.background.enter_context(Started([*self.shell, line[:-1]], self.env)).announcement
        if SERVES.search(line):
            self.foreground.close()
            return self.foreground.enter_context(Started([*self.shell, line], self.env)).announcement
        return self.run(line)
