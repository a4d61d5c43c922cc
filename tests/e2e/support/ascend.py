"""Points cairn at the Ascend stand-in, and reads what that has counted."""

import json
import os

from support.program import ROOT

A2, A3, CHIP_950 = CHIPS = ["Ascend910B2", "Ascend910_9382", "Ascend950DT_9582"]
STANDIN = ROOT / os.environ.get("CAIRN_BUILD", "build") / "ascend-standin"


def standin_env(chip=A3, **settings):
    """`fail="aclrtMalloc"` sets ASCEND_STANDIN_FAIL, and so on."""
    given = {f"ASCEND_STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
    return {"ASCEND_TOOLKIT_HOME": str(STANDIN), "ASCEND_STANDIN_SOC": chip} | given


def totals(folder):
    """One record for each process."""
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def waits(folder):
    """For each process, a record of each stretch that ended in a synchronisation."""
    return [[*map(json.loads, path.read_text().splitlines())] for path in sorted(folder.glob("*.jsonl"))]
