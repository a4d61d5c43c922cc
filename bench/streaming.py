"""The wide slice with its weights streamed from the disk, beside the same with all of them in memory.

Checks that it stays inside --memory and gives the same bits; compares decode with what the disk's own rate
allows; and counts the reads of a long conversation. It fails unless every target holds. The resident
runs need 9 GB of memory.
"""

import argparse
import json
import mmap
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from checkpoint_files import write_json
from harness import (
    Line,
    Record,
    count,
    cpu_name,
    exit_unless_all_hold,
    figure,
    make_parser,
    model_folder,
    run,
    run_json,
    verdict_table,
)
from load_clients import answered, peak_memory_bytes, server_process

LEAST_SHARE, MOST_READS = 0.7, 2
DISK_S, DISK_READERS, DISK_READ_BYTES = 2, 16, 4 << 20
SCORED_IDS, GREEDY_IDS = 24, 4
N_MESSAGES, MESSAGE_WORDS = 25, 8
REPLY_S = 1800


def disk_rate(folder: Path) -> float:
    """Bytes a second, in large parallel reads at random places that bypass the page cache."""
    try:
        files = [os.open(path, os.O_RDONLY | os.O_DIRECT) for path in folder.glob("*.safetensors")]
    except OSError as error:
        raise SystemExit(f"cannot bypass the page cache in {folder}: {error.strerror}") from None
    places = [(fd, at) for fd in files for at in range(0, os.fstat(fd).st_size, DISK_READ_BYTES)]

    def read_until(end: float) -> int:
        done = 0
        with mmap.mmap(-1, DISK_READ_BYTES, mmap.MAP_PRIVATE) as room:
            room.madvise(mmap.MADV_HUGEPAGE)  # or the kernel would cut each read into small ones
            while time.perf_counter() < end:
                fd, offset = random.choice(places)
                done += os.preadv(fd, [room], offset)
        return done

    began = time.perf_counter()
    with ThreadPoolExecutor(DISK_READERS) as pool:
        total = sum(pool.map(read_until, [began + DISK_S] * DISK_READERS))
    rate = total / (time.perf_counter() - began)
    for fd in files:
        os.close(fd)
    return rate


def stolen_s() -> float:
    """The time for which a virtual machine's host has kept its cores from it."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def decode_round(folder: Path, bench: list[object], limit: list[object], n_tokens: int) -> Record:
    """The disk is measured just before and just after the streamed run."""
    resident = run_json(*bench, "--streaming", "off")
    before = disk_rate(folder)
    stolen_before_s, began = stolen_s(), time.perf_counter()
    streamed = run_json(*bench, *limit)
    stolen_cores = (stolen_s() - stolen_before_s) / (time.perf_counter() - began)
    disk = (before + disk_rate(folder)) / 2
    if "streaming" not in streamed or not streamed["streaming"]["direct"]:
        raise SystemExit("cairn did not stream the weights past the page cache; lower --memory")
    counts = streamed["streaming"]["decode"]
    token_bytes = counts["read_bytes"] / n_tokens
    allowed = min(disk / max(token_bytes, 1), resident["decode_tokens_per_s"])
    return {
        "resident": resident["decode_tokens_per_s"],
        "streamed": streamed["decode_tokens_per_s"],
        "allowed": allowed,
        "share": streamed["decode_tokens_per_s"] / allowed,
        "disk_gb_s": disk / 1e9,
        "stolen_cores": stolen_cores,
        "token_mb": token_bytes / 1e6,
        "hit_percent": 100 * counts["expert_hits"] / (counts["expert_hits"] + counts["expert_misses"]),
        "waited_s": counts["waited_s"] / n_tokens,
        "peak_memory_bytes": streamed["peak_memory_bytes"],
    }


def has_same_bits(score: list[object], limit: list[object]) -> bool:
    """`score` prints enough digits to tell any two numbers apart."""
    ids = ",".join(map(str, random.Random(0).sample(range(1000), SCORED_IDS)))
    command = [*score, "--ids", ids, "--greedy", GREEDY_IDS, "--json"]
    return run(*command, "--streaming", "off") == run(*command, *limit)


def fetch(port: int, path: str, body: Record | None = None) -> str:
    with answered(port, path, body, timeout_s=REPLY_S) as response:
        return response.read().decode()


def converse(serve: list[object], log: Path) -> Record:
    """It is the server's only request, so the counters are its own."""
    draw = random.Random(0)
    messages = [
        {
            "role": "assistant" if i % 2 else "user",
            "content": " ".join(draw.choices(["the", "of", "and", "to", "in", "is"], k=MESSAGE_WORDS)),
        }
        for i in range(N_MESSAGES)
    ]
    with server_process(serve, "/ready", log) as (port, pid):
        began = time.perf_counter()
        reply = json.loads(fetch(port, "/v1/chat/completions", {"messages": messages, "max_tokens": 1}))
        seconds = time.perf_counter() - began
        metrics = dict(line.rsplit(" ", 1) for line in fetch(port, "/metrics").splitlines() if line[0] != "#")
        return {
            "tokens": reply["usage"]["prompt_tokens"],
            "seconds": seconds,
            "steps": int(metrics["cairn_steps_total"]),
            "most_reads": int(metrics['cairn_expert_most_reads{rank="0"}']),
            "peak_memory_bytes": peak_memory_bytes(pid),
        }


def judge(found: Record) -> list[Line]:
    rounds, prompt, limit = found["rounds"], found["prompt"], found["memory_gib"]
    peak = max(each["peak_memory_bytes"] for each in [*rounds, prompt])
    share, reads = median(each["share"] for each in rounds), prompt["most_reads"]
    return [
        Line("Peak memory, GiB", f"{peak / 2**30:.2f}", f"at most {limit}", peak <= limit << 30),
        Line(
            "The resident run's bits", "same" if found["same_bits"] else "other", "same", found["same_bits"]
        ),
        Line(
            "Decode, of what is allowed", f"{share:.0%}", f"at least {LEAST_SHARE:.0%}", share >= LEAST_SHARE
        ),
        Line("Reads of any expert, for the prompt", str(reads), f"at most {MOST_READS}", reads <= MOST_READS),
    ]


def markdown(found: Record) -> str:
    medians = {name: figure(median(each[name] for each in found["rounds"])) for name in found["rounds"][0]}
    setting = "{cpu}, {threads} threads, `--memory {memory_gib}G`, medians of {n} rounds.".format(
        n=len(found["rounds"]), **found
    )
    decode = (
        "Decode ran at {streamed} tokens a second, and at {resident} from memory. {hit_percent}% of its "
        "experts were cached, and a token read {token_mb} MB and waited {waited_s} s. The disk gave "
        "{disk_gb_s} GB/s, so {allowed} tokens a second are allowed. During the streamed runs a host took "
        "{stolen_cores} cores."
    ).format_map(medians)
    prompt = "The prompt's {n} messages and {tokens} tokens took {seconds:.0f} s, in {steps} steps.".format(
        n=N_MESSAGES, **found["prompt"]
    )
    return f"{verdict_table(judge(found))}\n\n{setting} {decode} {prompt}"


def measure(options: argparse.Namespace) -> Record:
    folder = model_folder("wide", options)
    limit: list[object] = ["--memory", f"{options.memory}G"]

    def command(name: str, *flags: object) -> list[object]:
        print(f"running {name}", file=sys.stderr)
        return [options.cairn, name, folder, "--threads", options.threads, *flags]

    found = {"version": 1, "cpu": cpu_name(), "threads": options.threads, "memory_gib": options.memory}
    found["same_bits"] = has_same_bits(command("score"), limit)
    bench = command("bench", "--prompt", 0, "--generate", options.generate, "--json")
    found["rounds"] = [decode_round(folder, bench, limit, options.generate) for _ in range(options.rounds)]
    found["prompt"] = converse(command("serve", *limit), options.work / "streaming.log")
    return found


def main() -> None:
    parser = make_parser(__doc__, "threads", "work", "cairn", "wide")
    parser.add_argument("--memory", type=count, default=6, metavar="GIB", help="default: 6")
    parser.add_argument("--rounds", type=count, default=2, help="of decode (default: 2)")
    parser.add_argument("--generate", type=count, default=48, help="tokens in a round (default: 48)")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    found = measure(options)
    write_json(options.work / "streaming.json", found)
    print(markdown(found))
    exit_unless_all_hold(judge(found))


if __name__ == "__main__":
    main()
