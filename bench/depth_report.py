"""The targets for speed against depth, the rules by which they hold, and their tables in Markdown.

The results are what depth.py writes. A rate is a list, with an entry for each round:

    beside   [{depth, cairn: {PHASE: RATE}, peer: {PHASE: RATE}, peer_setting: {PHASE: NAME}}]
    alone    [{depth, cache_type, token_bytes, prefill, decode, attention_s: {PHASE}, indexer: {PHASE}}]
"""

from dataclasses import dataclass
from statistics import median, median_low

from harness import Record, figure, median_ratio, table
from report import cut

PHASES = ["prefill", "decode"]
CACHE_TYPES = ["auto", "bf16", "int8"]

PEER_DEPTH, RATIOS = 8192, {"prefill": 3, "decode": 2}
NEAR, FAR = 4096, 1_048_000
KEPT = 0.25  # of decode's rate, from NEAR to FAR
FLAT = 1.25  # attention's work is the same at both, but at FAR its rows are not in the CPU's caches
INDEXER_SHARE = 0.6


def profiled(profile: Record) -> Record:
    """From the JSON of `cairn profile`. The indexer's ceiling is the one that it comes nearest."""
    found: Record = {"attention_s": {}, "indexer": {}}
    rows = {(row["phase"], row["name"]): row for row in profile["operators"]}
    for phase in profile["phases"]:
        name = phase["phase"]
        found["attention_s"][name] = rows[name, "attention"]["time_s"] / phase["tokens"]
        shares = {kind: rows[name, "index_topk"][f"{kind}_share"] for kind in ("arithmetic", "memory")}
        ceiling = max(shares, key=lambda kind: shares[kind])
        found["indexer"][name] = {"ceiling": ceiling, "share": shares[ceiling]}
        if name == "prefill":
            found[name] = [phase["tokens"] / phase["wall_s"]]
    return found


def medians(profiles: list[Record]) -> Record:
    """Of several results of `profiled`."""
    found: Record = {
        "prefill": [rate for p in profiles for rate in p["prefill"]],
        "attention_s": {},
        "indexer": {},
    }
    for phase in PHASES:
        found["attention_s"][phase] = median(p["attention_s"][phase] for p in profiles)
        by_share = {p["indexer"][phase]["share"]: p["indexer"][phase] for p in profiles}
        found["indexer"][phase] = by_share[median_low(p["indexer"][phase]["share"] for p in profiles)]
    return found


@dataclass
class Target:
    subject: str
    goal: float
    found: float | None  # None if its depth was left out
    is_limit: bool = False
    excuse: str = ""  # why this machine need not meet it

    @property
    def verdict(self) -> str:
        if self.found is None:
            return "not measured"
        if self.found <= self.goal if self.is_limit else self.found >= self.goal:
            return "yes"
        return f"no, and {self.excuse}" if self.excuse else "**no**"

    @property
    def cells(self) -> list[str]:
        """A figure is rounded away from its goal's good side."""
        sign, bound = (-1, "at most") if self.is_limit else (1, "at least")
        found = "-" if self.found is None else f"{sign * float(cut(sign * self.found, 2)):.2f}"
        return [self.subject, found, f"{bound} {self.goal:g}", self.verdict]


def default_type(results: Record) -> list[Record]:
    return [row for row in results["alone"] if row["cache_type"] == CACHE_TYPES[0]]


def ratio(row: Record, phase: str) -> float:
    return median_ratio(row["cairn"][phase], row["peer"][phase])


def targets(results: Record) -> list[Target]:
    beside = {row["depth"]: row for row in results["beside"]}.get(PEER_DEPTH)
    alone = {row["depth"]: row for row in default_type(results)}
    near, far = alone.get(NEAR), alone.get(FAR)
    found = []
    for phase, goal in RATIOS.items():
        subject = f"{phase.capitalize()} at {PEER_DEPTH:,}, over llama.cpp's"
        found.append(Target(subject, goal, ratio(beside, phase) if beside else None))
    kept = median_ratio(far["decode"], near["decode"]) if near and far else None
    excuse = "" if results["has_bf16"] else "not required without BF16"
    found.append(Target(f"Decode at {FAR:,}, over that at {NEAR:,}", KEPT, kept, excuse=excuse))
    for phase in PHASES:
        growth = far["attention_s"][phase] / near["attention_s"][phase] if near and far else None
        subject = f"Attention's time in {phase} at {FAR:,}, over that at {NEAR:,}"
        found.append(Target(subject, FLAT, growth, is_limit=True))
    for phase in PHASES:
        share = far["indexer"][phase]["share"] if far else None
        found.append(
            Target(f"The indexer's share of its ceiling in {phase} at {FAR:,}", INDEXER_SHARE, share)
        )
    return found


def curves(results: Record) -> Record:
    """For plot.draw_depths. Where cairn ran both beside its peer and alone, the former counts."""
    found = {}
    for phase in PHASES:
        ours = {row["depth"]: median(row[phase]) for row in default_type(results)}
        ours |= {row["depth"]: median(row["cairn"][phase]) for row in results["beside"]}
        theirs = {row["depth"]: median(row["peer"][phase]) for row in results["beside"]}
        found[phase] = {"cairn": dict(sorted(ours.items())), "llama.cpp": dict(sorted(theirs.items()))}
    return found


def figures(columns: list[str], body: list[list[str]]) -> str:
    return table([columns, ["---:"] * len(columns), *body])


def beside_cells(row: Record) -> list[str]:
    cells = [f"{row['depth']:,}"]
    for phase in PHASES:
        theirs = f"{figure(median(row['peer'][phase]))} ({row['peer_setting'][phase]})"
        cells += [figure(median(row["cairn"][phase])), theirs, cut(ratio(row, phase), 2)]
    return cells


def alone_cells(row: Record) -> list[str]:
    cells = [f"{row['depth']:,}", f"`{row['cache_type']}`", f"{row['token_bytes']:,}"]
    for phase in PHASES:
        indexer = row["indexer"][phase]
        cells += [figure(median(row[phase])), figure(1e3 * row["attention_s"][phase])]
        cells.append(f"{cut(100 * indexer['share'], 0)}% of {indexer['ceiling']}")
    return cells


def markdown(results: Record) -> str:
    verdicts = [["Target", "Found", "Goal", "Holds"], ["---", "---:", "---:", "---"]]
    verdicts += [target.cells for target in targets(results)]
    beside = ["Depth", "Prefill", "llama.cpp's", "Ratio", "Decode", "llama.cpp's", "Ratio"]
    alone = ["Depth", "Cache type", "Bytes a token", "Prefill", "Attention, ms", "Indexer"]
    alone += ["Decode", "Attention, ms", "Indexer"]
    notes = [
        "{cpu}, {threads} threads, `{kernels}` kernels. This CPU has "
        + ("BF16 instructions." if results["has_bf16"] else "no BF16 instructions."),
        "Rates are tokens a second, over a prefill of {prompt} or a decode of {generate}. Both engines start "
        "from a cache of random rows.",
        "The figures that the targets judge, and decode in the last table, are medians of {rounds} rounds. "
        "The others are of one run.",
        "Attention's time is for a token. It and the indexer's share of its nearest ceiling are from "
        "`cairn profile`.",
        "llama.cpp: {peer_build}, at its better setting in each phase.",
    ]
    parts = [
        table(verdicts),
        figures(beside, list(map(beside_cells, results["beside"]))),
        figures(alone, list(map(alone_cells, results["alone"]))),
        "\n".join(f"- {note.format_map(results)}" for note in notes),
    ]
    return "\n\n".join(parts)
