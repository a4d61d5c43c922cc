"""Rewrites what the planner's pages show of `cairn plan`: its predictions beside published figures, and the
worked plans. It measures nothing, and fails if a published time beats the bound.

docs/plan-published.md names the sources of the figures.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from checkpoint_files import write_json
from harness import DOCS, Record, figure, make_parser, run_json, table
from make_slice import K31_PRO, K31_TOWER, k31_config
from report import replace_table

GIB = 2**30
CACHE_PARTS = ("state", "snapshots", "cache")

MILLION = "--devices 64 --context 1M --concurrency 32"
WORKED = {
    "a3": f"--hardware ascend-a3 {MILLION} --top 3",
    "a3 agents": f"--hardware ascend-a3 {MILLION} --prompt 4k --experts int4 --top 3",
    "950dt": f"--hardware ascend-950dt {MILLION} --tpot 60ms --top 3",
}


def write_configs(folder: Path) -> None:
    """k31 is Kimi K3.1 Pro, and k3 the same without its indexers."""
    dense = {key: value for key, value in K31_PRO.items() if key != "dsa_config"}
    for name, text in {"k31": K31_PRO, "k3": dense}.items():
        (folder / name).mkdir()
        write_json(folder / name / "config.json", k31_config(text) | {"vision_config": K31_TOWER})


def fixed_bytes(layout: Record) -> int:
    """All that the fullest rank needs besides its cache."""
    rows = [row["parts"] for row in layout["memory"]]
    return max(sum(size for name, size in row.items() if name not in CACHE_PARTS) for row in rows)


@dataclass
class Planner:
    cairn: Path
    folder: Path

    def report(self, setting: str) -> Record:
        """`setting` is a model, its hardware, and flags."""
        model, hardware, *flags = setting.split()
        return run_json(
            self.cairn, "plan", self.folder / model, "--hardware", hardware, "--text-only", *flags, "--json"
        )

    def layout(self, setting: str) -> Record:
        return dict(self.report(setting)["layouts"][0])

    def weights_gib(self, setting: str) -> float:
        return float(self.layout(setting)["weight_bytes_per_device"] / GIB)

    def group_tokens(self, setting: str, cache_bytes: float = 0) -> float:
        """Of one data group. With `cache_bytes`, the fullest rank has just so much for pages and state."""
        if cache_bytes:
            setting += " --chunk 16"
            setting += f" --memory {int(fixed_bytes(self.layout(setting)) + cache_bytes)}"
        layout = self.layout(setting)
        return float(layout["cache_tokens"] / layout["dp"])


def memory_rows(p: Planner) -> Iterator[tuple[str, str, float, float]]:
    m1 = "k3 ascend-950dt --tp 32 --ep 32"
    yield "M1", "Weights, GiB", 58.51, p.weights_gib(m1)
    yield "M1", "Of those, routed experts", 42.097, p.report(m1)["model"]["parts"][0]["bytes"] / 32 / GIB

    m2 = "k31 ascend-950dt --tp 8 --dp 4 --ep 32 --cp 8 --cache-type int8 --context 132096"
    yield "M2", "Loaded, with a draft model, GiB", 61.08, p.weights_gib(m2)
    yield "M2", "The main weights, as its author estimates them", 56.68, p.weights_gib(m2)
    yield "M2", "Tokens a group, in its 497 blocks", 3_861_865, p.group_tokens(m2, 497 * 37_896_192)

    yield "M3", "Weights without TP, GiB", 100.183, p.weights_gib("k31 ascend-950dt --dp 32 --ep 32")
    yield (
        "M3",
        "The same, if with `--quantize q8`",
        100.183,
        p.weights_gib("k31 ascend-950dt --dp 32 --ep 32 --quantize q8"),
    )
    yield "M3", "Split in groups of 8", 58.828, p.weights_gib(m2)

    for name, flags, weights, tokens, cache_bytes in (
        ("TP16", "--tp 16 --context 8192", 129.75, 55_377, 1.68 * GIB),
        ("TP16, EP16", "--tp 16 --ep 16 --context 8192", 129.75, 52_428, 1.58 * GIB),
        ("TP8 x DP2", "--tp 8 --dp 2 --context 2048", 135.69, 2_389, 160_000_000),
    ):
        yield "M4", f"{name}: weights, GiB", weights, p.weights_gib(f"k3 h200 {flags}")
        yield (
            "M4",
            f"{name}: tokens a group, in its cache",
            tokens,
            p.group_tokens(f"k3 h200 {flags}", cache_bytes),
        )

    m5 = f"k3 b300 --tp 8 --memory {int(0.85 * 268 * GIB)}"
    slot_bytes = p.report(m5)["model"]["state_bytes_per_sequence"] / 8
    yield "M5", "Loaded, with a draft model, GB", 200, p.weights_gib(m5) * GIB / 1e9
    yield "M5", "Tokens, in 35 requests", 475_776, p.group_tokens(f"{m5} --context {475_776 // 35}")
    yield "M5", "DCP8: 309 state slots, GB", 15.67, 309 * slot_bytes / 1e9
    rest_bytes = 15.67e9 / 5.13 + 48 * slot_bytes
    m5_spread = f"{m5} --cp 8 --context {8 * 63_744 // 48}"
    yield "M5", "DCP8: tokens a rank, in its cache", 63_744, p.group_tokens(m5_spread, rest_bytes) / 8

    m6 = f"k3 mi355x --tp 8 --context 32768 --memory {int(0.95 * 288e9)}"
    yield "M6", "Tokens", 2_162_688, p.group_tokens(m6)


def memory_table(p: Planner) -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if value >= 1000 else f"{value:.2f}"

    lines = [["", "Figure", "Published", "Planned", "Difference"], ["---", "---", "---:", "---:", "---:"]]
    for name, what, published, planned in memory_rows(p):
        difference = round(100 * (planned / published - 1))
        lines.append(
            [name, what, shown(published), shown(planned), f"{difference:+d}%" if difference else "0%"]
        )
    return table(lines)


@dataclass
class Speed:
    name: str
    what: str
    published: float
    planned: Record  # bound, low, likely and high
    is_rate: bool = False
    is_exempt: bool = False  # its drafts' accepted length is not known

    def beats_bound(self) -> bool:
        excess = self.published - self.planned["bound"]
        return not self.is_exempt and bool(excess > 0 if self.is_rate else excess < 0)

    def verdict(self) -> str:
        if self.is_exempt:
            return "exempt"
        if self.planned["low"] <= self.published <= self.planned["high"]:
            return "in range"
        return "faster" if (self.published > self.planned["high"]) == self.is_rate else "slower"


def scaled(estimate: Record, factor: float) -> Record:
    return {key: factor * estimate[key] for key in ("bound", "low", "likely", "high")}


def served(p: Planner, name: str, setting: str, label: str, published: Record) -> Iterator[Speed]:
    """`published` may have a `ttft` and a `step` in ms, and a `rate` of `factor` times the output."""
    report = p.report(f"{setting} --chunk 8192")
    layout, load = report["layouts"][0], report["workload"]
    is_exempt = published.get("is_exempt", False)
    if "ttft" in published:
        # Requests that arrive together wait, in the mean, for half of the others' prompts.
        alone = scaled(layout["ttft_s"], 1e3)
        waiting_ms = (
            1e3 * load["prompt"] * (load["concurrency"] + 1) / 2 / layout["prefill_tokens_per_s"]["likely"]
        )
        planned = scaled(alone, max(1, waiting_ms / alone["likely"])) | {"bound": alone["bound"]}
        yield Speed(name, f"{label}first token, ms", published["ttft"], planned)
    if "step" in published:
        what = "a token" if is_exempt else "a step"
        yield Speed(
            name, f"{label}{what}, ms", published["step"], scaled(layout["tpot_s"], 1e3), False, is_exempt
        )
    if "rate" in published:
        planned = scaled(layout["tokens_per_s"], published.get("factor", 1))
        yield Speed(name, f"{label}tokens/s", published["rate"], planned, True, is_exempt)


def speed_rows(p: Planner) -> Iterator[Speed]:
    t1 = "k31 ascend-950dt --tp 16 --dp 2 --ep 32 --context 100k --concurrency 32 --draft 7"
    yield from served(p, "T1", t1, "", {"step": 36.44})

    a3 = "k3 ascend-a3 --tp 16 --dp 4 --ep 64 --experts int4"
    t2 = f"{a3} --context 3k --prompt 128 --generate 1k --draft 7"
    figures: Record = {"ttft": 1013.74, "step": 22.25 * 5.223, "rate": 111.4, "factor": 5.223}
    yield from served(p, "T2", f"{t2} --concurrency 4", "", figures)
    yield from served(p, "T3", f"{t2} --concurrency 8", "", {"step": 18.65, "is_exempt": True})
    yield from served(p, "T4", f"{a3} --prompt 128k --generate 1", "", {"ttft": 20_000})

    t5 = "k31 b300 --tp 8 --cp 8 --ep 2 --context 8k"
    yield from served(p, "T5", t5, "", {"step": 9.6})
    yield from served(p, "T5", f"{t5} --draft 2", "With drafts: ", {"step": 4.89 * 2.96})

    for users, drafts, ttft, step, rate in (
        (1, False, 378, 8.51, 127),
        (16, False, 3539, 19.47, 785),
        (1, True, 389, 2.84, 351),
        (16, True, 3942, 9.88, 1319),
    ):
        t6 = f"k3 b300 --tp 8 --prompt 8192 --generate 1024 --concurrency {users}"
        figures = {"ttft": ttft, "step": step, "rate": rate, "factor": 9 / 8, "is_exempt": drafts}
        yield from served(p, "T6", t6, f"{users} at once{', with drafts' * drafts}: ", figures)

    for ep, users, ttft, step, output in (
        (1, 1, 213, 25.17, 39.4),
        (1, 4, 636, 27.15, 144.6),
        (1, 8, 743, 30.79, 253.6),
        (1, 32, 3133, 53.40, 433.1),
        (1, 64, 72607, 57.12, 402.2),
        (16, 1, 248, 28.19, 35.2),
        (16, 4, 780, 30.37, 129.0),
        (16, 8, 939, 34.56, 225.3),
        (16, 32, 3964, 56.74, 362.0),
        (16, 64, 107259, 58.44, 366.8),
    ):
        t7 = f"k3 h200 --tp 16 --ep {ep} --prompt 1000 --generate 1000 --concurrency {users}"
        yield from served(
            p, "T7", t7, f"EP{ep}, {users} at once: ", {"ttft": ttft, "step": step, "rate": output}
        )

    for prompt, users, ttft, output in (
        (1024, 1, 250, 50.60),
        (1024, 8, 670, 294.78),
        (28672, 8, 2940, 53.71),
        (28672, 32, 31860, 60.07),
    ):
        t8 = f"k3 mi355x --tp 8 --prompt {prompt} --generate 128 --concurrency {users}"
        yield from served(p, "T8", t8, f"{prompt:,} in, {users} at once: ", {"ttft": ttft, "rate": output})


def speed_table(p: Planner) -> str:
    lines = [
        ["", "Figure", "Published", "Bound", "Likely", "Range", "It is"],
        ["---"] * 2 + ["---:"] * 4 + ["---"],
    ]
    for row in speed_rows(p):
        if row.beats_bound():
            raise SystemExit(
                f"{row.name}, {row.what}: {row.published} beats the bound, {row.planned['bound']}"
            )
        bound, low, likely, high = map(figure, row.planned.values())
        what = row.what[0].upper() + row.what[1:]
        lines.append(
            [row.name, what, figure(row.published), bound, likely, f"{low} to {high}", row.verdict()]
        )
    return table(lines)


def worked_plan(p: Planner, flags: str) -> str:
    command = [str(p.cairn.resolve()), "plan", "k31", *flags.split()]
    output = subprocess.run(command, cwd=p.folder, capture_output=True, text=True, check=True).stdout
    return f"```console\n$ cairn plan k31 {flags}\n{output}```"


def sections(cairn: Path) -> Iterator[tuple[Path, str, str]]:
    """Each page, the name of a part of it, and that part's text."""
    with tempfile.TemporaryDirectory() as folder:
        p = Planner(cairn, Path(folder))
        write_configs(p.folder)
        yield DOCS / "plan-published.md", "memory", memory_table(p)
        yield DOCS / "plan-published.md", "speed", speed_table(p)
        for name, flags in WORKED.items():
            yield DOCS / "plan-k31.md", name, worked_plan(p, flags)


def main() -> None:
    for page, name, text in sections(make_parser(__doc__, "cairn").parse_args().cairn):
        replace_table(page, name, text)


if __name__ == "__main__":
    main()
