"""`cairn serve` beside llama.cpp's llama-server: throughput and time to first token under load.

Both serve SmolLM2 with the same weights and threads, and stream greedy replies of one length to the
same prompts. No two prompts start alike, so no cache is hit. The servers take turns, each started
afresh and warmed up. llama-server gets a slot for each client, runs with and without flash
attention, and keeps its better result for each figure.

Throughput is the median of the rounds; times to first token are pooled over them. Prints Markdown,
and leaves every measurement in WORK/load.json.
"""

import argparse
import json
import os
import shutil
import sys
from dataclasses import asdict
from statistics import median

import numpy as np

from harness import WEIGHTS, Record, count, cpu_name, figure, in_turn, make_parser, model_folder, table
from load_clients import Trial
from servers import Load, cairn_server, llama_server

CAIRN, PEER = "cairn", "llama.cpp"
FIGURES = {  # the title of each, and which of two is better
    "tokens_per_s": ("Tokens a second", max),
    "median_ms": ("First token, median ms", min),
    "p95_ms": ("First token, 95th percentile ms", min),
}


def summarise(trials: list[Trial]) -> dict[str, float]:
    waits_ms = [1000 * seconds for trial in trials for seconds in trial.first_token_s]
    return {
        "tokens_per_s": median(trial.tokens_per_s for trial in trials),
        "median_ms": median(waits_ms),
        "p95_ms": float(np.percentile(waits_ms, 95)),
    }


def measure(load: Load, n_rounds: int) -> Record:
    peer = llama_server(load)
    servers = [cairn_server(load, os.environ.get("CAIRN_CPU", "")), peer]
    entrants = {f"{s.name} {setting}".strip(): (s, setting) for s in servers for setting in s.commands}
    trials: dict[str, list[Trial]] = {name: [] for name in entrants}
    for number in range(n_rounds):
        for name in in_turn(list(entrants), number):
            subject = f"{WEIGHTS[load.quantize]}, {load.clients} at once"
            print(f"{subject}, round {number + 1}: {name}", file=sys.stderr)
            server, setting = entrants[name]
            trials[name].append(server.trial(setting, number))
    ours, *theirs = map(summarise, trials.values())
    row: Record = {"quantize": load.quantize, "clients": load.clients, "peer_build": peer.build}
    for key, (_, better) in FIGURES.items():
        best = better(figures[key] for figures in theirs)
        row[key] = {CAIRN: ours[key], PEER: best, "ratio": ours[key] / best}
    return row | {"rounds": {name: [asdict(trial) for trial in own] for name, own in trials.items()}}


def markdown(results: Record) -> str:
    lines = [["Weights", "Clients"], ["---", "---:"]]
    for title, _ in FIGURES.values():
        lines[0] += [f"{title}: {CAIRN}", PEER, "Ratio"]
        lines[1] += ["---:"] * 3
    for row in results["load"]:
        figures = [figure(row[key][column]) for key in FIGURES for column in (CAIRN, PEER, "ratio")]
        lines.append([WEIGHTS[row["quantize"]], str(row["clients"]), *figures])
    heading = (
        "{cpu}, {threads} threads; llama-server {load[0][peer_build]}. "
        "SmolLM2, {prompt} tokens in and {generate} out; "
        "{requests} requests from each client in each of {rounds} rounds.\n\n"
    )
    return heading.format_map(results) + table(lines)


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__, "threads", "work", "smollm2", "cairn", "peer-python")
    add = parser.add_argument
    add("--llama-server", default="llama-server", help="from conda-forge's llama.cpp (default: on PATH)")
    add("--clients", type=count, nargs="+", default=[1, 4, 16], help="default: 1 4 16")
    add("--weights", nargs="+", choices=WEIGHTS, default=list(WEIGHTS), help="default: all")
    add("--prompt", type=count, default=128, help="tokens in a prompt (default: 128)")
    add("--generate", type=count, default=64, help="tokens in a reply (default: 64)")
    add("--requests", type=count, default=2, help="from each client in a round (default: 2)")
    add("--rounds", type=count, default=2, help="default: 2")
    add("--json", action="store_true", help="print the JSON, not the table")
    options = parser.parse_args()
    for flag, program in {
        "--llama-server": options.llama_server,
        "--peer-python": options.peer_python,
    }.items():
        if not shutil.which(program):
            parser.error(f"cannot find {program}; give its path with {flag}")
    return options


def main() -> None:
    options = parse_options()
    options.work.mkdir(parents=True, exist_ok=True)
    folder = model_folder("smollm2", options)
    results: Record = {"cpu": cpu_name(), "load": []}
    results |= {name: vars(options)[name] for name in ("threads", "prompt", "generate", "requests", "rounds")}
    for quantize in options.weights:
        for clients in options.clients:
            load = Load(
                folder, quantize, clients, options.requests, options.prompt, options.generate, options
            )
            results["load"].append(measure(load, options.rounds))
    (options.work / "load.json").write_text(json.dumps(results, indent=2) + "\n")
    print(json.dumps(results) if options.json else markdown(results))


if __name__ == "__main__":
    main()
