"""The launches that are counted without a device are those that the stand-in runs, and those in the docs."""

import re

import pytest

from support.ascend import A2, A3, CHIP_950, standin_env, waits
from support.counting import count
from support.program import ROOT

SOCS = {"A2": A2, "A3": A3, "950": CHIP_950}


def launches_in_last_step(records):
    *_, last = (record["kernels"] for record in records if record["phase_two"])
    return sum(n for name, n in last.items() if name.startswith(("aclnn", "Hccl")))


@pytest.mark.parametrize(
    ("chip", "no_fuse", "layout"),
    [("A2", "", ""), ("A3", "all", ""), ("950", "", ""), ("A3", "", "--tp 2 --ep 2 --cp 2")],
)
def test_the_count_is_what_the_stand_in_runs(cairn, tiny_k31, tmp_path, chip, no_fuse, layout):
    steps = ["--depth", 200, "--prompt", 0, "--generate", 2, "--threads", 1]
    flags = ["--device", "ascend", "--no-fuse", no_fuse, *layout.split()]
    cairn("bench", tiny_k31, *steps, *flags, env=standin_env(SOCS[chip], counts=tmp_path))
    counted = count(cairn, "count_launches", tiny_k31, layout, chip, 201, no_fuse, "lossless")
    assert sorted(counted["launches"]) == sorted(map(launches_in_last_step, waits(tmp_path)))


def test_the_documented_figures_are_the_real_models(cairn, k31_pro):
    """The page rounds them."""
    row = r"^\| (A3|950) \| `(--[^`]+)` \| (\w+) \| (.*) \|$"
    rows = re.findall(row, (ROOT / "docs/ascend.md").read_text(), re.MULTILINE)
    assert len(rows) >= 4
    for chip, layout, experts, figures in rows:
        composed, fused = (
            count(cairn, "count_launches", k31_pro, layout, chip, 32768, no_fuse, experts, 1)
            for no_fuse in ("all", "")
        )
        wanted = [*composed["launches"], *fused["launches"], fused["weight_bytes"] / 1e9]
        documented = [float(figure.replace(",", "")) for figure in figures.split(" | ")]
        assert documented == pytest.approx(wanted, rel=0.02), f"{chip} {layout} {experts}"
