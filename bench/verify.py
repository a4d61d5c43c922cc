"""Measures what `cairn verify` finds in sound deployments and in faulty ones: the table of docs/verify.md.

Each model is recorded once, with --precision exact on one rank. It exits with 1 if a verdict is wrong.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from accuracy import SMOLVLM, TINY_K31
from altered import with_noise, with_top_k
from harness import Record, make_parser, model_folder, run_json, table
from load_clients import serving

EXACT = ("--precision", "exact")
ASCEND = ("--device", "ascend")
A3 = "ASCEND_STANDIN_SOC=Ascend910_9382"


@dataclass
class Deployment:
    title: str
    passes: bool | None  # what it should do; None if either verdict is fair
    flags: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    noise: tuple[str, float] | None = None  # see with_noise


FAST = Deployment("`--precision fast`", True)
BF16_CACHE = Deployment("`--cache-type bf16`", True, ("--cache-type", "bf16"))
TWO_RANKS = Deployment("`--tp 2`", True, ("--tp", "2"))
INT8_CACHE = Deployment("`--cache-type int8`", None, ("--cache-type", "int8"))
Q8 = Deployment("`--quantize q8`", None, ("--quantize", "q8"))
Q4 = Deployment("`--quantize q4`", False, ("--quantize", "q4"))
STANDIN = Deployment("Ascend stand-in, fast", True, ASCEND, (A3,))
KIMI = [
    Deployment("Scalar kernels, exact", True, EXACT, ("CAIRN_CPU=scalar",)),
    FAST,
    TWO_RANKS,
    BF16_CACHE,
    Deployment("Ascend stand-in, exact", True, ASCEND + EXACT, (A3,)),
    replace(STANDIN, passes=None),  # random weights make of BF16's rounding nearly what they make of a fault
    INT8_CACHE,
    Q8,
    Q4,
    Deployment("Noise in one matrix", False, noise=(r"layers\.4\.self_attn\.o_proj", 1)),
    Deployment("Noise in the indexers", False, noise=(r"indexer\.wk", 1)),
    Deployment("Noise in one matrix of the tower", False, noise=(r"vision_tower.*blocks\.1\.wo", 1)),
]
DEPLOYMENTS = {
    "tiny-k31": KIMI,
    "tiny-k31-2048": KIMI,  # its indexers choose 2,048 positions, as K3.1 Pro's do
    "smollm2": [
        FAST,
        TWO_RANKS,
        BF16_CACHE,
        STANDIN,
        INT8_CACHE,
        Q8,
        Q4,
        Deployment("Noise in one matrix", False, noise=(r"layers\.15\.self_attn\.o_proj", 1)),
    ],
    "smolvlm": [
        FAST,
        Q4,
        Deployment("Noise in one matrix of the tower", False, noise=(r"vision_model.*\.6\.mlp\.fc2", 1)),
    ],
}


def folder_of(model: str, options: argparse.Namespace) -> Path:
    if model == "smolvlm":
        return Path(options.smolvlm or run_json(options.cairn, "pull", SMOLVLM, "--json")["path"])
    if model == "tiny-k31-2048":
        return with_top_k(TINY_K31, options.work / model, 2048)
    return TINY_K31 if model == "tiny-k31" else model_folder(model, options)


@contextmanager
def deployed(folder: Path, deployment: Deployment, options: argparse.Namespace) -> Iterator[str]:
    if deployment.noise:
        folder = with_noise(folder, options.work / "altered", *deployment.noise)
    command: list[object] = [
        "env",
        f"ASCEND_TOOLKIT_HOME={options.cairn.parent / 'ascend-standin'}",
        *deployment.env,
    ]
    command += [options.cairn, "serve", folder, "--threads", options.threads, *deployment.flags]
    with serving(command, "/ready", options.work / "server.log") as port:
        yield f"http://127.0.0.1:{port}"


def judge(url: str, recording: Path, options: argparse.Namespace) -> Record:
    command = [options.cairn, "verify", url, "--against", recording, "--json"]
    report: Record = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    if "error" in report:
        raise SystemExit(report["error"])
    return report


def row(title: str, report: Record) -> list[str]:
    """Each probe's larger deviation, in bold if the probe failed."""
    cells = [title]
    for probe in report["probes"]:
        found = [probe[phase]["deviation"] for phase in ("prefill", "decode") if probe.get(phase)]
        cell = f"{max(found):.3f}" if found else probe["result"]
        cells.append(f"**{cell}**" if probe["result"] == "failed" else cell)
    return cells


def measure(model: str, options: argparse.Namespace) -> list[str]:
    """Prints the model's table, and returns the deployments whose verdict is wrong."""
    folder, recording, wrong = folder_of(model, options), options.work / f"{model}.verify.json", []
    with deployed(folder, Deployment("trusted", True, EXACT), options) as url:
        long = ["--long-context", options.long_context]
        probes = run_json(options.cairn, "verify", url, "--record", recording, *long, "--json")["probes"]
    tolerance = None
    names = [probe["name"] for probe in probes]
    print("", table([[model, *names], ["---", *["---:"] * len(names)]]), sep="\n")
    for deployment in DEPLOYMENTS[model]:
        if any(word in deployment.title for word in options.skip):
            continue
        with deployed(folder, deployment, options) as url:
            report = judge(url, recording, options)
        print(table([row(deployment.title, report)]), flush=True)
        tolerance = report["tolerance"]
        if deployment.passes not in (None, report["ok"]):
            wrong.append(f"{model}, {deployment.title}: {report['summary']}")
    print(f"\nsensitivity {json.loads(recording.read_bytes())['sensitivity']:.3f}, tolerance {tolerance}")
    return wrong


def main() -> None:
    parser = make_parser(__doc__, "threads", "work", "smollm2", "cairn")
    parser.add_argument(
        "--smolvlm", type=Path, help="the folder of SmolVLM (default: `cairn pull` fetches it)"
    )
    parser.add_argument(
        "--models", nargs="+", choices=DEPLOYMENTS, default=[*DEPLOYMENTS], help="default: all"
    )
    parser.add_argument("--long-context", type=int, default=8192, help="default: 8192")
    parser.add_argument(
        "--skip", nargs="+", default=[], help="leave out the rows whose titles have these words"
    )
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    wrong = [line for model in options.models for line in measure(model, options)]
    sys.exit("\n".join(wrong) or None)


if __name__ == "__main__":
    main()
