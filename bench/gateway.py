"""The gateway beside round-robin HAProxy on conversations of many turns, and under thousands of open streams.

The figures are counts of tokens and bytes, so the machine need not be quiet.
"""

import argparse
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from accuracy import TINY_K31
from gateway_load import Tokens, many_turns, open_streams
from harness import Line, count, exit_unless_all_hold, make_parser, table
from load_clients import HOST, TIMEOUT_S, free_port, is_ready, serving

N_WORKERS = 4
MOST_BYTES_A_STREAM = 100_000


@contextmanager
def haproxy(workers: list[int], work: Path) -> Iterator[int]:
    program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        raise SystemExit("haproxy is not installed; `make bench-gateway` installs it")
    port, config = free_port(), work / "haproxy.cfg"
    lines = [
        "defaults",
        "mode http",
        *(f"timeout {kind} {TIMEOUT_S}s" for kind in ("connect", "client", "server")),
    ]
    lines += ["listen cairn", f"bind {HOST}:{port}", "balance roundrobin"]
    lines += [f"server w{worker} {HOST}:{worker}" for worker in workers]
    config.write_text("\n".join(lines) + "\n")
    with subprocess.Popen([program, "-db", "-f", config]) as process:
        try:
            while not is_ready(port, "/ready"):
                if process.poll() is not None:
                    raise SystemExit("haproxy did not start")
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


def compare(options: argparse.Namespace) -> dict[str, Tokens]:
    """Both stand before the same workers."""
    with ExitStack() as stack:
        serve = [options.cairn, "serve", options.model, "--threads", 1]
        logs = [options.work / f"worker-{i}.log" for i in range(N_WORKERS)]
        workers = [stack.enter_context(serving(serve, "/ready", log)) for log in logs]
        gateway = [
            options.cairn,
            "gateway",
            "--worker",
            ",".join(f"http://{HOST}:{port}" for port in workers),
        ]
        ports = {
            "cairn gateway": stack.enter_context(serving(gateway, "/ready", options.work / "gateway.log")),
            "HAProxy, round robin": stack.enter_context(haproxy(workers, options.work)),
        }
        shape = options.conversations, options.turns, options.clients
        return {name: many_turns([port], *shape, salt=name) for name, port in ports.items()}


def main() -> None:
    parser = make_parser(__doc__, "work", "cairn")
    parser.add_argument("--model", type=Path, default=TINY_K31, help="default: tiny-k31")
    for name, default in {"conversations": 32, "turns": 12, "clients": 8, "streams": 5000}.items():
        parser.add_argument(f"--{name}", type=count, default=default, help=f"default: {default}")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    tokens = compare(options)
    rows = [[name, f"{t.prompt:,}", f"{t.computed:,}", f"{t.recomputed:,}"] for name, t in tokens.items()]
    print(
        table([["Balancer", "Prompt tokens", "Computed", "Recomputed"], ["---", *["---:"] * 3], *rows]),
        end="\n\n",
    )

    ours, theirs = tokens.values()
    streams = open_streams(options.cairn, options.streams, options.work)
    each = (streams.peak_bytes - streams.idle_bytes) / options.streams
    memory = [f"{size / 1e6:.0f}" for size in (streams.idle_bytes, streams.open_bytes, streams.peak_bytes)]
    lines = [
        Line(f"{name} tokens, of HAProxy's", f"{a / max(b, 1):.1%}", "at most 50%", a <= b / 2)
        for name, a, b in [
            ("Computed", ours.computed, theirs.computed),
            ("Recomputed", ours.recomputed, theirs.recomputed),
        ]
    ]
    lines += [
        Line(
            "Whole streams",
            f"{streams.n_whole:,}",
            f"{options.streams:,}",
            streams.n_whole == options.streams,
        ),
        Line(
            "Memory: idle, all open, at the end",
            f"{', '.join(memory)} MB; {each / 1000:.0f} kB a stream",
            f"under {MOST_BYTES_A_STREAM // 1000} kB a stream",
            each < MOST_BYTES_A_STREAM,
        ),
    ]
    print(table([["", "Found", "Target"], ["---"] * 3, *([x.subject, x.found, x.target] for x in lines)]))
    exit_unless_all_hold(lines)


if __name__ == "__main__":
    main()
