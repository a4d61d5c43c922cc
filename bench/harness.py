"""What the benchmarks share: their flags, running programs, taking turns, and printing figures."""

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from accuracy import SMOLLM2
from make_slice import write_slice

BENCH = Path(__file__).resolve().parent
BUILD, DOCS = BENCH.parent / "build", BENCH.parent / "docs"
WEIGHTS = {"none": "as published", "q8": "q8"}

Record = dict[str, Any]
T = TypeVar("T")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(text)


FLAGS: dict[str, tuple[Any, object, str]] = {  # type, default, help
    "threads": (count, len(os.sched_getaffinity(0)), "default: all cores"),
    "work": (Path, BUILD / "bench/work", "default: build/bench/work"),
    "smollm2": (Path, None, "the folder of SmolLM2 (default: `cairn pull` fetches it)"),
    "wide": (Path, None, "the folder of the wide slice, written if absent (default: WORK/wide)"),
    "deep": (Path, None, "the folder of the deep slice, written if absent (default: WORK/deep)"),
    "cairn": (Path, BUILD / "cairn", "default: build/cairn"),
    "roofline": (Path, BUILD / "bench/roofline", "default: build/bench/roofline"),
    "peer-python": (str, sys.executable, "a Python with the packages of scripts/requirements/bench.txt"),
}


def make_parser(description: str | None, *flags: str) -> argparse.ArgumentParser:
    """A parser that has the named ones of FLAGS."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in flags:
        kind, default, text = FLAGS[name]
        parser.add_argument(f"--{name}", type=kind, default=default, help=text)
    return parser


def run(*words: object) -> str:
    command = list(map(str, words))
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise SystemExit(f"cannot run {command[0]}: {error.strerror}; `make bench` builds it") from None
    if done.returncode != 0:
        raise SystemExit(f"`{shlex.join(command)[:300]}` ended with {done.returncode}:\n{done.stderr}")
    return done.stdout


def run_json(*words: object) -> Record:
    return dict(json.loads(run(*words)))


def model_folder(model: str, options: argparse.Namespace) -> Path:
    if model == "smollm2":
        return Path(options.smollm2 or run_json(options.cairn, "pull", SMOLLM2, "--json")["path"])
    folder = Path(vars(options)[model] or options.work / model)
    if not (folder / "config.json").exists():
        print(f"writing the {model} slice in {folder}", file=sys.stderr)
        write_slice(model, folder)
    return folder


def in_turn(entrants: Sequence[T], round_number: int) -> list[T]:
    """Each round starts with another, so that none always follows the same."""
    first = round_number % len(entrants)
    return [*entrants[first:], *entrants[:first]]


def median_ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The median of each round's own ratio: a busy spell of the machine falls on both sides of one."""
    return median(a / b for a, b in zip(ours, theirs, strict=True))


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def table(lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


@dataclass
class Line:
    subject: str
    found: str
    target: str
    holds: bool


def verdict_table(lines: list[Line]) -> str:
    body = [[line.subject, line.found, line.target, "yes" if line.holds else "**no**"] for line in lines]
    return table([["", "Found", "Target", "Holds"], ["---", "---:", "---:", "---"], *body])


def exit_unless_all_hold(lines: list[Line]) -> None:
    if missed := [line.subject for line in lines if not line.holds]:
        raise SystemExit(f"these do not hold: {'; '.join(missed)}")
