"""Files as people save them give the clean file's result, or a message that names the cause.

Hardware files, the gateway's files, the hub's token, `verify`'s files and standard input are saved in these
ways by their own tests.
"""

import codecs
import json
import os
import shutil
import subprocess

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from accuracy import TINY_K31
from checkpoint_files import TEXT_PREFIX, read_tensors, write_shard
from support.attachments import noise_png
from support.certificates import make_certificate
from support.gateway import Gateway, MockWorker, chat
from support.pdfs import Page, make_pdf
from support.program import Program
from support.server import Server
from support.text import Tokenize, says

INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-000003.safetensors"
SETTINGS = ["config.json", "generation_config.json", "preprocessor_config.json", "tokenizer_config.json"]
TEXT_FILES = [*SETTINGS, "tiktoken.model", INDEX]
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4\n"
APPLE_DOUBLE = b"\0\5\26\7\0\2\0\0Mac OS X        "
ODD_NAME = "Zoë's 模型 (copy) %d #1, $HOME"
LATIN_1_NAME = os.fsdecode("modèle".encode("latin-1"))
BODY = {"messages": [says("user", "Grüße,\n世界 🙂")]}

SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16 with CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "blanks at line ends": lambda text: (text + "\n").replace("\n", " \t\n").encode(),
}
in_every_form = pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)


def linked_model(folder):
    """As in the hub's cache, every file is a link."""
    folder.mkdir()
    for file in TINY_K31.iterdir():
        (folder / file.name).symlink_to(os.path.relpath(file, folder))
    return folder


def replace(path, content):
    path.unlink(missing_ok=True)
    path.write_bytes(content)


@pytest.fixture
def model(tmp_path):
    return linked_model(tmp_path / ODD_NAME)


@pytest.fixture(scope="module")
def ask(cairn, tmp_path_factory):
    """A chat about a picture, which takes every file of the model."""
    picture = tmp_path_factory.mktemp("saved") / "picture.png"
    picture.write_bytes(noise_png(28, 28, seed=1))
    flags = ["--image", picture, "--max-tokens", 8, "--seed", 1, "--threads", 1, "--json"]
    return lambda model, **options: cairn("run", model, "Hi", *flags, **options)


def reply_of(done):
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def clean(ask):
    return reply_of(ask(TINY_K31))


@in_every_form
def test_every_text_file_of_a_model(ask, clean, model, save):
    for name in TEXT_FILES:
        replace(model / name, save((TINY_K31 / name).read_text()))
    assert reply_of(ask(model)) == clean


@in_every_form
def test_a_tokenizer_json_with_its_special_tokens_and_template(cairn, tmp_path, save):
    vocabulary = {letter: id for id, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    peer = Tokenizer(models.BPE(vocabulary, []))
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    peer.add_special_tokens(["<é>"])
    files = {
        "tokenizer.json": peer.to_str(pretty=True),
        "special_tokens_map.json": '{\n"eos_token": "<é>"\n}',
        "chat_template.jinja": "{% for m in messages -%}\n{{ m.content + eos_token -}}\n{% endfor -%}",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(save(text))
    assert Tokenize(cairn, tmp_path).request(BODY) == peer.encode(BODY["messages"][0]["content"] + "<é>").ids


@pytest.mark.parametrize("name", [*TEXT_FILES, SHARD])
def test_a_file_that_is_not_really_there_is_named(ask, model, name):
    """Even an optional one, without which the model would run on other settings."""
    replace(model / name, LFS_POINTER.encode())
    assert f"{model / name} is a Git LFS pointer" in ask(model, status=1).stderr
    (model / name).unlink()
    (model / name).symlink_to("../blobs/lost")
    assert f"{model / name} is a link whose target is missing" in ask(model, status=1).stderr


@pytest.mark.parametrize("name", ["chat_template.jinja", "chat_template.json", "special_tokens_map.json"])
def test_a_lost_template_does_not_give_way_to_another(cairn, tmp_path, name):
    shutil.copyfile(TINY_K31 / "tiktoken.model", tmp_path / "tiktoken.model")
    (tmp_path / "tokenizer_config.json").write_text('{"chat_template": "older"}')
    (tmp_path / name).symlink_to("../blobs/lost")
    assert f"{name} is a link whose target is missing" in Tokenize(cairn, tmp_path).refusal(BODY)


def as_one_shard(model, name):
    for shard in model.glob("*.safetensors"):
        shard.unlink()
    tensors, names = read_tensors(TINY_K31), json.loads((TINY_K31 / INDEX).read_text())["weight_map"]
    write_shard(model / name, {key: tensors[key.removeprefix(TEXT_PREFIX)] for key in names})


@pytest.mark.parametrize("has_index", [True, False], ids=["index", "no index"])
@pytest.mark.parametrize("one_shard", [None, "model.safetensors"], ids=["shards", "one shard"])
def test_extra_files_among_the_weights(ask, clean, model, one_shard, has_index):
    """Beside one shard, the index is a stale one."""
    if one_shard:
        as_one_shard(model, one_shard)
    if not has_index:
        (model / INDEX).unlink()
    for name in [*(file.name for file in model.iterdir()), "model.safetensors"]:
        (model / f"._{name}").write_bytes(APPLE_DOUBLE)
    for name in [
        "adapter_model.safetensors",
        "consolidated.safetensors",
        "pytorch_model.bin",
        f"{SHARD}.part",
    ]:
        (model / name).write_text(LFS_POINTER)
    (model / ".DS_Store").write_bytes(bytes(8))
    (model / "original").mkdir()
    (model / "loop").symlink_to("loop")
    assert reply_of(ask(model)) == clean


@pytest.mark.parametrize("name", ["my weights é.safetensors", "model-00001-of-00001.safetensors"])
def test_one_shard_of_any_name(ask, clean, model, name):
    as_one_shard(model, name)
    (model / INDEX).unlink()
    (model / f"._{name}").write_bytes(APPLE_DOUBLE)
    assert reply_of(ask(model)) == clean


def test_a_second_download_of_a_shard_is_passed_over(ask, clean, model):
    (model / INDEX).unlink()
    (model / SHARD.replace(".", " (1).")).symlink_to(TINY_K31 / SHARD)
    assert reply_of(ask(model)) == clean


@pytest.mark.parametrize("name", [ODD_NAME, LATIN_1_NAME], ids=["UTF-8", "Latin-1"])
def test_odd_paths_reach_ranks_the_disk_cache_and_poppler(cairn, tmp_path, name):
    """The program, the model, the files, the cache and TMPDIR all lie in the one folder."""
    (home := tmp_path / name).mkdir()
    model, pdf, cache = linked_model(home / name), home / "a.pdf", home / "cache" / name
    pdf.write_bytes(make_pdf([Page("words", size=(60, 40))]))
    moved, env = Program(shutil.copy(cairn.path, home)), {"TMPDIR": home}
    flags = ["Hi", "--max-tokens", 3, "--temperature", 0, "--threads", 1, "--precision", "exact", "--json"]
    plain = cairn("run", TINY_K31, *flags, "--file", shutil.copy(pdf, tmp_path))
    assert reply_of(moved("run", model, *flags, "--file", pdf, "--pp", 2, env=env, cwd=home)) == reply_of(
        plain
    )

    body = {"prompt": [7] * 130, "max_tokens": 1}
    for n_cached in [0, 129]:
        with Server(moved, model, "--cache-dir", cache, "--threads", 1, env=env) as server:
            assert server.post("/v1/completions", body)["usage"]["prompt_tokens_details"] == {
                "cached_tokens": n_cached
            }
            assert server.get("/v1/models")["data"][0]["id"]
        for folder in [cache, cache / "prefixes"]:
            (folder / ".DS_Store").write_bytes(bytes(8))


@pytest.mark.parametrize("name", [ODD_NAME, LATIN_1_NAME], ids=["UTF-8", "Latin-1"])
@pytest.mark.parametrize(
    "command",
    [
        "plan --hardware ascend-a3 --devices 1",
        "bench --prompt 4 --generate 1 --threads 1",
        "score --ids 1,2 --threads 1",
    ],
)
def test_json_is_whole_whatever_the_models_path(cairn, tmp_path, command, name):
    verb, *flags = command.split()
    got, want = (cairn.json(verb, model, *flags) for model in [linked_model(tmp_path / name), TINY_K31])
    assert got.keys() == want.keys()


@in_every_form
def test_a_request_in_a_file_or_on_standard_input(cairn, tmp_path, save):
    path = tmp_path / f"{ODD_NAME}.json"
    path.write_bytes(save(json.dumps(BODY, ensure_ascii=False, indent=1)))
    want = Tokenize(cairn, TINY_K31).request(BODY)
    assert cairn.json("tokenize", TINY_K31, "--request", path)["ids"] == want
    assert cairn.json("tokenize", TINY_K31, "--request", "-", input=path.read_bytes())["ids"] == want


@pytest.mark.parametrize(
    "command", [["score"], ["run", "Hi", "--max-tokens", 8, "--seed", 1]], ids=["score", "run"]
)
def test_a_text_in_a_file(cairn, tmp_path, command):
    path, results = tmp_path / f"{ODD_NAME}.txt", []
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        path.write_text("Grüße, 世界\n", encoding=encoding)
        results.append(reply_of(cairn(command[0], TINY_K31, *command[1:], "--file", path, "--json")))
    assert results[0] == results[1] == results[2]


def test_crlf_in_a_prompt_is_undone_or_named(cairn):
    def run(text, *flags):
        return cairn("run", TINY_K31, "--max-tokens", 2, "--seed", 1, "--json", *flags, input=text)

    assert reply_of(run("a\r\nb\r\n")) == reply_of(run("a\nb"))
    assert "CRLF" in run("a\r\nb", "--raw").stderr
    for verb in ["tokenize", "score"]:
        assert "CRLF" in cairn(verb, TINY_K31, "--file", "-", input="a\r\nb").stderr
    assert not cairn("tokenize", TINY_K31, "--file", "-", input="a\nb").stderr


@pytest.mark.parametrize(
    ("encoding", "cause"), [("cp1252", "is not UTF-8 text at byte 2"), ("utf-32", "is UTF-32 text")]
)
def test_other_encodings_are_named(cairn, tmp_path, encoding, cause):
    path = tmp_path / "prompt.txt"
    path.write_text("Grüße", encoding=encoding)
    assert f"{path} {cause}" in cairn("tokenize", TINY_K31, "--file", path, status=1).stderr


def test_a_profile(cairn, tmp_path):
    work, path = ["--prompt", 8, "--generate", 2], tmp_path / f"{ODD_NAME}.json"
    text, plans = json.dumps(cairn.json("profile", TINY_K31, *work, "--threads", 1), indent=1), []
    (tmp_path / "cpu.json").write_text(cairn("plan", "--hardware", "local").stdout)
    for save in [str.encode, *SAVED_AS.values()]:
        path.write_bytes(save(text))
        plans.append(
            cairn.json("plan", TINY_K31, *work, "--hardware", tmp_path / "cpu.json", "--profile", path)
        )
    assert plans[0]["hardware"]["calibrated"]
    assert all(plan == plans[0] for plan in plans)


@pytest.mark.parametrize("path", ["/tokenize", "/v1/messages/count_tokens", "/v1/responses/input_tokens"])
def test_a_body_that_is_sent_from_a_file(tiny_server, path):
    body = {"input": BODY["messages"]} if "responses" in path else BODY
    text = json.dumps(body, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    assert tiny_server.post(path, text.encode("utf-8-sig")) == tiny_server.post(path, body)
    for encoding in ["utf-16", "utf-16-le", "utf-16-be"]:
        assert "looks like UTF-16" in tiny_server.post(path, text.encode(encoding), 400)["error"]["message"]


def test_the_gateway_reads_a_body_with_a_mark(cairn):
    with MockWorker() as a, Gateway(cairn, workers=[a]) as gateway:
        body = chat("A question that opens a conversation. " * 20)
        gateway.post("/v1/chat/completions", body)
        body["messages"] += [says("assistant", "An answer."), says("user", "And?")]
        gateway.post("/v1/chat/completions", json.dumps(body).encode("utf-8-sig"))
        assert "conversation=returned" in gateway.log()
        drain = json.dumps({"url": a.url})
        assert (
            "UTF-16"
            in gateway.admin("POST", "workers/drain", drain.encode("utf-16"), 400)["error"]["message"]
        )
        gateway.admin("POST", "workers/drain", drain.encode("utf-8-sig"))
        gateway.wait_for_state(a, "drained")


@in_every_form
def test_a_certificate_chain_and_its_key_in_one_file(cairn, tmp_path, save):
    (other := tmp_path / "other").mkdir()
    certificate, key = make_certificate(tmp_path)
    chain = certificate.read_text() + make_certificate(other)[0].read_text()
    both = tmp_path / f"{ODD_NAME}.pem"
    both.write_bytes(save(key.read_text() + chain))
    with Gateway(cairn, "--tls-cert", both, wait=False) as gateway:
        command = ["openssl", "s_client", "-showcerts", "-connect", f"{gateway.host}:{gateway.port}"]
        shown = subprocess.run(command, input="", text=True, capture_output=True, timeout=300, check=True)
    assert all(line in shown.stdout for line in chain.splitlines())


def test_a_key_from_a_file_with_crlf_is_refused_with_the_cause(cairn):
    done = cairn("serve", TINY_K31, "--port", 0, env={"CAIRN_API_KEY": "secret\r"}, status=2)
    assert "without spaces or line ends" in done.stderr
