"""K3.1 Pro's real geometry, 1.56 TB as sparse files, with planted values that decide a token's logits.

Times cairn's check of the files, serves one token in little memory, and compares the 20 likeliest
log-probabilities with the equations in float64. It fails unless every target holds. The files take about
0.3 GB under --work, on a file system that has holes, and are removed afterwards.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from checkpoint_files import Array, write_json
from harness import Line, Record, count, cpu_name, exit_unless_all_hold, make_parser, verdict_table
from load_clients import peak_memory_bytes, server_process, stream
from make_slice import K31_PRO, K31_TOWER
from planted import Planted

PUBLISHED = {"shards": 96, "tensors": 497_340, "bytes": 1_561_217_377_280}
CHECK_S = 10
TOLERANCES = {"fast": 0.1, "exact": 1e-3}
CLEAR_MISS = 5  # tolerances, by which each fault must miss for a match to rule it out
N_LIKELIEST = 20


def describe(folder: Path) -> Record:
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    shards = index["weight_map"].values()
    return {"shards": len(set(shards)), "tensors": len(shards), "bytes": index["metadata"]["total_size"]}


def forget(folder: Path) -> None:
    """Drops the files from the page cache, so that the check reads them from the disk."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_check(cairn: Path, folder: Path, planted: Planted, flags: list[object]) -> float:
    """An id beyond the vocabulary is refused once the files are checked and the memory planned, unloaded."""
    command = [cairn, "score", folder, *flags, "--ids", planted.text["vocab_size"]]
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", check=False
    )
    if "is not in the vocabulary" not in done.stderr:
        raise SystemExit(f"cairn did not accept the checkpoint:\n{done.stderr}")
    return time.perf_counter() - began


def compare(got: dict[int, float], token: int, planted: Planted) -> Record:
    def distance(logprobs: Array) -> float:
        return float(abs(logprobs[list(got)] - list(got.values())).max())

    want = planted.logprobs()
    faults = {name: distance(logprobs) for name, logprobs in planted.faults().items()}
    return {"token": token, "best_token": int(want.argmax()), "error": distance(want), "fault_errors": faults}


def serve_token(cairn: Path, folder: Path, planted: Planted, flags: list[object], log: Path) -> Record:
    """One token of prompt and one of reply, which is one pass over the weights."""
    request = {"prompt": [planted.token], "max_tokens": 1, "temperature": 0, "logprobs": N_LIKELIEST}
    request |= {"return_token_ids": True, "return_tokens_as_token_ids": True}
    began = time.perf_counter()
    with server_process([cairn, "serve", folder, *flags], "/ready", log) as (port, pid):
        ready = time.perf_counter()
        choices = [choice for chunk in stream(port, request) for choice in chunk["choices"]]
        found = {"load_s": ready - began, "token_s": time.perf_counter() - ready}
        found["peak_memory_bytes"] = peak_memory_bytes(pid)
    (choice,) = (choice for choice in choices if choice.get("token_ids"))
    (likeliest,) = choice["logprobs"]["top_logprobs"]
    got = {int(name.removeprefix("token_id:")): value for name, value in likeliest.items()}
    if len(got) != N_LIKELIEST:
        raise SystemExit(f"cairn gave {len(got)} log-probabilities, not {N_LIKELIEST}")
    return found | compare(got, choice["token_ids"][0], planted)


def judge_logits(found: Record, precision: str) -> list[Line]:
    tolerance, token, best = TOLERANCES[precision], found["token"], found["best_token"]
    error, least = found["error"], CLEAR_MISS * tolerance
    return [
        Line("The token", str(token), str(best), token == best),
        Line(
            f"Largest error of {N_LIKELIEST} log-probabilities",
            f"{error:#.2g}",
            f"at most {tolerance:g}",
            error <= tolerance,
        ),
        *(
            Line(f"The same, if {name}", f"{miss:.2f}", f"at least {least:g}", miss >= least)
            for name, miss in found["fault_errors"].items()
        ),
    ]


def judge(found: Record) -> list[Line]:
    seconds, peak, limit = found["check_s"], found["peak_memory_bytes"], found["memory_gib"]
    return [
        *(
            Line(name.capitalize(), f"{found[name]:,}", f"{n:,}", found[name] == n)
            for name, n in PUBLISHED.items()
        ),
        Line("Seconds to check them", f"{seconds:.1f}", f"at most {CHECK_S}", seconds <= CHECK_S),
        Line("Peak memory, GiB", f"{peak / 2**30:.2f}", f"at most {limit}", peak <= limit << 30),
        *judge_logits(found, found["precision"]),
    ]


def markdown(found: Record) -> str:
    note = (
        "{cpu}, {threads} threads, `--memory {memory_gib}G --precision {precision}`. "
        "Loading took {load_s:.0f} s and the token {token_s:.0f} s. "
        "Holes are read without the disk, so real weights would take longer."
    )
    return f"{verdict_table(judge(found))}\n\n{note.format_map(found)}"


def measure(options: argparse.Namespace) -> Record:
    flags = ["--memory", f"{options.memory}G", "--precision", options.precision, "--threads", options.threads]
    found = {"version": 1, "cpu": cpu_name(), "threads": options.threads}
    found |= {"memory_gib": options.memory, "precision": options.precision}
    log, planted = options.work / "real_geometry.log", Planted(K31_PRO)
    with tempfile.TemporaryDirectory(prefix="real-geometry-", dir=options.work) as name:
        folder = Path(name)
        print(f"writing the checkpoint in {folder}", file=sys.stderr)
        planted.write(folder, K31_TOWER)
        found |= describe(folder)
        forget(folder)
        found["check_s"] = time_check(options.cairn, folder, planted, flags)
        print(f"checked in {found['check_s']:.1f} s; serving it, with a log in {log}", file=sys.stderr)
        return found | serve_token(options.cairn, folder, planted, flags, log)


def main() -> None:
    parser = make_parser(__doc__, "threads", "work", "cairn")
    parser.add_argument("--memory", type=count, default=16, metavar="GIB", help="default: 16")
    parser.add_argument("--precision", choices=TOLERANCES, default="fast", help="default: fast")
    options = parser.parse_args()
    if not os.access(options.cairn, os.X_OK):
        parser.error(f"cannot run {options.cairn}; `make` builds it")
    options.work.mkdir(parents=True, exist_ok=True)
    found = measure(options)
    write_json(options.work / "real_geometry.json", found)
    print(markdown(found))
    exit_unless_all_hold(judge(found))


if __name__ == "__main__":
    main()
