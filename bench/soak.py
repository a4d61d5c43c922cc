"""Mixed and unruly load through the gateway, while workers die and cache disks fill.

The verdicts rest on counts and bytes, so the machine need not be quiet. Logs and samples go to WORK/soak.
"""

import argparse
import itertools
import random
import shutil
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from accuracy import TINY_K31
from harness import Line, count, exit_unless_all_hold, make_parser, table
from load_clients import can_mount, memory_bytes, serving
from soak_clients import Clients, ask, fill_store
from soak_fleet import ROLES, Fleet, Process, wait_until
from soak_requests import Script, record_script
from soak_verdicts import (
    AT_REST,
    GATEWAY_AT_REST,
    Sample,
    coverage_lines,
    fault_lines,
    flat_lines,
    none_line,
    still_lent,
)

TICK_S = 0.25
BURST_S = 1.0  # of CPU time that the clients may save up, so that their requests meet in batches and queues
UPSET_INTERVAL_S, MOST_LATE_UPSETS = 20, 30
SETTLING_S = 120
COUNTED = {
    "equal": "Whole replies equal to their solo run",
    "slow": "Of those, read slowly",
    "left": "Clients that left",
    "bad": "Bad requests",
    "stopped": "Workers stopped and started again",
    "orphaned": "Streams held open on such a worker",
    "lagged": "Streams cut for not being read",
}
METERED = {
    "cairn_cached_tokens_total": "Tokens from the prefix cache",
    "cairn_disk_cached_tokens_total": "Tokens from the disk",
    "cairn_pictures_encoded_total": "Pictures encoded",
    "cairn_preemptions_total": "Pre-emptions",
    "cairn_handover_received_tokens_total": "Tokens handed over",
}


def solo_runs(options: argparse.Namespace, work: Path) -> Script:
    command = [options.cairn, "serve", options.model, "--threads", options.threads]
    with serving(command, "/ready", work / "solo.log") as port:
        return record_script(options.conversations, options.seed, partial(ask, port))


def upset(clients: Clients, options: argparse.Namespace) -> None:
    """One upset at a time. However short the soak or slow the machine, it goes on until all has happened."""
    draw, began = random.Random(options.seed), time.monotonic()
    upsets: list[Callable[[random.Random], None]] = [clients.crowd, clients.stop_reading]
    upsets += [partial(clients.stop_worker, role=role, how=signal.SIGKILL) for role in ROLES]
    upsets.append(lambda draw: clients.stop_worker(draw, draw.choice(ROLES), signal.SIGTERM))
    interval_s = min(UPSET_INTERVAL_S, options.seconds / (len(upsets) + 1))
    n_late = 0
    for i, act in enumerate(itertools.cycle(upsets), 1):
        due_s = min(i * interval_s, options.seconds)
        if clients.must_stop.wait(began + due_s - time.monotonic()):
            return
        n_late += i > len(upsets) and time.monotonic() - began >= options.seconds
        is_over = n_late > MOST_LATE_UPSETS or (n_late and all(happenings(clients).values()))
        if is_over or not clients.may_go_on():
            return
        act(draw)


def run_load(clients: Clients, options: argparse.Namespace) -> dict[str, list[Sample]]:
    """Paces the clients, and samples the processes that live throughout."""
    fleet = clients.fleet
    samples: dict[str, list[Sample]] = {process.name: [] for process in fleet.watched}
    with ThreadPoolExecutor(options.clients + 1) as pool:
        jobs = [pool.submit(clients.run, f"{options.seed} {i}") for i in range(options.clients)]
        jobs.append(pool.submit(upset, clients, options))
        try:
            credit_s, used_s = BURST_S, fleet.cpu_s()
            while not any(job.done() for job in jobs):
                if credit_s >= BURST_S:
                    clients.may_send.set()
                elif credit_s <= 0:
                    clients.may_send.clear()
                time.sleep(TICK_S)
                before_s, used_s = used_s, fleet.cpu_s()
                credit_s = min(credit_s + options.cores * TICK_S - (used_s - before_s), BURST_S)
                for process in fleet.watched:
                    if process.child.poll() is not None:
                        raise SystemExit(f"{process.name} has died; see {process.logs[-1]}")
                    memory = memory_bytes(process.child.pid, "VmRSS")
                    samples[process.name].append(Sample(memory, len(process.descriptors())))
        finally:
            clients.must_stop.set()
            clients.may_send.set()
        for job in jobs:
            job.result()
    return samples


def settle(leftovers: Callable[[], list[str]]) -> list[str]:
    return [] if wait_until(lambda: not leftovers(), SETTLING_S) else leftovers()


def wind_down(fleet: Fleet) -> list[Line]:
    """The gateway goes first, since it keeps connections to the workers."""

    def lent_by(process: Process) -> list[str]:
        n = process.n_unconnected()
        lent = still_lent(process.metrics(), GATEWAY_AT_REST if process is fleet.gateway else AT_REST)
        if n > process.n_at_start:
            lent.append(f"{n} descriptors, from {process.n_at_start}")
        return [f"{process.name}: {words}" for words in lent]

    processes, lent = [fleet.gateway, *fleet.workers], []
    for process in processes:
        lent += settle(partial(lent_by, process))
        process.stop(signal.SIGTERM)
    exits = [f"{process.name}: {status}" for process in processes for status in process.wrong_exits]
    return [none_line("Still lent at the end", lent), none_line("Wrong exit statuses", exits)]


def happenings(clients: Clients) -> dict[str, float]:
    steady = clients.fleet.steady
    counts: dict[str, float] = {subject: clients.tally.counts[what] for what, subject in COUNTED.items()}
    counts |= {subject: clients.fleet.total(name) for name, subject in METERED.items()}
    return counts | {"Disks that filled": sum("No space" in w.logs[0].read_text() for w in steady.values())}


def soak(options: argparse.Namespace) -> list[Line]:
    work = options.work / "soak"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    if not can_mount(work):
        raise SystemExit(
            "the small disks need a mount namespace, and `unshare --map-root-user --mount` fails here"
        )
    script = solo_runs(options, work)
    with ExitStack() as stack:
        fleet = Fleet(options, work, stack)
        wait_until(lambda: all(map(fleet.is_in_service, fleet.workers)))
        if not options.brief:
            fill_store(fleet.steady["plain"])
            fill_store(fleet.steady["decode"])
        clients, began, used_s = Clients(fleet, script), time.monotonic(), fleet.cpu_s()
        samples = run_load(clients, options)
        took_s = time.monotonic() - began
        print(f"seed {options.seed}: {took_s:.0f} s on {(fleet.cpu_s() - used_s) / took_s:.2f} cores")
        counts = clients.tally.counts
        print(f"{counts['cut']} streams and {counts['refused']} other replies ended in an expected error\n")
        lines = coverage_lines(happenings(clients)) + fault_lines(clients.tally)
        for name, taken in samples.items():
            lines += [] if options.brief else flat_lines(name, taken, options.growth, options.clients)
            rows = [f"{sample.memory_bytes},{sample.n_descriptors}\n" for sample in taken]
            (work / f"{name}.csv").write_text("".join(["memory_bytes,descriptors\n", *rows]))
        for details in clients.tally.faults.values():
            print(*details[:3], sep="\n", end="\n" if details else "", file=sys.stderr)
        return lines + wind_down(fleet)


def parse_options(words: list[str] | None = None) -> argparse.Namespace:
    parser = make_parser(__doc__, "work", "cairn")
    for name, default in {"seconds": 1800, "clients": 12, "conversations": 40, "threads": 1}.items():
        parser.add_argument(f"--{name}", type=count, default=default, help=f"default: {default}")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--cores", type=float, default=0.4, help="the CPU time to use (default: 0.4)")
    parser.add_argument("--growth", type=float, default=1, help="the MB that count as flat (default: 1)")
    parser.add_argument("--brief", action="store_true", help="too short for caches to fill: ignore growth")
    parser.set_defaults(model=TINY_K31)
    return parser.parse_args(words)


def main() -> None:
    lines = soak(parse_options())
    print(table([["", "Found", "Target"], ["---"] * 3, *([x.subject, x.found, x.target] for x in lines)]))
    exit_unless_all_hold(lines)


if __name__ == "__main__":
    main()
