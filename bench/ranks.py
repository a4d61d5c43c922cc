"""Ranks beside threads: the same cores as one rank of many threads, and as many ranks of one.

The layouts take turns, so that a busy spell of the machine falls on all. A rate is the median of the
rounds, and a ratio the median of each round's. Memory is the peak of the largest rank.
"""

import argparse
import json
import os
import sys
from statistics import median

from harness import (
    Record,
    cpu_name,
    figure,
    in_turn,
    make_parser,
    median_ratio,
    model_folder,
    run_json,
    table,
)
from rows import TOKENS

FIGURES = ["prefill_tokens_per_s", "decode_tokens_per_s", "peak_memory_bytes"]


def layouts_for(model: str, n: int) -> list[str]:
    with_experts = [f"--tp {n} --ep {n}"] if model == "wide" else []
    return [f"--tp {n}", *with_experts, f"--tp {n} --cp {n}", f"--pp {n}"]


def measure(options: argparse.Namespace) -> dict[str, list[Record]]:
    folder, tokens = model_folder(options.model, options), TOKENS[options.model]
    counts = ["--prompt", tokens["prefill"], "--generate", 2 * tokens["decode"], "--batch", options.batch]
    layouts = options.layout or layouts_for(options.model, options.cores)
    entrants = [f"--threads {options.cores}", *(f"{layout} --threads 1" for layout in layouts)]
    runs: dict[str, list[Record]] = {flags: [] for flags in entrants}
    for number in range(options.rounds):
        for flags in in_turn(entrants, number):
            print(f"round {number + 1}: {flags}", file=sys.stderr)
            runs[flags].append(run_json(options.cairn, "bench", folder, *counts, *flags.split(), "--json"))
    return runs


def markdown(runs: dict[str, list[Record]]) -> str:
    lines = [["Flags", "Prefill", "Ratio", "Decode", "Ratio", "GB", "Ratio"], ["---"] + ["---:"] * 6]
    baseline = next(iter(runs.values()))
    for flags, own in runs.items():
        lines.append([f"`{flags}`"])
        for name in FIGURES:
            value = median(run[name] for run in own) / (1e9 if name.endswith("bytes") else 1)
            ratio = median_ratio([run[name] for run in own], [run[name] for run in baseline])
            lines[-1] += [figure(value), f"{ratio:.2f}"]
    return f"{cpu_name()}, tokens a second:\n\n{table(lines)}"


def main() -> None:
    parser = make_parser(__doc__, "work", "smollm2", "wide", "cairn")
    add = parser.add_argument
    add("--model", choices=TOKENS, default="wide", help="default: wide")
    add("--cores", type=int, default=min(len(os.sched_getaffinity(0)), 2), help="default: 2")
    add("--layout", action="append", help="flags, such as --layout='--tp 2'; may be repeated")
    add("--batch", type=int, default=1, help="default: 1")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--json", action="store_true", help="print every run, and not the table")
    options = parser.parse_args()
    if options.rounds < 1 or options.cores < 2:
        parser.error("it needs one round and two cores at the least")
    runs = measure(options)
    print(json.dumps(runs) if options.json else markdown(runs))


if __name__ == "__main__":
    main()
