"""cairn beside llama.cpp: speed and accuracy on the same checkpoints, in one run.

The engines take turns, so that a busy spell of the machine falls on both. A rate is the median of
the rounds. llama.cpp runs with and without its fused attention, and keeps its better figure.
Prints Markdown, and leaves every measurement in WORK/results.json.

`wide` needs about 25 GB under --work, for the slice and llama.cpp's copies of it, and 12 GB of memory.
"""

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

from accuracy import SMOLLM2, SMOLLM2_CASES, TINY_K31, TINY_K31_CASES, Case, errors, ids_flag
from ceilings import ceilings
from make_slice import write_slice

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"
TOKENS = {"smollm2": {"prefill": 512, "decode": 64}, "wide": {"prefill": 256, "decode": 16}}
WEIGHTS = {"none": "as published", "q8": "q8"}
CAIRN, PEER, PEER_FLASH = "cairn", "llama.cpp", "llama.cpp --flash"

Record = dict[str, Any]


def run_json(*words: object) -> Record:
    command = list(map(str, words))
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise SystemExit(f"cannot run {command[0]}: {error.strerror}; `make bench` builds it") from None
    if done.returncode != 0:
        raise SystemExit(f"`{shlex.join(command)[:300]}` ended with {done.returncode}:\n{done.stderr}")
    return dict(json.loads(done.stdout))


@dataclass
class Engine:
    name: str
    program: list[object]
    flags: list[object]

    def run(self, command: str, folder: Path, quantize: str, *flags: object) -> Record:
        return run_json(*self.program, command, folder, "--quantize", quantize, *flags, *self.flags, "--json")

    def errors(self, folder: Path, quantize: str, cases: list[Case]) -> list[float]:
        return errors(cases, lambda ids: self.run("score", folder, quantize, *ids_flag(ids)))


def make_engines(options: argparse.Namespace) -> list[Engine]:
    peer, threads = [options.peer_python, BENCH / "llama_peer.py"], ["--threads", options.threads]
    return [
        Engine(CAIRN, [options.cairn], threads),
        Engine(PEER, peer, [*threads, "--work", options.work]),
        Engine(PEER_FLASH, peer, [*threads, "--work", options.work, "--flash"]),
    ]


def model_folder(model: str, options: argparse.Namespace) -> Path:
    if model == "smollm2":
        return Path(options.smollm2 or run_json(options.cairn, "pull", SMOLLM2, "--json")["path"])
    folder = Path(options.wide or options.work / "wide")
    if not (folder / "config.json").exists():
        print(f"writing the wide slice in {folder}", file=sys.stderr)
        write_slice("wide", folder)
    return folder


def measure_speed(
    engines: list[Engine], model: str, folder: Path, rounds: int, roofline: Record
) -> Iterator[Record]:
    counts = ["--prompt", TOKENS[model]["prefill"], "--generate", TOKENS[model]["decode"]]
    for quantize in WEIGHTS:
        runs: dict[str, list[Record]] = {engine.name: [] for engine in engines}
        for number in range(rounds):
            first = number % len(engines)
            for engine in engines[first:] + engines[:first]:
                print(f"{model}, {WEIGHTS[quantize]}, round {number + 1}: {engine.name}", file=sys.stderr)
                runs[engine.name].append(engine.run("bench", folder, quantize, *counts))
        for phase, ceiling in ceilings(folder, quantize, roofline).items():
            rates = {name: [run[f"{phase}_tokens_per_s"] for run in own] for name, own in runs.items()}
            ours, theirs = median(rates[CAIRN]), max(median(rates[PEER]), median(rates[PEER_FLASH]))
            subject = {"model": model, "quantize": quantize, "phase": phase, "tokens": TOKENS[model][phase]}
            yield subject | compared(ours, theirs) | {"ceiling": ceiling, "rounds": rates}


def measure_accuracy(engines: list[Engine], folders: dict[str, Path]) -> Iterator[Record]:
    # A random model flips a few router and indexer choices, which would swamp a mean.
    trials = [("tiny-k31", TINY_K31, [TINY_K31_CASES["long"]], "none", "median")]
    if "smollm2" in folders:
        trials += [("smollm2", folders["smollm2"], [*SMOLLM2_CASES.values()], q, "mean") for q in WEIGHTS]
    for model, folder, cases, quantize, statistic in trials:
        print(f"{model}, {WEIGHTS[quantize]}: accuracy", file=sys.stderr)
        summarise = mean if statistic == "mean" else median
        error = {engine.name: summarise(engine.errors(folder, quantize, cases)) for engine in engines}
        subject = {"model": model, "quantize": quantize, "statistic": statistic, "errors": error}
        yield subject | compared(error[CAIRN], min(error[PEER], error[PEER_FLASH]))


def compared(ours: float, theirs: float) -> Record:
    return {CAIRN: ours, PEER: theirs, "ratio": ours / theirs}


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def table(titles: list[str], figures: list[str], rows: Sequence[tuple[str, Record]]) -> str:
    """Each row is a model, its weights, a label, and the named figures."""
    lines = [["Model", "Weights", *titles], ["---"] * 3 + ["---:"] * len(figures)]
    for label, row in rows:
        lines.append([row["model"], WEIGHTS[row["quantize"]], label, *(figure(row[key]) for key in figures)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def markdown(results: Record) -> str:
    machine = ", ".join(f"{name} {value:g}" for name, value in results["roofline"].items())
    speed = [(f"{row['phase']} {row['tokens']}", row) for row in results["speed"]]
    accuracy = [(row["statistic"], row) for row in results["accuracy"]]
    return "\n\n".join(
        [
            f"{results['cpu']}: {machine}.",
            f"Tokens a second, the median of {results['rounds']} rounds:",
            table(["Phase", CAIRN, PEER, "Ratio", "Ceiling"], [CAIRN, PEER, "ratio", "ceiling"], speed),
            "Absolute error of a token's log-probability, against an f32 reference:",
            table(["Statistic", CAIRN, PEER, "Ratio"], [CAIRN, PEER, "ratio"], accuracy),
        ]
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=TOKENS, default=list(TOKENS), help="default: all")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    add("--work", type=Path, default=BUILD / "bench/work", help="default: build/bench/work")
    add("--smollm2", type=Path, help="the folder of SmolLM2 (default: `cairn pull` fetches it)")
    add("--wide", type=Path, help="the folder of the wide slice, written if absent (default: WORK/wide)")
    add("--cairn", type=Path, default=BUILD / "cairn", help="default: build/cairn")
    add("--roofline", type=Path, default=BUILD / "bench/roofline", help="default: build/bench/roofline")
    add("--peer-python", default=sys.executable, help="a Python that has llama-cpp-python and gguf")
    add("--json", action="store_true", help="print the JSON, not the tables")
    options = parser.parse_args()
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    options.work.mkdir(parents=True, exist_ok=True)
    engines = make_engines(options)
    folders = {model: model_folder(model, options) for model in options.models}
    roofline = run_json(options.roofline, options.threads)
    results = {"cpu": cpu_name(), "roofline": roofline, "rounds": options.rounds}
    results["accuracy"] = list(measure_accuracy(engines, folders))
    results["speed"] = [
        row
        for model, folder in folders.items()
        for row in measure_speed(engines, model, folder, options.rounds, roofline)
    ]
    (options.work / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    print(json.dumps(results) if options.json else markdown(results))


if __name__ == "__main__":
    main()
