"""Hardware descriptions, through `cairn plan`. The unit tests have each field and each fault."""

import json
import re

import pytest

from support.program import ROOT

MANUAL = (ROOT / "docs" / "hardware.md").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_printed_description_plans_like_its_built_in(cairn, tiny_k31, tmp_path, encoding):
    path = tmp_path / "our rack.json"
    path.write_text(cairn("plan", "--hardware", "ascend-950dt").stdout, encoding=encoding, newline="\r\n")
    own, built_in = (cairn.json("plan", tiny_k31, "--hardware", h, "--tp", 2) for h in [path, "ascend-950dt"])
    assert own == built_in


def test_a_question_still_needs_its_model(cairn):
    assert "MODEL" in cairn("plan", "--hardware", "h200", "--devices", 8, status=2).stderr


def test_a_fault_names_the_file_and_the_field(cairn, tiny_k31, tmp_path):
    (tmp_path / "rack.json").write_text('{"base": "a3", "memroy": "32 GiB"}')
    done = cairn("plan", tiny_k31, "--hardware", "rack.json", cwd=tmp_path, status=2)
    assert "rack.json: memroy is not a field (did you mean memory?)" in done.stderr


def test_the_manual_has_every_built_in_and_its_examples_plan(cairn, tiny_k31, tmp_path):
    for device in cairn.json("plan", "--hardware", "list")["hardware"]:
        assert f"`{device['name']}`" in MANUAL
    npu, cpu = re.findall(r"```json\n(.*?)```", MANUAL, re.DOTALL)
    for text, per_node in [(npu, 16), (cpu, 1)]:
        path = tmp_path / "example.json"
        path.write_text(text)
        report = cairn.json("plan", tiny_k31, "--hardware", path, "--tp", 1)
        assert report["layouts"][0]["fits"]
        assert json.loads(cairn("plan", "--hardware", path).stdout)["node_devices"] == per_node
