"""For the tests of what is installed."""

import re

from accuracy import SMOLLM2
from support.program import ROOT, Program
from support.server import Server


def make(*arguments, cwd=ROOT, umask="022", status=0):
    outer = dict.fromkeys(["PREFIX", "DESTDIR", "ARCH", "MAKEFLAGS", "MAKELEVEL"])
    script = f'umask {umask}; exec make "$@"'
    return Program("sh")("-c", script, "sh", *arguments, cwd=cwd, env=outer, status=status, timeout=3000)


def readelf(*arguments):
    return Program("readelf")("--wide", *arguments, env={"LC_ALL": "C"}).stdout


def needed(binary):
    return re.findall(r"\(NEEDED\).*\[(.*)\]", readelf("--dynamic", binary))


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def assert_serves_the_default_model(cairn):
    """By its name, which the fixture `smollm2` has put in the hub's cache."""
    question = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
    with Server(cairn, SMOLLM2, "--threads", 1) as server:
        reply = server.post("/v1/chat/completions", question | {"temperature": 0, "max_tokens": 12})
        assert "Paris" in reply["choices"][0]["message"]["content"]
        assert server.get("/") == (ROOT / "src/server/web/index.html").read_text()
