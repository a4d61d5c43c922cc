"""A few seconds of the soak, and that its verdicts can fail."""

import json

import pytest

import soak
from load_clients import can_mount
from soak_clients import Tally
from soak_replies import read_reply
from soak_requests import CHAT, Turn
from soak_verdicts import AT_REST, Sample, fault_lines, flat_lines, still_lent

DONE = b"data: [DONE]\n\n"
ERROR = b'data: {"error": {"message": "the worker failed"}}\n\n'


def test_a_short_soak(cairn, tmp_path):
    if not can_mount(tmp_path):
        pytest.skip("needs a mount namespace")
    flags = ["--cairn", cairn.path, "--work", tmp_path, "--seconds", 3, "--cores", 2]
    flags += ["--clients", 3, "--conversations", 5, "--brief"]
    lines = soak.soak(soak.parse_options(list(map(str, flags))))
    assert [line for line in lines if not line.holds] == []


def chunk(text, logprob=-0.5):
    choice = {"index": 0, "delta": {"content": text}, "logprobs": {"content": [{"logprob": logprob}]}}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


@pytest.mark.parametrize(
    ("data", "is_outage", "faults"),
    [
        (chunk("a") + b": still here\n\n" + chunk("b") + DONE, False, []),
        (chunk("a") + chunk("c") + DONE, True, ["unequal"]),
        (chunk("a") + chunk("b", -0.5000001) + DONE, True, ["unequal"]),
        (chunk("a") + DONE, True, ["unequal"]),
        (chunk("a") + chunk("b"), True, ["silent"]),
        (chunk("a") + ERROR[:-1], True, ["silent"]),
        (chunk("a") + ERROR, True, []),
        (chunk("a") + ERROR, False, ["unexplained"]),
    ],
)
def test_a_stream_must_equal_its_solo_run_or_end_in_an_error_during_an_outage(data, is_outage, faults):
    solo, tally = read_reply(200, True, chunk("a") + chunk("b") + DONE), Tally()
    tally.judge(read_reply(200, True, data), Turn(CHAT, {}, solo.answer, False), is_outage)
    assert list(tally.faults) == faults
    assert sum(not line.holds for line in fault_lines(tally)) == len(faults)


@pytest.mark.parametrize(
    ("sample", "holds"),
    [
        (lambda i: Sample(min(i, 100) * 500_000, min(i, 100)), [True, True]),
        (lambda i: Sample(90_000_000 * (i % 50 == 0), 900 * (i % 50 == 0)), [True, True]),
        (lambda i: Sample(i * 11_000, 20), [False, True]),
        (lambda i: Sample(0, i // 4), [True, False]),
    ],
    ids=["filling", "bursts", "memory", "descriptors"],
)
def test_a_steady_rise_is_not_flat(sample, holds):
    lines = flat_lines("worker", [sample(i) for i in range(300)], growth_mb=1, n_clients=12)
    assert [line.holds for line in lines] == holds


@pytest.mark.parametrize("name", [*AT_REST, 'cairn_prefill_server_handovers{url="a"}'])
def test_whatever_is_still_lent_is_named(name):
    assert still_lent(AT_REST | {name: 2}, AT_REST) == [f"{name} 2"]
