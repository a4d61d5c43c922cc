"""Prometheus's own check of a server's metrics."""

import os
import shutil
import subprocess

import pytest

from support.program import ROOT


def assert_promtool_accepts(server):
    promtool = shutil.which("promtool") or shutil.which(ROOT / "build/promtool")
    if not promtool:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs promtool; run scripts/unpack-promtool")
    text = server.get("/metrics")
    done = subprocess.run(
        [promtool, "check", "metrics"], input=text, text=True, capture_output=True, check=False
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
