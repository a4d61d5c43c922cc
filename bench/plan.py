"""Holds `cairn plan` against real runs: of SmolLM2 and the deep and wide slices, on one rank and on two.

In each round one profile of a model calibrates the planner, which then predicts other runs of it. It fails
unless every peak of memory is predicted to within 5% and never too low, and every speed to within 25%.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from harness import (
    DOCS,
    Line,
    Record,
    count,
    cpu_name,
    exit_unless_all_hold,
    figure,
    in_turn,
    make_parser,
    median_ratio,
    model_folder,
    run,
    run_json,
    table,
)
from load_clients import peak_memory_bytes, server_process, stream
from report import replace_table

MEMORY_TOLERANCE, SPEED_TOLERANCE = 0.05, 0.25
PHASES = ("prefill", "decode")
STANDIN_CHIPS = {"ascend-a3": "Ascend910_9382", "ascend-950dt": "Ascend950DT_9582"}


@dataclass(frozen=True)
class Work:
    prompt: int
    generate: int
    depth: int = 0
    batch: int = 1
    layout: str = ""

    def bench_flags(self) -> list[str]:
        depth = f"--depth {self.depth}" if self.depth else ""
        batch = f"--batch {self.batch}" if self.batch > 1 else ""
        return f"--prompt {self.prompt} --generate {self.generate} {depth} {batch} {self.layout}".split()

    def plan_flags(self) -> list[str]:
        context = self.depth + self.prompt + self.generate
        lengths = f"--context {context} --prompt {self.prompt} --generate {self.generate}"
        return f"{lengths} --concurrency {self.batch} --text-only --tp 1 {self.layout}".split()


# The first of each is profiled, and the others are predicted.
WORKS = {
    "smollm2": [
        Work(512, 128),
        Work(1536, 64),
        Work(128, 64, depth=4096),
        Work(64, 32, batch=8),
        Work(512, 128, layout="--tp 2"),
        Work(128, 32, batch=4, layout="--pp 2"),
    ],
    "deep": [
        Work(256, 64, depth=4096),
        Work(512, 64),
        Work(128, 64, depth=65536),
        Work(64, 32, batch=4),
        Work(256, 64, depth=8192, layout="--tp 2 --cp 2"),
    ],
    "wide": [Work(64, 12), Work(32, 6, batch=4), Work(128, 12, layout="--tp 2 --ep 2")],
}
ON_STANDIN = {
    "smollm2": [("ascend-a3", ""), ("ascend-a3", "--tp 3")],
    "deep": [("ascend-a3", ""), ("ascend-950dt", "--tp 2 --ep 2 --cp 2")],
    "wide": [("ascend-950dt", "--pp 2")],
}


@dataclass
class Result:
    model: str
    what: str
    peaks: list[int] = field(default_factory=list)
    planned_peak: int = 0
    rates: dict[str, list[float]] = field(default_factory=dict)
    planned_rates: dict[str, list[float]] = field(default_factory=dict)


def plan(cairn: Path, folder: Path, *flags: object) -> Record:
    return dict(run_json(cairn, "plan", folder, *flags, "--json")["layouts"][0])


def command_words(cairn: Path, layout: Record) -> list[str]:
    return [str(cairn) if word == "cairn" else word for word in shlex.split(layout["command"])]


@contextmanager
def started(words: list[str], env: dict[str, str]) -> Iterator[Record]:
    """Gives what the server announces, and afterwards lets it stop in order."""
    with tempfile.TemporaryFile("w+") as log:
        command = [*words, "--port", "0", "--json"]
        with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, stderr=log) as process:
            try:
                if not (process.stdout and (line := process.stdout.readline())):
                    log.seek(0)
                    raise SystemExit(f"`{shlex.join(command)}` did not start:\n{log.read()}")
                yield json.loads(line)
            finally:
                process.terminate()


def on_standin(cairn: Path, hardware: str, layout: Record) -> tuple[Record, int]:
    """What the planned server announces, and the most that a device held."""
    with tempfile.TemporaryDirectory() as counts:
        env = {"ASCEND_TOOLKIT_HOME": str(cairn.parent / "ascend-standin"), "ASCEND_STANDIN_COUNTS": counts}
        with started(
            command_words(cairn, layout), env | {"ASCEND_STANDIN_SOC": STANDIN_CHIPS[hardware]}
        ) as announced:
            pass
        totals = [json.loads(path.read_text()) for path in Path(counts).glob("*.json")]
    return announced, max(total["peak_device_bytes"] for total in totals)


def device_peak(layout: Record) -> int:
    """The stand-in's HCCL has no buffers."""
    return int(layout["peak_memory_bytes"] - layout["memory"][0]["parts"]["collectives"])


def measure_standin(cairn: Path, model: str, folder: Path) -> Iterator[Result]:
    for hardware, flags in ON_STANDIN[model]:
        workload = f"--hardware {hardware} --context 2k --concurrency 2 --snapshot-memory 100M --tp 1 {flags}"
        layout = plan(cairn, folder, *workload.split())
        what = f"`serve {flags}`, {hardware} stand-in".replace(" `", "`")
        yield Result(model, what, [on_standin(cairn, hardware, layout)[1]], device_peak(layout))


def measure_server(cairn: Path, model: str, folder: Path) -> Result:
    """Two requests at once, until other prompts have filled all the pages and snapshots."""
    layout = plan(cairn, folder, "--context", 544, "--concurrency", 2, "--snapshot-memory", "100M", "--tp", 1)
    draw = random.Random(1)
    words = command_words(cairn, layout)
    with tempfile.NamedTemporaryFile() as log, server_process(words, "/ready", Path(log.name)) as (port, pid):
        for _ in range(layout["server"]["cache_tokens"] // 512 + 2):
            prompt = [draw.randrange(100, 5000) for _ in range(530)]
            list(stream(port, {"prompt": prompt, "max_tokens": 4, "n": 2, "ignore_eos": True}))
        peak = peak_memory_bytes(pid)
    return Result(model, "`serve`, with full caches", [peak], layout["server"]["peak_memory_bytes"])


def measure_runs(options: argparse.Namespace, model: str, folder: Path) -> list[Result]:
    profiled, *works = WORKS[model]
    results = {work: Result(model, f"`{' '.join(work.bench_flags())}`") for work in works}
    for number in range(options.rounds):
        print(f"{model}, round {number + 1}", file=sys.stderr)
        with tempfile.NamedTemporaryFile("w") as profile:
            print(
                run(options.cairn, "profile", folder, *profiled.bench_flags(), "--json"),
                file=profile,
                flush=True,
            )
            for work in in_turn(works, number):
                real = run_json(options.cairn, "bench", folder, *work.bench_flags(), "--json")
                layout = plan(options.cairn, folder, *work.plan_flags(), "--profile", profile.name)
                result = results[work]
                result.peaks.append(real["peak_memory_bytes"])
                result.planned_peak = layout["peak_memory_bytes"]
                for phase in PHASES:
                    result.rates.setdefault(phase, []).append(real[f"{phase}_tokens_per_s"])
                    result.planned_rates.setdefault(phase, []).append(
                        layout[f"{phase}_tokens_per_s"]["likely"]
                    )
    return list(results.values())


def judge(result: Result) -> list[Line]:
    subject = f"{result.model} {result.what}"
    excess = result.planned_peak / max(result.peaks) - 1
    lines = [
        Line(
            f"{subject}: memory",
            f"{max(result.peaks) / 1e6:.0f}",
            f"{excess:+.1%}",
            0 <= excess <= MEMORY_TOLERANCE,
        )
    ]
    for phase, rates in result.rates.items():
        error = median_ratio(result.planned_rates[phase], rates) - 1
        lines.append(
            Line(f"{subject}: {phase}", figure(median(rates)), f"{error:+.0%}", abs(error) <= SPEED_TOLERANCE)
        )
    return lines


def markdown(results: list[Result], options: argparse.Namespace) -> str:
    rows = [["Model", "Run", "Peak MB", "Plan", "Prefill tokens/s", "Plan", "Decode tokens/s", "Plan"]]
    rows.append(["---"] * 2 + ["---:"] * 6)
    for result in results:
        cells = [
            cell
            for line in judge(result)
            for cell in (line.found, line.target + " (misses)" * (not line.holds))
        ]
        rows.append([result.model, result.what, *cells, *[""] * (6 - len(cells))])
    profiled = "; ".join(f"{model}, `{' '.join(WORKS[model][0].bench_flags())}`" for model in options.models)
    method = (
        f"{cpu_name()}, {len(os.sched_getaffinity(0))} cores. "
        f"Speeds are medians of {options.rounds} rounds, and peaks the largest."
    )
    return f"{table(rows)}\n\n{method}\nThe profiles were of one rank: {profiled}."


def main() -> None:
    parser = make_parser(__doc__, "work", "smollm2", "wide", "deep", "cairn")
    parser.add_argument("--models", nargs="+", choices=WORKS, default=list(WORKS), help="default: all")
    parser.add_argument("--rounds", type=count, default=5, help="default: 5")
    parser.add_argument("--docs", action="store_true", help="rewrite the table in docs/plan.md")
    options = parser.parse_args()
    results: list[Result] = []
    for model in options.models:
        folder = model_folder(model, options)
        results += measure_runs(options, model, folder)
        results += [] if model == "wide" else [measure_server(options.cairn, model, folder)]
        results += measure_standin(options.cairn, model, folder)
    print(text := markdown(results, options))
    if options.docs:
        replace_table(DOCS / "plan.md", "accuracy", text)
    exit_unless_all_hold([line for result in results for line in judge(result)])


if __name__ == "__main__":
    main()
