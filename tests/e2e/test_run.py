"""`cairn run`: one answer from an argument or a pipe, and a chat on a terminal."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import termios
import time

import pytest

from support.attachments import encoded, noise_png
from support.device import DEVICE_ENV, DEVICE_FLAGS
from support.pdfs import Page, make_pdf

DIRECT = ("--reasoning-effort", "none")
GREEDY = (*DIRECT, "--temperature", 0, "--max-tokens", 16)
ENDLESS = ("--raw", "--ignore-eos", "--seed", "1")  # tiny-k31's context holds a million tokens
UP, LEFT, CTRL_A, CTRL_C, CTRL_D, BACKSPACE = "\033[A", "\033[D", "\x01", "\x03", "\x04", "\x7f"


@pytest.fixture
def run(cairn, tiny_k31):
    return lambda *args, **options: cairn.json("run", tiny_k31, *args, **options)


def test_a_trained_model_answers_and_stops(cairn, smollm2):
    reply = cairn.json("run", smollm2, "What is the capital of France?", "--max-tokens", 100)
    assert "Paris" in reply["text"]
    assert reply["finish_reason"] == "stop"


def test_the_reply_continues_the_chat_prompt(run, cairn, tiny_k31):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "héllo"}]
    body = json.dumps({"messages": messages, "reasoning_effort": "none"})
    ids = cairn("tokenize", tiny_k31, "--request", "-", input=body).stdout
    reply = run("héllo", "--system", "Be brief.", "--ignore-eos", *GREEDY)
    assert reply["ids"] == cairn.json("score", tiny_k31, "--ids", ids, "--greedy", 16)["greedy"]
    assert (reply["prompt_tokens"], reply["finish_reason"]) == (len(ids.split(",")), "length")


def test_content_goes_to_stdout_and_reasoning_to_stderr(run, cairn, tiny_k31):
    assert cairn("run", tiny_k31, "hi", *GREEDY).stdout == run("hi", *GREEDY)["text"] + "\n"
    flags = ("hi", "--temperature", 0, "--max-tokens", 16)
    done = cairn("run", tiny_k31, *flags)
    assert done.stdout == ""
    reasoning = run(*flags)["reasoning"]
    assert reasoning
    assert reasoning in done.stderr


@pytest.mark.parametrize("ending", ["reader leaves", "Ctrl-C"])
def test_text_comes_before_the_end(cairn, tiny_k31, ending):
    with subprocess.Popen([cairn.path, "run", tiny_k31, "hi", *ENDLESS], stdout=subprocess.PIPE) as process:
        try:
            assert 0 < len(os.read(process.stdout.fileno(), 1 << 16)) < 4096  # not a full stdio buffer
            if ending == "Ctrl-C":
                process.send_signal(signal.SIGINT)
            else:
                process.stdout.close()
            assert process.wait(60) == -(signal.SIGINT if ending == "Ctrl-C" else signal.SIGPIPE)
        finally:
            process.kill()


@pytest.mark.parametrize("given", ["é?", "é?\n", "\ufeffé?\r\n", "é?\r\n".encode("utf-16")])
def test_standard_input_is_a_prompt(run, given):
    assert run(*GREEDY, input=given) == run("é?", *GREEDY)


def test_raw_keeps_every_byte(run):
    assert run("-", "--raw", "--max-tokens", 0, input="é?\n")["prompt_tokens"] == 4


def test_a_seed_repeats_a_sample(run):
    def sample(*flags):
        return run("hi", *DIRECT, "--max-tokens", 16, "--ignore-eos", *flags)["ids"]

    assert sample("--seed", 1) == sample("--seed", 1, "--threads", 1) != sample("--seed", 2)
    assert sample() != sample()


@pytest.mark.parametrize("flag", ["--top-k=1", "--top-p=0.0001", "--min-p=1"])
def test_the_narrowest_filter_is_greedy(run, flag):
    assert run("hi", *GREEDY, "--temperature", 1, flag) == run("hi", *GREEDY)


@pytest.mark.parametrize("flag", ["--presence-penalty=2", "--frequency-penalty=2", "--repetition-penalty=5"])
def test_a_penalty_lessens_repeats(run, flag):
    flags = ("hi", *GREEDY, "--max-tokens", 100, "--ignore-eos")
    assert len(set(run(*flags, flag)["ids"])) > len(set(run(*flags)["ids"]))


def test_a_full_context_ends_the_reply_with_a_warning(cairn, tiny_k31):
    command = ("run", tiny_k31, "hi", *ENDLESS, "--max-context", 10)
    assert len(cairn.json(*command)["ids"]) == 8
    assert "context of 10 tokens is full" in cairn(*command).stderr


def test_the_generation_config_is_followed(run, cairn, tiny_k31, tmp_path):
    ids = run("hi", *GREEDY)["ids"]
    model = shutil.copytree(tiny_k31, tmp_path / "model", copy_function=shutil.copyfile)
    advice = {"eos_token_id": [float(ids[5])], "do_sample": True, "top_k": 1}
    (model / "generation_config.json").write_text(json.dumps(advice))
    reply = cairn.json("run", model, "hi", *DIRECT, "--max-tokens", 16)
    assert (reply["ids"], reply["finish_reason"]) == (ids[: ids.index(ids[5]) + 1], "stop")


class Chat:
    """cairn on a terminal, which shows everything."""

    def __init__(self, *command):
        self.terminal, inner = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            stdin=inner,
            stdout=inner,
            stderr=inner,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull},
        )
        os.close(inner)
        self.unread = b""

    def is_editing(self):
        return not termios.tcgetattr(self.terminal)[3] & termios.ICANON

    def read_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.unread
            if select.select([self.terminal], [], [], 0.02)[0]:
                self.unread += os.read(self.terminal, 1 << 16)
        shown, self.unread = self.unread.decode(errors="replace"), b""
        return shown

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def until_prompt(self, prompt=b"\n> "):
        shown = self.read_until(lambda: self.unread.endswith(prompt) and self.is_editing())
        time.sleep(0.05)  # the editor draws its prompt just before it reads
        return shown

    def say(self, keys):
        self.type(keys + "\r")
        return self.until_prompt()

    def reply_to(self, keys):
        shown = self.say(keys)
        return json.JSONDecoder().raw_decode(shown, shown.index('{"text"'))[0]


@pytest.fixture
def start_chat(cairn, tiny_k31):
    chats = []

    def start(*flags):
        chats.append(Chat(cairn.path, "run", tiny_k31, *flags))
        chats[-1].until_prompt()
        return chats[-1]

    yield start
    for chat in chats:
        chat.process.kill()
        chat.process.wait()
        os.close(chat.terminal)


def test_a_chat_edits_lines_remembers_and_forgets(start_chat, run):
    chat = start_chat(*GREEDY, "--json")
    first = chat.reply_to(f"éloxé{BACKSPACE}{BACKSPACE}{LEFT}l{CTRL_A}h")
    assert first == run("héllo", *GREEDY)
    assert chat.reply_to(UP)["prompt_tokens"] > first["prompt_tokens"] + len(first["text"])
    chat.say("/clear")
    assert chat.reply_to(UP + UP) == first
    chat.type(CTRL_D)
    assert chat.process.wait(60) == 0


@pytest.fixture
def files(tmp_path):
    contents = {
        "a b.png": noise_png(60, 30, seed=1),
        "c.pdf": make_pdf([Page("Hi", (72, 72))]),
        "d.txt": b"Words",
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    return [tmp_path / name for name in contents]


def test_files_open_the_message_in_the_order_given(run, files, tiny_server):
    image, pdf, text = files
    attached = ["--file", pdf, "--image", image, "--file", text, f"--image={image}"]
    reply = run(*attached, "Well?", *GREEDY, *DEVICE_FLAGS, env=DEVICE_ENV)
    parts = [
        {"type": "file", "file": {"filename": path.name, "file_data": encoded(path.read_bytes())}}
        for path in (pdf, image, text, image)
    ]
    body = {"messages": [{"role": "user", "content": [*parts, {"type": "text", "text": "Well?"}]}]}
    body |= {"reasoning_effort": "none", "temperature": 0, "max_tokens": 16, "return_token_ids": True}
    served = tiny_server.post("/v1/chat/completions", body)
    assert reply["prompt_tokens"] == len(served["prompt_token_ids"])
    assert reply["ids"] == served["choices"][0]["token_ids"]


def test_a_bad_file_is_named(cairn, tiny_k31, files):
    image, _, text = files

    def complaint(*flags):
        return cairn("run", tiny_k31, "hi", *flags, status=1).stderr

    assert "cairn: d.txt: the file is " in complaint("--image", image, "--image", text)
    assert "cannot read nowhere.pdf" in complaint("--file", "nowhere.pdf")
    assert "no --raw" in complaint("--image", image, "--raw")
    assert "--image-memory" in complaint("--image", image, "--image-memory", "1k")


def test_a_chat_takes_files_and_outlives_a_bad_one(start_chat, run, files):
    image, pdf, text = files
    chat = start_chat(*GREEDY, "--json")
    chat.say(f"/image {text}")
    assert "d.txt: the file is" in chat.say("hi")
    assert "cannot read" in chat.say("/file nowhere")
    for line in f"/image '{image}' ", f"/file {pdf}", "/image " + str(image).replace(" ", "\\ "):
        chat.say(line)
    assert chat.reply_to("hi") == run("--image", image, "--file", pdf, "--image", image, "hi", *GREEDY)


def test_a_raw_chat_goes_on_after_refusing_a_file(start_chat, files):
    chat = start_chat("--raw", "--max-tokens", 1, "--json")
    chat.say(f"/file {files[2]}")
    assert "no --raw" in chat.say("hi")
    assert chat.reply_to("hi")["prompt_tokens"] == 2


def test_ctrl_c_drops_a_line_and_a_backslash_continues_one(start_chat, run):
    chat = start_chat(*GREEDY, "--json")
    chat.type("never mind")
    chat.read_until(lambda: b"mind" in chat.unread)
    time.sleep(0.05)
    chat.type(CTRL_C)
    chat.until_prompt()
    chat.type("one\\\r")
    chat.until_prompt(b"\n. ")
    assert chat.reply_to("two") == run("one\ntwo", *GREEDY)
    chat.type("/exit\r")
    assert chat.process.wait(60) == 0


def test_ctrl_c_stops_a_reply_and_not_the_chat(start_chat):
    chat = start_chat(*ENDLESS)
    for _ in range(2):
        chat.type("hi\r")
        assert "\033" not in chat.read_until(lambda: len(chat.unread) > 300)
        chat.type(CTRL_C)
        chat.until_prompt()
    chat.type(CTRL_D)
    assert chat.process.wait(60) == 0


def test_a_chat_outlives_a_message_that_is_too_long(start_chat):
    chat = start_chat(*GREEDY, "--json", "--max-context", 128)
    first = chat.reply_to("hi")
    assert "/clear forgets" in chat.say("x" * 60)
    chat.say("/clear")
    assert chat.reply_to("hi") == first
