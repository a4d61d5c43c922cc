"""The tables as pictures: each row's ratio to its peer, with its target; and speed against depth."""

from collections.abc import Callable
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator

from harness import Record
from report import cut
from results import kernel_paths, lines
from rows import Verdict, judge

# Middle tones on no background, for light pages and dark ones.
INK = "#7d8590"
COLOURS = {"holds by ratio": "#3987e5", "holds by a ceiling": "#2fa37c", "does not hold": "#e0803a"}
ENGINE_COLOURS = ["#3987e5", "#e0803a"]
TICKS = [0.25, 0.5, 1, 2, 3, 5, 10, 20, 50]
STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "cairn",  # or the file's ids would be random
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


def outcome(verdict: Verdict) -> str:
    return {"ratio": "holds by ratio", None: "does not hold"}.get(verdict.rule, "holds by a ceiling")


def draw(results: Record) -> Figure:
    entries, is_mixed = list(lines(results)), len(kernel_paths(results)) > 1
    figure = Figure(figsize=(8.5, 1 + 0.25 * len(entries)), layout="constrained")
    axes = figure.subplots()
    labels, extent = [], [1.0]
    for y, (row, path, record) in enumerate(entries):
        parts = [row.title.replace("`", ""), "q8" * (row.quantize == "q8"), path * is_mixed]
        labels.append(f"{', '.join(filter(None, parts))} / {row.peer.title}")
        ratio, text = 1.0, "not measured"
        if record:
            verdict = judge(row, record)
            ratio, text = verdict.ratio, cut(verdict.ratio, 2)
            axes.barh(y, ratio - 1, left=1, height=0.55, color=COLOURS[outcome(verdict)])
        axes.vlines(row.target, y - 0.42, y + 0.42, color=INK, linewidth=2)
        axes.annotate(text, (max(ratio, row.target, 1), y), (5, 0), textcoords="offset points", va="center")
        extent += [ratio, row.target]
    low, high = min(extent) / 1.1, max(extent) * 1.4
    ticks = [tick for tick in TICKS if low <= tick <= high]
    axes.set(xscale="log", xlim=(low, high), ylim=(len(entries) - 0.4, -0.6))
    axes.set_xlabel("cairn's rate over its peer's")
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_yticks(range(len(entries)), labels)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color=INK, alpha=0.25)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    target = Line2D(
        [], [], color=INK, linestyle="", marker="|", markersize=11, markeredgewidth=2, label="target"
    )
    keys = [Patch(color=colour, label=name) for name, colour in COLOURS.items()]
    figure.legend(handles=[*keys, target], loc="outside upper right", ncols=4, frameon=False)
    return figure


def draw_depths(curves: Record) -> Figure:
    """`curves` has, for each phase and then each engine, the rate at each depth."""
    figure = Figure(figsize=(8.5, 3.4), layout="constrained")
    for axes, (phase, engines) in zip(
        figure.subplots(1, len(curves), sharey=True), curves.items(), strict=True
    ):
        for (engine, rates), colour in zip(engines.items(), ENGINE_COLOURS, strict=True):
            axes.plot(list(rates), list(rates.values()), marker="o", markersize=4, color=colour, label=engine)
        axes.set(xscale="log", yscale="log", title=phase.capitalize(), xlabel="Tokens of context")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
        axes.tick_params(length=0)
        axes.grid(color=INK, alpha=0.25)
        axes.spines[:].set_visible(False)
    figure.axes[0].set_ylabel("Tokens a second")
    figure.axes[-1].legend(frameon=False)
    return figure


def write(path: Path, results: Record, picture: Callable[[Record], Figure] = draw) -> None:
    with mpl.rc_context(STYLE):
        picture(results).savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
