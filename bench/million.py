"""One prompt of over a million tokens through `cairn serve`, on the million slice, beside another stream.

It checks that the server stays within the memory that it announced, that a follow-up question computes only
its own tokens, also after a restart, and that the last token's selected set equals a full sort of its scores.
The prompt is this project's own manual and source. Exits with 1 if a check fails.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

from harness import BENCH, BUILD, Record, count, cpu_name, figure, make_parser, run_json, table
from load_clients import TIMEOUT_S, answered, stream
from make_slice import write_slice

QUESTIONS = ["What is this project for?", "Which of its files is the longest?", "And which the shortest?"]
REPLY_TOKENS = 16
LETTER = {str(ord("a")): 100}  # a bias for a token that is text, and so streams at once
TAIL_TOKENS = 64  # the end of a prompt, after its last snapshot, which a later one may compute again
MOST_PER_GAP = 2048  # prompt tokens, on average, for each token of the other stream: four steps' worth
PROGRESS_S = 10

Line = tuple[str, str, bool | None]  # what, the figure, and whether it passes if it is a check


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass
class Served:
    pid: int
    port: int
    start_s: float

    def metric(self, name: str) -> float:
        with answered(self.port, "/metrics") as response:
            return float(re.findall(f"^{name} (.*)", response.read().decode(), re.MULTILINE)[0])

    def memory(self, kind: str) -> int:
        """In bytes, by the system's own count."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{kind}:\s*(\d+) kB", status)[0]) * 1024


@contextmanager
def serving(options: argparse.Namespace, model: Path, flags: Record, log: Path) -> Iterator[Served]:
    """It is stopped as an operator would stop it, so it saves its cache."""
    command = [str(options.cairn), "serve", str(model), "--port", "0", "--json"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    env = {name: value for name, value in os.environ.items() if name != "CAIRN_API_KEY"}
    began = time.perf_counter()
    with (
        log.open("ab") as errors,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            announcement = process.stdout.readline() if process.stdout else b""
            if announcement:
                port = int(json.loads(announcement)["url"].rpartition(":")[2])
                yield Served(process.pid, port, time.perf_counter() - began)
                process.terminate()
            if process.wait(TIMEOUT_S) != 0 or not announcement:
                raise SystemExit(f"the server ended with {process.returncode}:\n{log.read_text()[-2000:]}")
        finally:
            process.kill()


class Neighbour(threading.Thread):
    """Another client. It streams until it is told to stop, and notes when each token comes."""

    def __init__(self, port: int) -> None:
        super().__init__(daemon=True)
        self.port = port
        self.times: list[float] = []
        self.has_begun, self.must_stop = threading.Event(), threading.Event()
        self.stopped_at = 0.0
        self.failure: BaseException | None = None

    def run(self) -> None:
        request = {"prompt": "Meanwhile", "max_tokens": 20000, "ignore_eos": True, "logit_bias": LETTER}
        try:
            while not self.must_stop.is_set():
                for chunk in stream(self.port, request):
                    if any(choice["text"] for choice in chunk["choices"]):
                        self.times.append(time.perf_counter())
                        self.has_begun.set()
                    if self.must_stop.is_set() and self.times[-1] > self.stopped_at:
                        return
        except (Exception, SystemExit) as failure:
            self.failure = failure
        finally:
            self.has_begun.set()

    def stop(self) -> None:
        """It takes one more token, so that a stall which lasts to the end is counted."""
        self.stopped_at = time.perf_counter()
        self.must_stop.set()
        self.join()
        if self.failure:
            raise SystemExit(f"the other stream failed: {self.failure}")

    def gaps(self, start: float, end: float) -> list[float]:
        return [b - a for a, b in itertools.pairwise(self.times) if b > start and a < end]


def project_text() -> str:
    files = sorted((BENCH.parent / "docs").glob("*.md")) + sorted((BENCH.parent / "src").rglob("*.[ch]"))
    return "".join(f"\n# {file.name}\n\n{file.read_text(encoding='utf-8')}" for file in files)


def chat_body(messages: list[Record]) -> Record:
    sampling = {"temperature": 0, "max_tokens": REPLY_TOKENS, "logit_bias": LETTER}
    return {"messages": messages, "stream": True, "stream_options": {"include_usage": True}} | sampling


def first_message(server: Served, n_tokens: int) -> Record:
    """A little over so many tokens. The text starts again if it runs out."""
    text = project_text()
    length = n_tokens
    for _ in range(20):
        document = (text * (length // len(text) + 1))[:length]
        message = {"role": "user", "content": f"{document}\n\n{QUESTIONS[0]}"}
        with answered(server.port, "/tokenize", {"messages": [message]}) as response:
            n_got = json.load(response)["count"]
        if n_tokens < n_got <= n_tokens * 1.004 + TAIL_TOKENS:
            return message
        length = int(length * (n_tokens * 1.002 + TAIL_TOKENS / 2) / n_got)
    raise SystemExit(f"cannot make a prompt of {n_tokens} tokens; give a larger --tokens")


@dataclass
class Turn:
    reply: Record
    prompt_tokens: int
    cached_tokens: int
    began: float
    accepted_s: float  # until the server had parsed, rendered and tokenised it
    first_token_s: float


def take_turn(server: Served, messages: list[Record]) -> Turn:
    reply = {"role": "assistant", "content": "", "reasoning_content": ""}
    usage: Record = {}
    first_token_s = 0.0
    began = shown = time.perf_counter()
    with answered(server.port, "/v1/chat/completions", chat_body(messages)) as response:
        accepted_s = time.perf_counter() - began
        for line in response:
            now = time.perf_counter()
            if line.startswith(b": prefill") and now > shown + PROGRESS_S:
                say(f"{now - began:5.0f} s{line.decode().rstrip()}")
                shown = now
            chunk = json.loads(line.removeprefix(b"data: ")) if line.startswith(b"data: {") else {}
            if "error" in chunk:
                raise SystemExit(f"the reply failed: {chunk['error']}")
            usage = chunk.get("usage") or usage
            for choice, part in itertools.product(chunk.get("choices", []), ["content", "reasoning_content"]):
                if text := choice["delta"].get(part):
                    reply[part] += text
                    first_token_s = first_token_s or now - began
    if not usage or not first_token_s:
        raise SystemExit("the stream ended without a reply")
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return Turn(reply, usage["prompt_tokens"], cached, began, accepted_s, first_token_s)


def first_turn(server: Served, messages: list[Record], n_tokens: int) -> tuple[Turn, list[Line]]:
    neighbour = Neighbour(server.port)
    neighbour.start()
    neighbour.has_begun.wait()
    turn = take_turn(server, messages)
    neighbour.stop()
    gaps = neighbour.gaps(turn.began + turn.accepted_s, turn.began + turn.first_token_s)
    longest = max(neighbour.gaps(turn.began, neighbour.stopped_at))
    high = quantiles(gaps * 2, n=100, method="inclusive")[-1]
    rate = turn.prompt_tokens / turn.first_token_s
    return turn, [
        (
            "Prompt",
            f"{turn.prompt_tokens:,} tokens",
            turn.prompt_tokens > n_tokens and not turn.cached_tokens,
        ),
        ("Sent, parsed and tokenised in", f"{figure(turn.accepted_s)} s", None),
        ("First token after", f"{figure(turn.first_token_s)} s, at {rate:,.0f} tokens/s", None),
        ("The other stream's tokens in the prefill", f"{len(gaps):,}", len(gaps) > n_tokens // MOST_PER_GAP),
        ("Its gaps: median, 99th percentile", f"{figure(median(gaps))} s, {figure(high)} s", None),
        ("Its longest gap", f"{figure(longest)} s", None),
    ]


def follow_up(server: Served, title: str, messages: list[Record], last: Turn) -> tuple[Turn, Line]:
    """Adds the last reply and the next question to the messages. The engine's own count of rows judges."""
    say(title)
    messages += [last.reply, {"role": "user", "content": QUESTIONS[len(messages) // 2 + 1]}]
    before = server.metric("cairn_computed_tokens_total")
    turn = take_turn(server, messages)
    n_computed = int(server.metric("cairn_computed_tokens_total") - before) - (REPLY_TOKENS - 1)
    n_new = turn.prompt_tokens - last.prompt_tokens
    shown = (
        f"{n_computed:,} tokens computed for {n_new} new; first token after {figure(turn.first_token_s)} s"
    )
    return turn, (title, shown, n_computed <= n_new + TAIL_TOKENS)


def memory_line(server: Served, title: str) -> Line:
    peak, limit = server.memory("VmHWM"), server.metric("cairn_memory_limit_bytes")
    return title, f"{peak / 1e6:.0f} MB of {limit / 1e6:.0f} MB announced", peak <= limit


def selection_lines(options: argparse.Namespace, model: Path, flags: Record, body: Path) -> list[Line]:
    say("Sorting the last token's scores")
    result = run_json(options.check_selection, model, json.dumps(flags), body)
    return [
        (
            "The last token's selection, beside a full sort",
            f"{layer['selected']:,} of {layer['keys']:,}; {layer['wrong']} wrong, "
            f"{layer['near_ties']} in ties within rounding",
            layer["selected"] == layer["top_k"] and layer["wrong"] == 0,
        )
        for layer in result["layers"]
    ] or [("The last token's selection", "none was made; give a larger --tokens", False)]


def measure(options: argparse.Namespace, model: Path, folder: Path) -> Iterator[Line]:
    flags = {"threads": options.threads, "memory": options.memory, "cache_dir": str(folder / "cache")}
    log = folder / "server.log"
    with serving(options, model, flags, log) as server:
        yield "Memory when idle", f"{server.memory('VmRSS') / 1e6:.0f} MB", None
        messages = [first_message(server, options.tokens)]
        (folder / "body.json").write_text(json.dumps(chat_body(messages)))
        say("The long prompt, beside another stream")
        turn, lines = first_turn(server, messages, options.tokens)
        yield from lines
        while server.metric("cairn_sequences_running"):
            time.sleep(0.01)
        turn, line = follow_up(server, "A follow-up", messages, turn)
        yield line
        yield memory_line(server, "Peak memory")
        stopping = time.perf_counter()
    yield "Saved and stopped in", f"{figure(time.perf_counter() - stopping)} s", None
    with serving(options, model, flags, log) as server:
        size = server.metric("cairn_disk_cache_bytes")
        yield "Started again in", f"{figure(server.start_s)} s, with {size / 1e6:.0f} MB on disk", None
        yield follow_up(server, "A follow-up after the restart", messages, turn)[1]
        yield memory_line(server, "Peak memory after the restart")
    yield from selection_lines(options, model, flags, folder / "body.json")


def main() -> None:
    parser = make_parser(__doc__, "threads", "work", "cairn")
    parser.add_argument(
        "--tokens", type=count, default=1_000_000, help="the prompt has more (default: 1000000)"
    )
    parser.add_argument("--memory", default="1G", help="the server's (default: 1G)")
    parser.add_argument("--million", type=Path, help="the slice, written if absent (default: WORK/million)")
    tool = BUILD / "tests/check_selection"
    parser.add_argument(
        "--check-selection", type=Path, default=tool, help="default: build/tests/check_selection"
    )
    options = parser.parse_args()
    for program in (options.cairn, options.check_selection):
        if not program.is_file():
            raise SystemExit(f"{program} is missing; `cmake --build build --target {program.name}` builds it")
    model = options.million or options.work / "million"
    if not (model / "config.json").exists():
        write_slice("million", model)
    options.work.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="million-", dir=options.work))
    print(f"{cpu_name()}, {options.threads} threads\n\n| What | Measured | Check |\n|---|---|---|")
    failed = True
    try:
        verdicts = []
        for title, shown, passes in measure(options, model, folder):
            print(table([[title, shown, {True: "ok", False: "FAILED", None: ""}[passes]]]), flush=True)
            verdicts.append(passes)
        failed = False in verdicts
    finally:
        if failed:
            say(f"the server's log and cache, and the request, are in {folder}")
        else:
            shutil.rmtree(folder)
    sys.exit(failed)


if __name__ == "__main__":
    main()
