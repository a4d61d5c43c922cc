"""Ranks beside threads: the same cores as one rank of many threads, and as many ranks of one.

The layouts take turns, so that a busy spell of the machine falls on all. A rate is the median of the
rounds, and a ratio the median of each round's. Memory is the peak of the largest rank.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import median

from compare import BUILD, TOKENS, Record, cpu_name, figure, model_folder, run_json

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
        first = number % len(entrants)
        for flags in entrants[first:] + entrants[:first]:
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
            ratio = median(run[name] / base[name] for run, base in zip(own, baseline, strict=True))
            lines[-1] += [figure(value), f"{ratio:.2f}"]
    return f"{cpu_name()}, tokens a second:\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", choices=TOKENS, default="wide", help="default: wide")
    add("--cores", type=int, default=min(len(os.sched_getaffinity(0)), 2), help="default: 2")
    add("--layout", action="append", help="flags, such as --layout='--tp 2'; may be repeated")
    add("--batch", type=int, default=1, help="default: 1")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--work", type=Path, default=BUILD / "bench/work", help="default: build/bench/work")
    add("--smollm2", type=Path, help="the folder of SmolLM2 (default: `cairn pull` fetches it)")
    add("--wide", type=Path, help="the folder of the wide slice, written if absent (default: WORK/wide)")
    add("--cairn", type=Path, default=BUILD / "cairn", help="default: build/cairn")
    add("--json", action="store_true", help="print every run, and not the table")
    options = parser.parse_args()
    if options.rounds < 1 or options.cores < 2:
        parser.error("it needs one round and two cores at the least")
    runs = measure(options)
    print(json.dumps(runs) if options.json else markdown(runs))


if __name__ == "__main__":
    main()
