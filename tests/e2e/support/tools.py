"""Other people's programs, which judge our files."""

import os
import shutil

import pytest

from support.program import ROOT, Program

TOOLS = ROOT / "build/tools"


def tool(name):
    """Without it the test is skipped, except in CI."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:{TOOLS}")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}, which `make test` installs")
    return Program(path)
