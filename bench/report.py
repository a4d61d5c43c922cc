"""The speed table in Markdown, and its place in the docs."""

import math
from pathlib import Path
from statistics import median

from ceilings import matrix_peaks
from harness import WEIGHTS, Record, figure, table
from results import kernel_paths, lines
from rows import MODELS, Row, judge

BEGIN, END = "<!-- begin {} table -->", "<!-- end {} table -->"
COLUMNS = ["Work", "Weights", "Beside", "cairn", "Peer", "Ratio", "Target", "Ceiling", "Holds"]
COLUMNS += ["cairn's error", "Peer's error"]
ALIGNMENT = ["---"] * 3 + ["---:"] * 5 + ["---"] + ["---:"] * 2
ERRORS = (
    "An error is that of a token's log-probability: SmolLM2's mean, and for `wide` tiny-k31's median. "
    "`llama-bench` gives none, and the peers' servers are not scored."
)
TOO_LOW = (
    "A share above 100% means that a cache held weights, or that the ceiling was read on a busy machine."
)


def cut(value: float, digits: int) -> str:
    """Rounds down, so that a figure that misses its target never reads as meeting it."""
    return f"{math.floor(round(value * 10**digits, 6)) / 10**digits:.{digits}f}"


def error_text(error: float | None) -> str:
    return "-" if error is None else f"{error:#.2g}"


def cells(row: Row, label: str, record: Record) -> list[str]:
    subject, target = [row.title + label, WEIGHTS[row.quantize], row.peer.title], f"{row.target:g}"
    if not record:
        hint = f" (`--{row.peer.flag}`)" if row.peer.flag else ""
        return [*subject, "-", "-", "-", target, "-", f"not measured{hint}", "-", "-"]
    verdict = judge(row, record)
    return [
        *subject,
        figure(median(record["cairn"])),
        figure(median(record["peer"])),
        cut(verdict.ratio, 2),
        target,
        f"{cut(100 * verdict.share, 0)}% of {verdict.ceiling}" if verdict.ceiling else "-",
        f"by {verdict.rule}" if verdict.rule else "**no**",
        error_text(record["cairn_error"]),
        error_text(record.get("peer_error")),
    ]


def notes(results: Record) -> list[str]:
    measured = [line for line in lines(results) if line[2]]
    ceilings: dict[str, list[str]] = {}
    for row, path, record in measured:
        if "roofline" in record:
            peak_16, peak_8 = matrix_peaks(record["roofline"])
            read = f"{record['roofline']['read_gb_s']:.1f} GB/s"
            text = f"`{path}`: {read}, {peak_16:.0f} GOPS on 16-bit weights and {peak_8:.0f} on 8-bit"
            ceilings.setdefault(text, []).append(MODELS[row.model])
    rounds = sorted({len(record["cairn"]) for _, _, record in measured})
    builds = [
        f"{row.peer.title}: {record['peer_build']}."
        for row, _, record in measured
        if record.get("peer_build")
    ]
    return [
        f"{results['cpu']}, {results['threads']} threads. Rates are tokens a second"
        + (f", and medians of {' or '.join(map(str, rounds))} rounds." if rounds else "."),
        *(
            f"Ceilings for {' and '.join(dict.fromkeys(models))}, with {text}."
            for text, models in ceilings.items()
        ),
        *([TOO_LOW] if any(judge(row, record).share > 1 for row, _, record in measured) else []),
        ERRORS,
        *dict.fromkeys(builds),
    ]


def markdown(results: Record) -> str:
    is_mixed = len(kernel_paths(results)) > 1
    body = [
        cells(row, f", `{path}`" if is_mixed and path else "", record) for row, path, record in lines(results)
    ]
    return table([COLUMNS, ALIGNMENT, *body]) + "\n\n" + "\n".join(f"- {note}" for note in notes(results))


def around_table(page: Path, name: str = "speed") -> tuple[str, str]:
    """The page's text up to the table of this name, and after it."""
    text, begin, end = page.read_text(encoding="utf-8"), BEGIN.format(name), END.format(name)
    if text.count(begin) != 1 or text.count(end) != 1 or text.index(end) < text.index(begin):
        raise SystemExit(f"{page} must have one {begin}, and after it one {end}")
    return text[: text.index(begin) + len(begin)], text[text.index(end) :]


def replace_table(page: Path, name: str, text: str) -> None:
    before, after = around_table(page, name)
    page.write_text(f"{before}\n\n{text}\n\n{after}", encoding="utf-8")


def rewrite(page: Path, results: Record) -> None:
    replace_table(page, "speed", markdown(results))
