"""Runs the tools that count a model's costs from its config alone."""

import json
import re

from support.program import Program


def count(cairn, tool, folder, layout, *more):
    given = dict(re.findall(r"--(\w+) (\d+)", layout))
    numbers = [given.get(name, "1") for name in ("tp", "pp", "dp", "ep", "cp")]
    program = Program(cairn.path.parent / "tests" / tool)
    return json.loads(program(folder, *numbers, *more, env={"HCCL_BUFFSIZE": None}).stdout)
