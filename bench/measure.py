"""Measures rows of the speed table, with the ceilings and the accuracy from the same run."""

import argparse
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import mean, median

import drafts
from accuracy import SMOLLM2_CASES, TINY_K31, TINY_K31_CASES, errors_of
from ceilings import step_cost
from engines import Cairn, Ik, Job, Llama, on_path, trials_for
from harness import WEIGHTS, Record, model_folder, run_json
from rows import (
    BATCH,
    CLIENTS,
    IK,
    IK_SERVER,
    LLAMA,
    LLAMA_SERVER,
    NO_DRAFTS,
    SERVED_PROMPT,
    SERVED_REPLY,
    TOKENS,
    Peer,
    Row,
)
from servers import Load, cairn_server, ik_server, llama_server
from turns import Entrant, take_turns

# For turns.shortlist. A run on SmolLM2 is short and noisy, so a near miss goes on. A run on wide or of a
# server is long, so a second setting must win outright; on wide by more than noise, as it barely attends.
MARGINS = {"smollm2": 0.8, "wide": 1.05, "served": 1.0}
DRAFT_TURNS = 2  # in a round: they are short, and the target on free text leaves little room for noise

Measured = Iterator[tuple[Row, str, Record]]  # with the name of cairn's kernel path


def cairn_digest(program: Path) -> str:
    return hashlib.sha256(program.read_bytes()).hexdigest()[:12]


class Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        # The best figures so far, for each kernel path. Rows share these, so they see later readings too.
        self.rooflines: dict[str, dict[str, float]] = {}
        self.errors: dict[tuple[str, str, str], float] = {}
        self.read_ceilings()
        self.digest = cairn_digest(options.cairn)

    def read_ceilings(self) -> None:
        for wanted in self.options.cpu:
            reading = run_json(*on_path(wanted, self.options.roofline), self.options.threads)
            best = self.rooflines.setdefault(reading.pop("path"), {})
            best |= {name: max(value, best.get(name, 0)) for name, value in reading.items()}
        bandwidth = max(best["read_gb_s"] for best in self.rooflines.values())
        for best in self.rooflines.values():
            best["read_gb_s"] = bandwidth

    def error(self, row: Row, path: str | None) -> float:
        """Of cairn on a kernel path; or, given none, of llama.cpp at its better setting."""
        key = (row.model, row.quantize, path or "")
        if key not in self.errors:
            # A random model flips a few router and indexer choices, which would swamp a mean.
            is_random = row.model == "wide"
            cases = [TINY_K31_CASES["long"]] if is_random else list(SMOLLM2_CASES.values())
            folder = TINY_K31 if is_random else model_folder(row.model, self.options)
            job = Job(folder, row.quantize, [], self.options)
            scores = (Cairn(job, path) if path else Llama(job)).score([case["ids"] for case in cases])
            summarise = median if is_random else mean
            self.errors[key] = min(summarise(errors_of(cases, own)) for own in scores)
        return self.errors[key]

    def record(self, row: Row, path: str, ours: list[float], theirs: list[float]) -> Record:
        return {"cairn": ours, "peer": theirs, "cairn_error": self.error(row, path), "digest": self.digest}

    def contest(self, rows: list[Row], ours: Sequence[Entrant], peers: Mapping[Peer, Entrant]) -> Measured:
        """`ours` has an entrant for each kernel path."""
        is_served = rows[0].work == "served"
        title = f"{rows[0].model}, {WEIGHTS[rows[0].quantize]}"
        margin = MARGINS["served" if is_served else rows[0].model]
        after_round = (lambda: None) if is_served else self.read_ceilings
        take_turns(title, [*ours, *peers.values()], self.options.rounds, margin, after_round)
        for row in rows:
            setting, theirs = peers[row.peer].best(row.work)
            for path, rates in (entrant.best(row.work) for entrant in ours):
                about = {"peer_setting": setting, "peer_build": peers[row.peer].build}
                yield row, path, self.record(row, path, rates, theirs) | about

    def speed(self, rows: list[Row]) -> Measured:
        model, quantize = rows[0].model, rows[0].quantize
        folder = model_folder(model, self.options)
        job = Job(folder, quantize, trials_for(model, {row.work for row in rows}), self.options)
        peers = {peer: (Ik if peer == IK else Llama)(job) for peer in peers_of(rows)}
        # Before the long part, so that a peer that is not installed fails at once.
        peer_errors = {LLAMA: self.error(rows[0], None)} if LLAMA in peers else {}
        steps = {"prefill": (TOKENS[model]["prefill"], 1), "decode": (1, 1), "batch": (BATCH, BATCH)}
        for row, path, record in self.contest(rows, [Cairn(job, path) for path in self.rooflines], peers):
            cost = asdict(step_cost(folder, quantize, *steps[row.work]))
            record |= {"cost": cost, "roofline": self.rooflines[path]}
            yield row, path, record | {"peer_error": peer_errors.get(row.peer)}

    def served(self, rows: list[Row]) -> Measured:
        folder = model_folder(rows[0].model, self.options)
        load = Load(folder, rows[0].quantize, CLIENTS, 1, SERVED_PROMPT, SERVED_REPLY, self.options)
        makers = {LLAMA_SERVER: llama_server, IK_SERVER: ik_server}
        ours = [cairn_server(load, path) for path in self.rooflines]
        yield from self.contest(rows, ours, {peer: makers[peer](load) for peer in peers_of(rows)})

    def drafted(self, rows: list[Row]) -> Measured:
        options = self.options
        for path in self.rooflines:
            with drafts.servers(
                on_path(path, options.cairn), rows[0].quantize, drafts.DRAFT, options
            ) as ports:
                for row in rows:
                    off, on = drafts.measure(ports, row.work, drafts.REPLY, DRAFT_TURNS * options.rounds)
                    record = self.record(row, path, on, off)
                    yield row, path, record | {"peer_error": record["cairn_error"]}

    def measure(self, rows: list[Row]) -> Measured:
        """Rows that one load of each engine can answer are measured together."""
        methods = {NO_DRAFTS: self.drafted, LLAMA_SERVER: self.served, IK_SERVER: self.served}
        groups: dict[tuple[Callable[[list[Row]], Measured], str, str], list[Row]] = {}
        for row in rows:
            groups.setdefault((methods.get(row.peer, self.speed), row.model, row.quantize), []).append(row)
        for (method, _, _), group in groups.items():
            yield from method(group)


def peers_of(rows: list[Row]) -> list[Peer]:
    return list(dict.fromkeys(row.peer for row in rows))
