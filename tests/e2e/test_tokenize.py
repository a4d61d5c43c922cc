"""`cairn tokenize` as a user calls it. In tiny-k31, an ordinary token's id is its byte."""

import codecs
import json
import shutil

import pytest

TEXT = "Grüße, 世界 🙂\r\nand a second line\n"
REQUEST = {"messages": [{"role": "user", "content": TEXT}]}
SAVED_AS = {
    "utf-8": (b"", "utf-8"),
    "utf-8 with a mark": (codecs.BOM_UTF8, "utf-8"),
    "utf-16-le": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be": (codecs.BOM_UTF16_BE, "utf-16-be"),
    "utf-16-le without a mark": (b"", "utf-16-le"),
}


def test_output(cairn, tiny_k31):
    assert cairn("tokenize", tiny_k31, "--text", "Hi").stdout == "72,105\n"
    assert cairn.json("tokenize", tiny_k31, "--text", "Hi") == {"ids": [72, 105], "count": 2}
    assert cairn.json("tokenize", tiny_k31, "--text", "") == {"ids": [], "count": 0}
    assert cairn.json("tokenize", tiny_k31, "--file", "-", input="")["ids"] == []


def test_control_spellings_are_text_unless_asked_for(cairn, tiny_k31):
    assert cairn.json("tokenize", tiny_k31, "--text", "a[BOS]")["ids"] == list(b"a[BOS]")
    assert cairn.json("tokenize", tiny_k31, "--text", "a[BOS]", "--control")["ids"] == [97, 256]


def test_needs_only_the_tokenizer(cairn, tiny_k31, tmp_path):
    assert "has no tokenizer" in cairn("tokenize", tmp_path, "--text", "a", status=1).stderr
    shutil.copy(tiny_k31 / "tiktoken.model", tmp_path)
    assert cairn.json("tokenize", tmp_path, "--text", "a")["ids"] == [97]


@pytest.mark.parametrize(("mark", "encoding"), SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_they_are_saved(cairn, tiny_k31, tmp_path, mark, encoding):
    path = tmp_path / "my file é.txt"
    path.write_bytes(mark + TEXT.encode(encoding))
    assert cairn.json("tokenize", tiny_k31, "--file", path)["ids"] == list(TEXT.encode())

    body = json.dumps(REQUEST, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    path.write_bytes(mark + body.encode(encoding))
    plain = cairn.json("tokenize", tiny_k31, "--request", "-", input=json.dumps(REQUEST))
    assert cairn.json("tokenize", tiny_k31, "--request", path) == plain


@pytest.mark.parametrize(
    ("flags", "given", "status", "words"),
    [
        ([], b"", 2, "exactly one of"),
        (["--text", "a", "--file", "-"], b"", 2, "exactly one of"),
        (["--request", "-", "--control"], b"", 2, "--control is for"),
        (["--file", "no such file"], b"", 1, "no such file"),
        (["--file", "-"], b"caf\xe9 au lait", 1, "not UTF-8 text at byte 3"),
        (["--text", b"caf\xe9"], b"", 1, "not UTF-8 at byte 3"),
        (["--request", "-"], b"", 1, "standard input is not valid JSON"),
        (["--request", "-"], b'{\n"messages": [],}', 1, "line 2, column 16"),
        (["--request", "-"], b"[]", 1, "must hold a JSON object"),
        (["--request", "-"], b"[" * 5000, 1, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(cairn, tiny_k31, flags, given, status, words):
    done = cairn("tokenize", tiny_k31, *flags, input=given, status=status)
    assert words in done.stderr
    assert done.stdout == ""
