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
import random
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import median

import numpy as np

from accuracy import SMOLLM2
from compare import (
    BENCH,
    BUILD,
    CAIRN,
    PEER,
    PEER_FLASH,
    WEIGHTS,
    Record,
    compared,
    cpu_name,
    figure,
    run_json,
)
from load_clients import Trial, run_clients, serving

GGUF_TYPES = {"none": "BF16", "q8": "Q8_0"}
WARM_UP_TOKENS = 4  # of each prompt and each reply
FIGURES = {  # the title of each, and which of two is better
    "tokens_per_s": ("Tokens a second", max),
    "median_ms": ("First token, median ms", min),
    "p95_ms": ("First token, 95th percentile ms", min),
}


def word_ids(folder: Path) -> list[int]:
    """Tokens that are a space and a word. After those a model writes text, which streams at once."""
    vocabulary = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    return [id for token, id in vocabulary.items() if re.fullmatch("Ġ[a-z]{3,}", token)]


def draw_prompts(words: list[int], count: int, length: int, seed: int) -> list[list[int]]:
    draw = random.Random(seed)
    return [[first, *draw.choices(words, k=length - 1)] for first in draw.sample(words, count)]


def write_gguf(quantize: str, options: argparse.Namespace) -> Path:
    path: Path = options.work / f"load-{GGUF_TYPES[quantize]}.gguf"
    command = [options.peer_python, BENCH / "to_gguf.py", options.smollm2, path, GGUF_TYPES[quantize]]
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        raise SystemExit("cannot write the GGUF copy; --peer-python must have the gguf package")
    return path


def server_commands(quantize: str, gguf: Path, clients: int, options: argparse.Namespace) -> Record:
    context = options.prompt + options.generate + WARM_UP_TOKENS
    peer = [options.llama_server, "--model", gguf, "--threads", options.threads, "--offline", "--no-webui"]
    peer += ["--parallel", clients, "--ctx-size", clients * context, "--fit", "off"]
    peer += ["--device", "none"]  # conda-forge's build would also use a GPU
    peer += ["--cache-ram", 0, "--no-cache-prompt"]  # saving prompts that never return would only slow it
    return {
        CAIRN: [
            options.cairn,
            "serve",
            options.smollm2,
            "--quantize",
            quantize,
            "--threads",
            options.threads,
        ],
        PEER: [*peer, "--flash-attn", "off"],
        PEER_FLASH: [*peer, "--flash-attn", "on"],
    }


def summarise(trials: list[Trial]) -> dict[str, float]:
    waits_ms = [1000 * seconds for trial in trials for seconds in trial.first_token_s]
    return {
        "tokens_per_s": median(trial.tokens_per_s for trial in trials),
        "median_ms": median(waits_ms),
        "p95_ms": float(np.percentile(waits_ms, 95)),
    }


def peer_features(log: Path) -> str:
    """What llama-server was compiled to use. A build without AVX2 is a weak peer on any recent x86."""
    return " ".join(re.findall(r"(?:: |\| )([A-Z0-9_]+) = 1", log.read_text(errors="replace"))) or "unknown"


def measure(quantize: str, gguf: Path, clients: int, options: argparse.Namespace) -> Record:
    commands = server_commands(quantize, gguf, clients, options)
    names, words = list(commands), word_ids(options.smollm2)
    trials: dict[str, list[Trial]] = {name: [] for name in names}
    for number in range(options.rounds):
        prompts = draw_prompts(words, clients * (1 + options.requests), options.prompt, seed=number)
        warm_up = [prompt[:WARM_UP_TOKENS] for prompt in prompts[:clients]]
        first = number % len(names)
        for name in names[first:] + names[:first]:
            print(f"{WEIGHTS[quantize]}, {clients} at once, round {number + 1}: {name}", file=sys.stderr)
            ready_path = "/ready" if name == CAIRN else "/health"
            with serving(commands[name], ready_path, options.work / "server.log") as port:
                run_clients(port, clients, warm_up, WARM_UP_TOKENS)
                trials[name].append(run_clients(port, clients, prompts[clients:], options.generate))
            if name == PEER:
                features = peer_features(options.work / "server.log")
    ours, plain, flash = (summarise(trials[name]) for name in (CAIRN, PEER, PEER_FLASH))
    row: Record = {"quantize": quantize, "clients": clients, "peer_features": features}
    row |= {key: compared(ours[key], better(plain[key], flash[key])) for key, (_, better) in FIGURES.items()}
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
        "{cpu}, {threads} threads; llama-server {peer_version}, built with {load[0][peer_features]}. "
        "SmolLM2, {prompt} tokens in and {generate} out; "
        "{requests} requests from each client in each of {rounds} rounds.\n\n"
    )
    return heading.format_map(results) + "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def peer_version(program: str) -> str:
    done = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    found = re.search("version: (.*)", done.stdout + done.stderr)
    return found[1] if found else "of unknown version"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--llama-server", default="llama-server", help="from conda-forge's llama.cpp (default: on PATH)")
    add("--clients", type=int, nargs="+", default=[1, 4, 16], help="default: 1 4 16")
    add("--weights", nargs="+", choices=WEIGHTS, default=list(WEIGHTS), help="default: all")
    add("--prompt", type=int, default=128, help="tokens in a prompt (default: 128)")
    add("--generate", type=int, default=64, help="tokens in a reply (default: 64)")
    add("--requests", type=int, default=2, help="from each client in a round (default: 2)")
    add("--rounds", type=int, default=2, help="default: 2")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    add("--work", type=Path, default=BUILD / "bench/work", help="default: build/bench/work")
    add("--smollm2", type=Path, help="the folder of SmolLM2 (default: `cairn pull` fetches it)")
    add("--cairn", type=Path, default=BUILD / "cairn", help="default: build/cairn")
    add("--peer-python", default=sys.executable, help="a Python that has gguf")
    add("--json", action="store_true", help="print the JSON, not the table")
    options = parser.parse_args()
    if (
        min(
            *options.clients,
            options.prompt,
            options.generate,
            options.requests,
            options.rounds,
            options.threads,
        )
        < 1
    ):
        parser.error("every count must be at least 1")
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
    options.smollm2 = options.smollm2 or Path(run_json(options.cairn, "pull", SMOLLM2, "--json")["path"])
    results: Record = {"cpu": cpu_name(), "peer_version": peer_version(options.llama_server), "load": []}
    results |= {name: vars(options)[name] for name in ("threads", "prompt", "generate", "requests", "rounds")}
    for quantize in options.weights:
        gguf = write_gguf(quantize, options)
        results["load"] += [measure(quantize, gguf, clients, options) for clients in options.clients]
    (options.work / "load.json").write_text(json.dumps(results, indent=2) + "\n")
    print(json.dumps(results) if options.json else markdown(results))


if __name__ == "__main__":
    main()
