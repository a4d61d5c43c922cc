"""`cairn pull` and the lookup of a MODEL argument, against a mock hub."""

import json
import os
import random
import resource
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from support.mock_hub import NAME, MockHub, blob_name, tree_entry
from support.program import Program

SHARDS = [f"model-{i:05}-of-000003.safetensors" for i in (1, 2, 3)]
SHARD = SHARDS[1]
SHARD_BYTES = 300_000
CUT = 100_000
INDEX = "model.safetensors.index.json"
TOKEN = "hf_madeUpForTests"
AT_ONCE = {"Retry-After": "0"}
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def index_of(shards):
    return json.dumps({"weight_map": {f"t{i}": name for i, name in enumerate(shards)}}).encode()


TEXT = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "generation_config.json": b"{}",  # two files in one blob
    "chat_template.jinja": b"",
    "chat_template.json": b'{"chat_template": ""}',
    "preprocessor_config.json": b'{"do_resize": true}',
    "processor_config.json": b'{"image_seq_len": 64}',
}
USED = TEXT | {INDEX: index_of(SHARDS)} | {n: random.Random(n).randbytes(SHARD_BYTES) for n in SHARDS}
UNUSED = dict.fromkeys(
    ["README.md", "pytorch_model.bin", "onnx/model.onnx", "consolidated.safetensors"], b"x"
)


@pytest.fixture
def hub():
    with MockHub(UNUSED | USED) as server:
        yield server


@pytest.fixture(autouse=True)
def cache(hub, tmp_path, monkeypatch):
    """Keeps each test away from the user's hub, token, proxies and cache."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "XDG_CACHE")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "my modèles"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "my modèles" / "hub" / "models--acme--tiny"


@pytest.fixture
def pull(cairn):
    return lambda *args, **options: Path(cairn.json("pull", NAME, *args, **options)["path"])


@pytest.fixture
def failed_pull(cairn):
    return lambda *args, **options: cairn("pull", NAME, *args, status=1, **options).stderr


@pytest.fixture
def locate(build_dir):
    return Program(build_dir / "tests" / "locate_model")


def content(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def blob(cache, name, suffix=""):
    return cache / "blobs" / (blob_name(name, USED[name]) + suffix)


def run_huggingface_hub(code, env=None):
    """In a process of its own, as it reads the environment when it is imported."""
    program = f"from huggingface_hub import *\nNAME = {NAME!r}\n{code}"
    return Program(sys.executable)("-c", program, env=env).stdout.strip()


# The layout


def test_fetches_what_cairn_uses_from_one_commit(pull, hub, cache):
    folder = pull()
    assert folder == cache / "snapshots" / hub.refs["main"]
    assert content(folder) == USED
    assert (folder / SHARD).readlink() == Path("../../blobs", blob(cache, SHARD).name)
    assert all(hub.refs["main"] in seen.path for seen in hub.downloads())
    assert len(hub.downloads()) == len({data for data in USED.values() if data})
    hub.seen.clear()
    assert pull() == folder
    assert hub.downloads() == []


def test_huggingface_hub_finds_our_download(pull):
    folder = pull()
    code = "assert not scan_cache_dir().warnings\nprint(snapshot_download(NAME))"
    assert run_huggingface_hub(code, OFFLINE) == str(folder)


def test_reuses_and_completes_the_download_of_huggingface_hub(pull, locate, hub):
    folder = run_huggingface_hub("print(snapshot_download(NAME, allow_patterns=['*.json', 'model*']))")
    hub.seen.clear()
    assert locate("weights", NAME, env=OFFLINE).stdout.strip() == folder
    assert hub.seen == []
    hub.refuse(lambda path: True, 503)
    assert locate("weights", NAME).stdout.strip() == folder
    hub.refuse(lambda path: False, 503)

    first = hub.refs["main"]
    hub.publish(TEXT)
    assert locate("weights", NAME).stdout.strip() == folder
    assert content(folder) == USED
    assert str(pull("--revision", first)) == folder
    assert hub.downloads(".safetensors") == []


def test_a_copied_cache_is_judged_by_its_files(pull, locate, hub, cache):
    folder = pull()
    shutil.rmtree(cache / ".cairn")
    for name in SHARDS:
        blob(cache, name).replace(folder / name)
    (folder / SHARD).unlink()
    locate("weights", NAME, env=OFFLINE, status=1)
    hub.seen.clear()
    locate("weights", NAME)
    assert content(folder) == USED
    assert hub.downloads() == hub.downloads(SHARD)


def test_revisions(pull, failed_pull, cairn, hub):
    changed = USED | {"config.json": b"{ }"}
    commit = hub.publish(changed, "refs/pr/1")
    assert content(pull("--revision", "refs/pr/1")) == changed
    assert pull("--revision", commit, env=OFFLINE) == pull("--revision", "refs/pr/1", env=OFFLINE)
    assert content(pull()) == USED
    assert len(hub.downloads(SHARD)) == 1
    assert 'no revision "v9"' in failed_pull("--revision", "v9")
    assert "--revision" in cairn("pull", NAME, "--revision", "../../x", status=2).stderr


@pytest.mark.parametrize(
    ("env", "place"),
    [
        ({"HF_HUB_CACHE": "~/a", "XDG_CACHE_HOME": "b"}, "home/a"),
        ({"HF_HOME": None, "XDG_CACHE_HOME": "b"}, "b/huggingface/hub"),
        ({"HF_HOME": ""}, "home/.cache/huggingface/hub"),
    ],
)
def test_variables_place_the_cache(pull, tmp_path, env, place):
    assert pull(env=env).parents[2] == tmp_path / place


def test_shards_in_a_subfolder(pull, hub):
    name = "weights é/a #1.safetensors"
    hub.publish(TEXT | {INDEX: index_of([name]), name: b"abc"})
    assert (pull() / name).read_bytes() == b"abc"


def test_dir_gets_plain_files_and_uses_the_cache(pull, cairn, hub, cache, tmp_path):
    folder = pull("--dir", "a b/c")
    assert folder == tmp_path / "a b/c"
    assert content(folder) == USED
    assert not (folder / SHARD).is_symlink()
    assert not cache.exists()
    assert pull("--dir", folder, env=OFFLINE) == folder
    assert cairn("pull", folder).stdout == f"{folder}\n"
    pull()
    hub.seen.clear()
    assert content(pull("--dir", "copy")) == USED
    assert hub.downloads() == []


def test_dir_between_two_revisions_is_refused(pull, failed_pull, cairn, locate, hub):
    pull("--dir", "out")
    newer = USED | {name: USED[name][::-1] for name in SHARDS}
    del newer["chat_template.jinja"]
    hub.publish(newer)
    hub.refuse(lambda path: path.endswith(SHARD), 404)
    failed_pull("--dir", "out")
    assert "unfinished" in locate("weights", "out", status=1).stderr
    hub.refuse(lambda path: False, 404)
    assert "chat_template.jinja is no part of" in cairn("pull", NAME, "--dir", "out").stderr
    assert content(locate("weights", "out").stdout.strip()).items() >= newer.items()


@pytest.mark.parametrize("args", [(), ("--dir", "out")])
def test_repairs_damaged_files(pull, hub, args):
    folder = pull(*args)
    (folder / SHARDS[0]).write_bytes(bytes(SHARD_BYTES))
    (folder / SHARDS[1]).write_bytes(b"short")
    assert content(pull(*args)) == USED
    assert [len(hub.downloads(name)) for name in SHARDS] == [2, 2, 1]


# Whole and partial downloads


def test_each_part_is_fetched_when_first_needed(locate, hub):
    parts = {"config": {"config.json": TEXT["config.json"]}, "text": TEXT, "weights": USED}
    for part, files in parts.items():
        assert "HF_HUB_OFFLINE" in locate(part, NAME, env=OFFLINE, status=1).stderr
        assert hub.seen == []
        assert content(locate(part, NAME).stdout.strip()) == files
        hub.seen.clear()
        locate(part, NAME)
        assert hub.seen == []


def test_unnumbered_shards_are_not_whole_until_all_are_there(locate, hub):
    hub.publish(TEXT | {"a.safetensors": b"a", "b.safetensors": b"b"})
    locate("text", NAME)
    hub.refuse(lambda path: path.endswith("b.safetensors"), 404)
    locate("weights", NAME, status=1)
    locate("weights", NAME, env=OFFLINE, status=1)


def test_a_failed_update_leaves_the_old_revision(pull, failed_pull, hub):
    old = pull()
    hub.publish(USED | {SHARD: b"new"})
    hub.refuse(lambda path: path.endswith(SHARD), 404)
    assert SHARD in failed_pull()
    assert pull(env=OFFLINE) == old
    hub.refuse(lambda path: True, 503, AT_ONCE)
    assert pull() == old


@pytest.mark.parametrize("model", ["./x", "x", "x/y/z", "x/y/", "~/x", "models/x", "x/y.gguf", "x y/z", ""])
def test_a_missing_path_stays_off_the_network(locate, hub, model):
    Path("models").mkdir()
    assert f"the folder {model} does not exist" in locate("weights", model, status=1).stderr
    assert hub.seen == []


# Servers that misbehave


def cut(handler, data):
    handler.send_file(data, most=CUT)


def stall(handler, data):
    cut(handler, data)
    handler.server.closing.wait(30)


def corrupt(handler, data):
    handler.send_file(data[:-1] + bytes([data[-1] ^ 1]))


# For each way to answer a resumed download, where the requests after it should start.
RESUMES = {
    "cut again": (cut, [2 * CUT]),
    "range ignored": (lambda h, data: h.send_file(data, start=0), []),
    "range ignored and cut": (lambda h, data: h.send_file(data, start=0, most=CUT + 9), [CUT + 9]),
    "range starts early": (lambda h, data: h.send_file(data, start=7), []),
    "range starts late": (lambda h, data: h.send_file(data, start=CUT + 1, headers=AT_ONCE), [CUT]),
    "range not named": (lambda h, data: h.reply(206, data, AT_ONCE), [CUT]),
    "416": (lambda h, data: h.reply(416, b"no", AT_ONCE), [0]),
    "429": (lambda h, data: h.reply(429, b"slow down", AT_ONCE), [CUT]),
    "long 500": (lambda h, data: h.reply(500, bytes(1 << 20), AT_ONCE), [CUT]),
    "error as 200": (lambda h, data: h.reply(200, bytes(2 * CUT), AT_ONCE), [CUT]),
    "too long": (lambda h, data: h.reply(200, bytes(2 * len(data)), AT_ONCE, length=False), [CUT]),
    "no reply": (lambda h, data: None, [CUT]),
    "wrong byte": (corrupt, [0]),
}


@pytest.mark.parametrize(("fault", "later_starts"), RESUMES.values(), ids=RESUMES)
def test_resumes(pull, hub, fault, later_starts):
    hub.faults[SHARD].extend([cut, fault])
    assert content(pull()) == USED
    assert [seen.start for seen in hub.downloads(SHARD)] == [0, CUT, *later_starts]


def test_an_error_page_of_no_stated_length_is_dropped(pull, hub):
    hub.faults[SHARD].append(lambda h, data: h.reply(200, b"<html>Busy</html>", AT_ONCE, length=False))
    assert content(pull()) == USED
    assert [seen.start for seen in hub.downloads(SHARD)] == [0, 0]


def test_goes_on_while_tries_bring_bytes(pull, hub):
    hub.faults[SHARD].extend([lambda h, data: h.send_file(data, most=10_000)] * 30)
    assert content(pull()) == USED


def test_gives_up_on_a_silent_connection(pull, hub):
    hub.faults[SHARD].append(stall)
    assert content(pull(env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"}, timeout=20)) == USED


@pytest.mark.parametrize(
    ("fault", "words"), [(corrupt, "hash"), (lambda h, data: h.reply(503, b"down", AT_ONCE), "HTTP 503")]
)
def test_a_bad_shard_gets_no_name_and_good_ones_stay(pull, failed_pull, hub, cache, fault, words):
    hub.faults[SHARD].extend([fault] * 20)
    message = failed_pull()
    assert SHARD in message
    assert words in message
    assert content(cache / "snapshots" / hub.refs["main"]).keys() == USED.keys() - {SHARD}
    assert not blob(cache, SHARD).exists()
    hub.faults.clear()
    hub.seen.clear()
    assert content(pull()) == USED
    assert hub.downloads() == hub.downloads(SHARD)


@pytest.mark.parametrize(
    ("left", "starts"),
    [(USED[SHARD], []), (USED[SHARD] + b"more", []), (b"junk", [4, 0])],
    ids=["whole", "too long", "junk"],
)
def test_what_an_earlier_run_left(pull, hub, cache, left, starts):
    (cache / "blobs").mkdir(parents=True)
    blob(cache, SHARD, ".incomplete").write_bytes(left)
    assert content(pull()) == USED
    assert [seen.start for seen in hub.downloads(SHARD)] == starts


@pytest.mark.parametrize("missing", ["/api/", "/revision/", "/tree/", "COMMIT"])
def test_mirrors_without_some_routes(pull, hub, missing):
    hub.refuse(lambda path: missing.replace("COMMIT", hub.refs["main"]) in path, 404)
    folder = pull()
    assert folder.name == hub.refs["main"]
    assert content(folder) == USED


@pytest.mark.parametrize(
    ("part", "status", "code", "words"),
    [
        ("/", 401, "RepoNotFound", "set HF_TOKEN"),
        ("/", 403, "", "access was denied"),
        ("/", 404, "", "check the name"),
        ("/resolve/", 403, "GatedRepo", "accept its terms"),
        ("/", 502, "", "check the network"),
        ("/", 200, "", "HF_ENDPOINT"),
    ],
)
def test_refusals_say_what_to_do(failed_pull, hub, part, status, code, words):
    hub.refuse(lambda path: part in path, status, {"X-Error-Code": code} | AT_ONCE)
    message = failed_pull()
    assert NAME in message
    assert words in message
    assert message.count("\n") == 1


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (TEXT | {"pytorch_model.bin": b"x"}, "only safetensors"),
        ({"q4.gguf": b"x"}, "no config.json"),
        (TEXT | {INDEX: USED[INDEX]}, f"lacks {SHARDS[0]}"),
        (TEXT | {INDEX: index_of(["../../../../out"])}, "inside the model's folder"),
        (USED | {"../../../../out": b"x"}, "leaves the model's folder"),
    ],
)
def test_models_that_cannot_be_used(failed_pull, hub, tmp_path, files, words):
    hub.publish(files)
    assert words in failed_pull()
    assert list(tmp_path.rglob("out*")) == []


def test_hashes_and_commits_cannot_name_paths(pull, failed_pull, hub, tmp_path):
    escape = "../" * 3 + "out".ljust(31, "0")
    hub.describe = lambda name, data: tree_entry(name, data) | {"oid": escape, "lfs": None}
    assert content(pull()) == USED  # by the hashes in each file's headers
    hub.refs["main"], hub.commits[escape] = escape, USED
    assert "no valid commit" in failed_pull()
    assert list(tmp_path.rglob("out*")) == []


@pytest.mark.parametrize(("target", "words"), [(f"/api/models/{NAME}", "too many"), ("file:x", "neither")])
def test_bad_redirects(failed_pull, hub, tmp_path, target, words):
    hub.refuse(lambda path: True, 302, {"Location": target.replace(":x", f"://{tmp_path}/x")})
    assert words in failed_pull()


# The local machine


def test_shards_come_side_by_side(pull, hub):
    all_asked = threading.Barrier(len(SHARDS), timeout=10)
    for name in SHARDS:
        hub.faults[name].append(lambda h, data: (all_asked.wait(), h.send_file(data)))
    assert content(pull()) == USED
    assert not all_asked.broken


def test_pulls_at_once_share_the_work_and_show_progress(cairn, hub):
    hub.faults[SHARD].append(lambda h, data: (time.sleep(1.5), h.send_file(data)))
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(partial(cairn, "pull"), [NAME] * 3))
    assert [content(run.stdout.strip()) for run in runs] == [USED] * 3
    assert [len(hub.downloads(name)) for name in SHARDS] == [1, 1, 1]
    assert any("% of 900 kB" in run.stderr for run in runs)


def test_an_interrupted_pull_resumes(cairn, pull, failed_pull, hub, cache):
    hub.faults[SHARD].append(stall)
    unfinished = blob(cache, SHARD, ".incomplete")
    heed_signal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN
    with subprocess.Popen([cairn.path, "pull", NAME], preexec_fn=heed_signal) as process:  # noqa: PLW1509
        while process.poll() is None and not (unfinished.exists() and unfinished.stat().st_size == CUT):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert "not fully downloaded" in failed_pull(env=OFFLINE)
    assert content(pull()) == USED
    assert hub.downloads(SHARD)[-1].start == CUT


def test_checks_free_space_first(failed_pull, hub):
    huge = {"lfs": {"oid": "a" * 64, "size": 2**63 - 1}}
    hub.describe = lambda name, data: tree_entry(name, data) | (huge if name in SHARDS else {})
    assert "more disk space" in failed_pull()
    assert hub.downloads(".safetensors") == []


def test_a_disk_that_fills_up(cairn, pull, hub):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (CUT, CUT))
    done = subprocess.run([cairn.path, "pull", NAME], preexec_fn=limit, capture_output=True, check=False)
    assert done.returncode == 1
    assert b"make room" in done.stderr
    assert content(pull()) == USED
    assert [seen.start for seen in hub.downloads(SHARD)] == [0, CUT]


def test_a_file_in_the_way_is_kept(failed_pull):
    Path("out").write_text("mine")
    assert "cannot write out" in failed_pull("--dir", "out")
    assert Path("out").read_text() == "mine"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([NAME, "--revison", "v1"], "--revision"),
        ([NAME, "--dir"], "--dir"),
        ([NAME, "--dir", ""], "--dir"),
        ([], "MODEL"),
    ],
)
def test_wrong_usage_fetches_nothing(cairn, hub, args, words):
    done = cairn("pull", *args, status=2)
    assert words in done.stderr
    assert (done.stdout, hub.seen) == ("", [])


# Tokens, proxies and certificates


def test_the_token_goes_only_to_the_hub(pull, hub):
    with MockHub(USED) as storage:
        hub.faults[SHARD].extend(
            [cut, lambda h, _: h.reply(302, b"moved", {"Location": storage.url + h.path})]
        )
        assert content(pull(env={"HF_TOKEN": TOKEN})) == USED
    assert {seen.authorization for seen in hub.seen} == {f"Bearer {TOKEN}"}
    assert [(seen.start, seen.authorization) for seen in storage.seen] == [(CUT, None)]


def test_the_token_file_is_read_and_never_shown(failed_pull, hub, cache):
    cache.parents[1].mkdir()
    (cache.parents[1] / "token").write_text(f"{TOKEN}\r\n", encoding="utf-16")
    hub.refuse(lambda path: True, 401, {"X-Error-Message": f"bad token {TOKEN}"})
    assert TOKEN not in failed_pull()
    assert hub.seen[0].authorization == f"Bearer {TOKEN}"
    assert TOKEN not in failed_pull(env={"HF_TOKEN": f"{TOKEN}\nX: y"})


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_proxies(pull, hub, variable):
    with MockHub(USED) as proxy:  # it answers in the hub's place
        assert content(pull(env={variable: proxy.url})) == USED
        assert hub.seen == []
        proxy.seen.clear()
        pull(env={variable: proxy.url, "NO_PROXY": "127.0.0.1"})
        assert proxy.seen == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
def test_certificate_variables(pull, failed_pull):
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    Program("openssl")(*request.split(), "-keyout", "key.pem", "-out", "cert.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    variables = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    with MockHub(USED, tls) as secure:
        env = dict.fromkeys(variables) | {"HF_ENDPOINT": secure.url + "/"}
        assert "set SSL_CERT_FILE" in failed_pull(env=env)
        for name in variables:
            assert content(pull(env=env | {name: "cert.pem", "HF_HOME": name})) == USED
