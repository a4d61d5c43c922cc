"""Speed against depth, on the deep slice: cairn beside llama.cpp, and then alone to a million tokens.

Each engine starts from a cache of random rows, so neither has to prefill its way there. The engines take
turns at each depth, and llama.cpp runs with and without flash attention. Alone, cairn is profiled at each
depth, and at the greatest with each cache type; then those take turns at decoding. The two profiles that the
targets judge take turns too.

A run writes WORK/depth.json, and prints the targets and the figures.
"""

import argparse
import json
import sys
from pathlib import Path

import report
from checkpoint_files import write_json
from compare import PAGE
from depth_report import CACHE_TYPES, FAR, NEAR, PEER_DEPTH, PHASES, curves, markdown, medians, profiled
from engines import Cairn, Job, Llama
from harness import DOCS, Record, count, cpu_name, in_turn, make_parser, model_folder
from turns import take_turns

VERSION = 1
PLOT = DOCS / "depth.svg"
BESIDE_DEPTHS = [512, 2048, 4096, PEER_DEPTH]
ALONE_DEPTHS = [NEAR, 16384, 65536, 262144, FAR]
BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}  # the last is Arm's


def beside(folder: Path, depth: int, options: argparse.Namespace) -> Record:
    trial = {"depth": depth, "prompt": options.prompt, "generate": options.generate, "batch": 1}
    job = Job(folder, "none", [trial], options)
    ours, peer = Cairn(job, ""), Llama(job)
    take_turns(f"depth {depth}", [ours, peer], options.rounds if depth == PEER_DEPTH else 1, 1, lambda: None)
    return {
        "depth": depth,
        "cairn": {phase: ours.best(phase)[1] for phase in PHASES},
        "peer": {phase: peer.best(phase)[1] for phase in PHASES},
        "peer_setting": {phase: peer.best(phase)[0] for phase in PHASES},
        "peer_build": peer.build,
    }


def alone(folder: Path, options: argparse.Namespace) -> list[Record]:
    """Decode takes its rate from `bench`, since a profile's own work would slow such short steps."""
    cairn = Cairn(Job(folder, "none", [], options), "")

    def ask(command: str, row: Record, prompt: int) -> Record:
        print(f"{command} at depth {row['depth']}, cache type {row['cache_type']}", file=sys.stderr)
        place = ["--depth", row["depth"], "--cache-type", row["cache_type"]]
        return cairn.ask(command, *place, "--prompt", prompt, "--generate", options.generate)

    rows: list[Record] = [
        {"depth": depth, "cache_type": kind, "decode": []}
        for depth in sorted(set(options.alone))
        for kind in (CACHE_TYPES if depth == max(options.alone) else CACHE_TYPES[:1])
    ]
    profiles = [(row, [profiled(ask("profile", row, options.prompt))]) for row in rows]
    for _ in range(1, options.rounds):
        for row, found in profiles:
            if row["depth"] in (NEAR, FAR) and row["cache_type"] == CACHE_TYPES[0]:
                found.append(profiled(ask("profile", row, options.prompt)))
    for row, found in profiles:
        row.update(medians(found))
    for number in range(options.rounds):
        for row in in_turn(rows, number):
            answer = ask("bench", row, 0)
            row["decode"].append(answer["decode_tokens_per_s"])
            row.update(token_bytes=answer["token_bytes"], kernels=answer["kernels"])
    return rows


def measure(options: argparse.Namespace) -> Record:
    options.work.mkdir(parents=True, exist_ok=True)
    folder = model_folder("deep", options)
    found = {"version": VERSION, "cpu": cpu_name()}
    found["has_bf16"] = not BF16_FLAGS.isdisjoint(Path("/proc/cpuinfo").read_text().split())
    found |= {name: vars(options)[name] for name in ("threads", "rounds", "prompt", "generate")}
    pairs = [beside(folder, depth, options) for depth in sorted(set(options.beside))]
    rows = alone(folder, options)
    return found | {
        "kernels": rows[0]["kernels"],
        "peer_build": pairs[0]["peer_build"],
        "beside": pairs,
        "alone": rows,
    }


def read(path: Path) -> Record:
    try:
        found = json.loads(path.read_text())
    except (OSError, ValueError):
        found = None
    if not isinstance(found, dict) or found.get("version") != VERSION:
        raise SystemExit(f"{path} does not hold results of version {VERSION}; run without --render first")
    return found


def main() -> None:
    parser = make_parser(__doc__, "threads", "work", "deep", "cairn", "peer-python")
    add = parser.add_argument
    for name, depths in {"beside": BESIDE_DEPTHS, "alone": ALONE_DEPTHS}.items():
        shown = " ".join(map(str, depths))
        add(f"--{name}", nargs="+", type=count, default=depths, metavar="DEPTH", help=f"default: {shown}")
    add("--prompt", type=count, default=256, help="default: 256")
    add("--generate", type=count, default=32, help="default: 32")
    add("--rounds", type=count, default=3, help="default: 3")
    add("--render", action="store_true", help="measure nothing, and show the last results")
    add("--docs", action="store_true", help="also rewrite the tables and the plot in docs/")
    options = parser.parse_args()
    path = options.work / "depth.json"
    if options.docs:  # these fail now, rather than after the run
        import plot

        report.around_table(PAGE, "depth")
    if not options.render:
        write_json(path, measure(options))
    found = read(path)
    print(markdown(found))
    if options.docs:
        report.replace_table(PAGE, "depth", markdown(found))
        plot.write(PLOT, curves(found), plot.draw_depths)


if __name__ == "__main__":
    main()
