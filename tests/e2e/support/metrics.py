"""Prometheus's own check of a server's metrics."""

from support.tools import tool


def assert_promtool_accepts(server):
    done = tool("promtool")("check", "metrics", input=server.get("/metrics"))
    assert done.stdout + done.stderr == ""
