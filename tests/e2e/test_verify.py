"""`cairn verify`: sound deployments pass, faulty ones fail at the right probe, and errors say why."""

import json
import math
import socket

import pytest

from altered import with_noise, with_top_k
from support.gateway import Gateway, MockWorker, Worker, event
from support.server import Server

pytestmark = pytest.mark.cpu_only("the deviations that it expects are the CPU's")

BUILT_IN = ["prose", "scripts", "code", "long", "tools", "image"]
NO_KEY = {"CAIRN_API_KEY": None}


@pytest.fixture(scope="module")
def trusted(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--precision", "exact") as server:
        yield server


@pytest.fixture(scope="module")
def recording(cairn, trusted, tmp_path_factory):
    path = tmp_path_factory.mktemp("verify") / "trusted.json"
    cairn("verify", trusted.url, "--record", path, "--long-context", 600)
    return path


@pytest.fixture
def only(recording, tmp_path):
    """A recording of the named probes alone, which is quicker to judge by."""

    def cut(*names):
        content = json.loads(recording.read_bytes())
        content["probes"] = [probe for probe in content["probes"] if probe["name"] in names]
        (tmp_path / "cut.json").write_text(json.dumps(content))
        return tmp_path / "cut.json"

    return cut


def judge(cairn, server, recording, *flags):
    """The report, and {probe: reason} for those that failed."""
    done = cairn("verify", server.url, "--against", recording, "--json", *flags, status=None, env=NO_KEY)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    assert "error" not in report
    failed = {probe["name"]: probe["reason"] for probe in report["probes"] if probe["result"] == "failed"}
    assert report["ok"] == (not failed)
    return report, failed


class Tamperer(Worker):
    """Stands before a server. `on_request` and `on_chunks` change a completion's body and chunks in place."""

    def __init__(self, server, on_request=None, on_chunks=None, closing="[DONE]"):
        super().__init__()
        self.server, self.on_request, self.on_chunks, self.closing = server, on_request, on_chunks, closing
        self.bodies = []

    def answer(self, h):
        if not h.path.endswith("completions"):
            return h.reply(200, self.server.request(h.command, h.path, h.body or None).value)
        body = json.loads(h.body)
        self.bodies.append(body)
        if self.on_request:
            self.on_request(body)
        chunks = [json.loads(data) for _, data in self.server.events(h.path, body)[:-1]]
        if self.on_chunks:
            self.on_chunks(body, chunks)
        h.begin_stream()
        h.chunk(b"".join(map(event, chunks)) + (event(self.closing) if self.closing else b""))
        return h.chunk(b"")


def listings(chunks):
    return [c["logprobs"] for chunk in chunks for c in chunk["choices"] if c["logprobs"]]


def lower(chunks, by, where):
    """Lowers all log-probabilities of a plain completion at the positions that `where` picks."""
    places = [(listing, i) for listing in listings(chunks) for i in range(len(listing["tokens"]))]
    for position, (listing, i) in enumerate(places):
        if where(position) and listing["token_logprobs"][i] is not None:
            listing["token_logprobs"][i] -= by
            listing["top_logprobs"][i] = {k: v - by for k, v in listing["top_logprobs"][i].items()}


def test_the_trusted_server_passes_its_own_recording_to_the_last_digit(cairn, trusted, recording):
    report, _ = judge(cairn, trusted, recording, "--tolerance", 0)
    assert [(probe["name"], probe["result"]) for probe in report["probes"]] == [
        (n, "passed") for n in BUILT_IN
    ]
    assert all(probe[phase]["positions"] for probe in report["probes"] for phase in ("prefill", "decode"))
    long = report["probes"][3]
    assert long["prefill"]["positions"] + long["decode"]["positions"] == 600 - 1
    steps = json.loads(recording.read_bytes())["probes"][4]["steps"]
    assert all(step["reply"]["tool_calls"].startswith('get_weather {"') for step in steps)


def test_the_table_has_each_probe_and_phase(cairn, trusted, only):
    lines = cairn("verify", f"{trusted.host}:{trusted.port}/v1/", "--against", only("code", "image")).stdout
    rows = [line.split() for line in lines.splitlines()]
    assert [(*row[:2], row[-1]) for row in rows[1:5]] == [
        (name, phase, "ok") for name in ("code", "image") for phase in ("prefill", "decode")
    ]
    assert "2 of 2 probes passed" in lines


def test_another_precision_passes_though_its_replies_part(cairn, tiny_server, recording):
    report, failed = judge(cairn, tiny_server, recording)
    assert failed == {}
    assert sum(probe["partings"] for probe in report["probes"]) > 0
    for probe in report["probes"][:4]:  # a reply that parts is resumed, and its next token counts as prefill
        assert probe["decode"]["positions"] >= 31 - probe["partings"]
    assert judge(cairn, tiny_server, recording, "--tolerance", 1e-4)[1].keys() == set(BUILT_IN)


def test_q4_fails_every_probe(cairn, tiny_k31, recording):
    with Server(cairn, tiny_k31, "--quantize", "q4") as server:
        assert [*judge(cairn, server, recording)[1]] == BUILT_IN


def test_a_fault_in_the_tower_fails_the_image_alone(cairn, tiny_k31, only, tmp_path):
    folder = with_noise(tiny_k31, tmp_path / "other", r"vision_tower.*blocks\.1\.wo", 1)
    with Server(cairn, folder, "--precision", "exact") as server:
        report, failed = judge(cairn, server, only("prose", "image"))
    assert [*failed] == ["image"]
    assert 'calls its model "other"' in report["summary"]


def test_a_fault_in_the_indexer_fails_the_long_probe_alone(cairn, tiny_k31, tmp_path):
    sound, path = with_top_k(tiny_k31, tmp_path / "sound", 1024), tmp_path / "recording.json"
    with Server(cairn, sound, "--precision", "exact") as server:
        cairn("verify", server.url, "--record", path, "--long-context", 4096)
    with Server(
        cairn, with_noise(sound, tmp_path / "faulty", r"indexer\.wk", 1), "--precision", "exact"
    ) as server:
        failed = judge(cairn, server, path)[1]
    assert [*failed] == ["long"]
    assert int(failed["long"].split("positions ")[1].split()[0]) > 1024


@pytest.mark.parametrize(
    ("echo", "by", "where", "reason"),
    [
        (False, 1, lambda i: i > 0, "decode deviates"),
        (True, 1, lambda i: i > 450, "at positions 379 to 568"),
        (True, 3, lambda i: i % 5 == 0, "prefill deviates"),
        (True, 8, lambda i: i % 40 == 0, None),
    ],
    ids=["decode alone", "the last fifth", "every fifth token", "rare flips"],
)
def test_what_a_part_of_the_positions_does(cairn, trusted, only, echo, by, where, reason):
    def tamper(body, chunks):
        if body.get("echo", False) == echo:
            lower(chunks, by, where)

    with Tamperer(trusted, on_chunks=tamper) as server:
        failed = judge(cairn, server, only("long"))[1]
    assert reason in failed["long"] if reason else not failed


def set_logprob(value):
    return lambda _, chunks: listings(chunks)[-1]["token_logprobs"].__setitem__(-1, value)


def drop_logprobs(_, chunks):
    for chunk in chunks:
        for choice in chunk["choices"]:
            choice["logprobs"] = None


def misread_calls(_, chunks):
    for chunk in chunks:
        for choice in chunk["choices"]:
            choice["delta"].pop("tool_calls", None)


@pytest.mark.parametrize(
    ("probe", "tampering", "reason"),
    [
        ("code", {"on_chunks": set_logprob(math.nan)}, "not valid JSON"),
        ("code", {"on_chunks": set_logprob(None)}, "no valid log-probability"),
        ("code", {"on_chunks": set_logprob(0.5)}, "no valid log-probability"),
        ("code", {"on_chunks": drop_logprobs}, "no log-probabilities"),
        ("code", {"on_request": lambda b: b.get("echo") or b.update(max_tokens=20)}, "for 20 tokens"),
        ("code", {"on_request": lambda b: b.update(logprobs=0)}, "lacks the log-probabilities"),
        ("code", {"on_request": lambda b: b.update(temperature=2, seed=1)}, "rates lower"),
        ("code", {"on_request": lambda b: b.update(prompt="x" + b["prompt"])}, "another model"),
        ("code", {"on_request": lambda b: b.update(prompt="x" + b["prompt"][1:])}, "token 0 of the prompt"),
        ("code", {"closing": None}, "whole stream"),
        ("code", {"closing": {"error": {"message": "computed NaN"}}}, "computed NaN"),
        ("image", {"on_request": lambda b: b["messages"][0]["content"].pop(0)}, "the prompt has"),
        ("tools", {"on_chunks": misread_calls}, "the same tokens gave tool_calls"),
    ],
)
def test_a_faulty_reply_fails(cairn, trusted, only, probe, tampering, reason):
    with Tamperer(trusted, **tampering) as server:
        assert reason in judge(cairn, server, only(probe))[1][probe]


def test_a_cache_cannot_answer_for_the_server(cairn, trusted, only):
    with Tamperer(trusted) as server:
        assert judge(cairn, server, only("code"))[0]["ok"]
        assert judge(cairn, server, only("code"))[0]["ok"]
    assert len({body["cache_salt"] for body in server.bodies}) == len(server.bodies) == 4
    with Tamperer(trusted, on_request=lambda body: body.pop("cache_salt")) as server:
        judge(cairn, server, only("code"))
        assert "from a cache" in judge(cairn, server, only("code"))[1]["code"]


def test_what_the_trusted_server_refuses_is_skipped_and_what_the_judged_refuses_fails(
    cairn, tiny_k31, trusted, only, tmp_path
):
    path = tmp_path / "new" / "short.json"
    with Server(cairn, tiny_k31, "--precision", "exact", "--max-context", 512) as short:
        done = cairn("verify", short.url, "--record", path)
        failed = judge(cairn, short, only("code", "long"))[1]
    assert "context is 512 tokens" in done.stderr
    assert "tools    skipped: the server refused it (400)" in done.stdout
    assert [*failed] == ["long"]
    assert "maximum context length" in failed["long"]
    report, failed = judge(cairn, trusted, path)
    assert not failed
    assert [p["name"] for p in report["probes"] if p["result"] == "skipped"] == ["scripts", "tools"]
    assert "skipped 2 more" in report["summary"]


def test_a_users_own_probes_are_kept_in_the_recording(cairn, trusted, tmp_path):
    own, path = tmp_path / "own.json", tmp_path / "recording.json"
    chat = {"name": "chat\x1b[2J", "messages": [{"role": "user", "content": "Hi"}], "temperature": 1}
    probes = [chat, {"name": "ids", "prompt": [5, 6, 7], "max_tokens": 4}, chat | {"max_tokens": 3}]
    own.write_text(json.dumps({"probes": probes}), encoding="utf-16")
    made = cairn.json("verify", trusted.url, "--record", path, "--probes", own, "--long-context", 0)
    assert [(p["name"], p["tokens"]) for p in made["probes"][5:]] == [(chat["name"], 35), ("ids", 7)]
    own.unlink()
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=1), encoding="utf-8-sig", newline="\r\n")
    table = cairn("verify", trusted.url, "--against", path).stdout
    assert "7 of 7 probes passed" in table
    assert "\x1b" not in table


@pytest.mark.parametrize(
    ("probe", "words"),
    [
        ({"prompt": "a b"}, "probes[0].name is missing"),
        ({"name": "long", "prompt": "a b"}, "built-in"),
        ({"name": "a"}, "probes[0].prompt or messages"),
        ({"name": "a", "prompt": ["a", "b"]}, "must be a string or an array of token ids"),
        ({"name": "a", "prompt": [1, 99999]}, 'the probe "a": the server refused it (400)'),
    ],
)
def test_a_faulty_probe_is_refused(cairn, trusted, tmp_path, probe, words):
    (tmp_path / "own.json").write_text(json.dumps({"probes": [probe]}))
    flags = ["--record", tmp_path / "r.json", "--probes", tmp_path / "own.json", "--long-context", 0]
    assert words in cairn("verify", trusted.url, *flags, status=1).stderr
    assert not (tmp_path / "r.json").exists()


@pytest.mark.parametrize(
    ("status", "words"),
    [(500, "the server failed (500)"), (404, "takes none of the probes"), (200, "no log-prob")],
)
def test_a_failed_run_leaves_the_old_recording(cairn, only, status, words):
    path = only("code")
    before = path.read_bytes()
    with MockWorker() as mock:
        mock.status = status
        assert words in cairn.json("verify", mock.url, "--record", path, status=1)["error"]
    assert [*path.parent.iterdir()] == [path]
    assert path.read_bytes() == before


def test_the_key_comes_from_a_flag_or_the_environment(cairn, tiny_k31, only):
    with Server(cairn, tiny_k31, "--precision", "exact", "--api-key", "right") as server:
        words = ["verify", server.url, "--against", only("code")]
        assert "wants an API key" in cairn(*words, env=NO_KEY, status=1).stderr
        assert "refused the API key" in cairn(*words, env={"CAIRN_API_KEY": "wrong"}, status=1).stderr
        cairn(*words, env={"CAIRN_API_KEY": "right"})
        cairn(*words, "--api-key", "right", env={"CAIRN_API_KEY": "wrong"})


def test_servers_that_do_not_answer(cairn, only):
    path = only("prose", "code")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        report = cairn.json(
            "verify", f"http://127.0.0.1:{closed.getsockname()[1]}", "--against", path, status=1
        )
    assert report["ok"] is False
    assert "cannot reach" in report["error"]
    with MockWorker() as mock:
        mock.script = lambda h: h.refuse(404) if h.command == "GET" else h.has_left(60)
        failed = judge(cairn, mock, path, "--timeout", 2)[1]
        assert "did not answer within 2 s" in failed["prose"]
        assert "not tried" in failed["code"]
        mock.seen.clear()
        mock.script = lambda h: h.reply(503, {"error": {"message": "loading"}}, {"Retry-After": 0})
        assert "(503): loading" in cairn.json("verify", mock.url, "--against", path, status=1)["error"]
        assert len(mock.seen) == 5


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-99], "is damaged"),
        (lambda _: "", "is damaged"),
        (lambda _: "{}", "is not a recording"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "use a newer cairn"),
        (
            lambda text: text.replace('"positions": [[', '"positions": [[null, '),
            "positions has a faulty entry",
        ),
        (lambda text: text.replace('"steps"', '"stops"'), "probes[0].steps"),
        (lambda text: json.dumps(json.loads(text) | {"probes": []}), "none to judge by"),
    ],
)
def test_a_damaged_recording_is_refused(cairn, trusted, only, damage, words):
    path = only("code")
    path.write_text(damage(path.read_text()))
    assert words in cairn("verify", trusted.url, "--against", path, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "either --record"),
        (["--record", "a", "--against", "b"], "either --record"),
        (["--against", "a", "--tolerance", "much"], "--tolerance must be a number"),
        (["--against", "a", "--long-context", "99"], "only with --record"),
        (["--record", "a", "--long-context", "9"], "--long-context must be at least 64"),
        (["--record", "a", "--api-key", "a\nb"], "API key"),
    ],
)
def test_wrong_usage(cairn, trusted, tmp_path, flags, words):
    assert words in cairn("verify", trusted.url, *flags, status=2, cwd=tmp_path).stderr


def test_through_a_gateway(cairn, trusted, recording, tmp_path):
    with Gateway(cairn, workers=[trusted]) as gateway:
        gateway.wait_for_state(trusted, "ready")
        assert judge(cairn, gateway, recording, "--tolerance", 0)[0]["ok"]
        cairn("verify", gateway.url, "--record", tmp_path / "again.json", "--long-context", 600)
    assert (
        json.loads((tmp_path / "again.json").read_bytes())["probes"]
        == json.loads(recording.read_bytes())["probes"]
    )
