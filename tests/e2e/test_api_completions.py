"""/v1/completions, /v1/models, /tokenize and /detokenize."""

import json
import shutil

import anthropic
import numpy as np
import openai
import pytest

from support.device import DEVICE_ENV, DEVICE_FLAGS
from support.openai_replies import END_OF_MESSAGE, both, chunks, favour, only, refusal, whole
from support.server import Server
from support.text import Tokenize, says

GREEDY = {"temperature": 0, "max_tokens": 8}


def test_smollm2_continues_a_text(smol_server):
    reply = both(smol_server, prompt="The capital of France is", **GREEDY)
    openai.types.Completion.model_validate(reply, strict=True)
    assert "Paris" in reply["choices"][0]["text"]
    assert (reply["id"][:5], reply["usage"]["prompt_tokens"]) == ("cmpl-", 5)


def test_prompts_as_text_and_as_ids_alone_and_in_lists(tiny_server):
    options = GREEDY | {"return_token_ids": True, "logprobs": 2}
    texts = ["one", "twö"]
    lists = [list(text.encode()) for text in texts]
    alone = [only(tiny_server, prompt=text, **options) for text in texts]
    assert [choice["prompt_token_ids"] for choice in alone] == lists
    assert alone[0]["token_ids"] != alone[1]["token_ids"]
    assert [only(tiny_server, prompt=ids, **options) for ids in lists] == alone
    for prompts in (texts, lists):
        reply = both(tiny_server, prompt=prompts, n=2, **options)
        assert reply["choices"] == [alone[i // 2] | {"index": i} for i in range(4)]
        assert reply["usage"]["prompt_tokens"] == 7
        assert reply["usage"]["completion_tokens"] == sum(len(c["token_ids"]) for c in reply["choices"])


def test_scores_equal_the_score_commands_bit_for_bit(cairn, tiny_k31, tiny_server):
    ids = [*range(30, 500, 9)]
    want = cairn.json(
        "score", tiny_k31, "--ids", ",".join(map(str, ids)), "--greedy", 8, *DEVICE_FLAGS, env=DEVICE_ENV
    )
    reply = both(tiny_server, prompt=ids, echo=True, logprobs=0, max_tokens=0)
    first, *scores = reply["choices"][0]["logprobs"]["token_logprobs"]
    assert (first, scores) == (None, np.float32(want["prompt_logprobs"]).tolist())
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 0)
    choice = only(tiny_server, prompt=ids, ignore_eos=True, return_token_ids=True, **GREEDY)
    assert choice["token_ids"] == want["greedy"]


def test_echo_lines_tokens_up_with_the_text(smol_server):
    prompt = "<|im_start|>The café on the corner sells"
    choice = only(smol_server, prompt=prompt, echo=True, logprobs=3, **GREEDY)
    text, listed = choice["text"], choice["logprobs"]
    assert text == prompt + only(smol_server, prompt=prompt, **GREEDY)["text"] == "".join(listed["tokens"])
    assert listed["tokens"][0] == "<|im_start|>"
    assert listed["text_offset"] == [len("".join(listed["tokens"][:i])) for i in range(len(listed["tokens"]))]
    rows = list(zip(listed["tokens"], listed["token_logprobs"], listed["top_logprobs"], strict=True))
    assert rows[0][1:] == (None, None)
    assert all(top[token] == score and len(top) in (3, 4) for token, score, top in rows[1:])
    assert all(score == max(top.values()) for _, score, top in rows[-8:])


@pytest.mark.parametrize("prompt", ["a€\0b", list("a€\0b".encode())])
def test_offsets_count_characters_and_broken_tokens_are_named_by_their_bytes(tiny_server, prompt):
    choice = only(tiny_server, prompt=prompt, echo=True, logprobs=0, max_tokens=2, logit_bias=favour(b"\xe2"))
    assert choice["text"] == "a€\0b\ufffd\ufffd"
    assert choice["logprobs"]["text_offset"] == [0, 1, 1, 1, 2, 3, 4, 5]
    assert choice["logprobs"]["tokens"][:3] == ["a", r"bytes:\xe2", r"bytes:\x82"]


@pytest.mark.parametrize("seed", range(4))
def test_stray_bytes_cost_only_themselves(tiny_server, seed):
    bias = favour(b'\x00\n"\\a\x80\x82\xac\xbf\xc3\xe2\xed\xf0\xff')
    options = {"max_tokens": 100, "temperature": 5, "logit_bias": bias, "return_token_ids": True}
    choice = only(tiny_server, prompt="x", seed=seed, logprobs=1, **options)
    assert choice["text"] == bytes(choice["token_ids"]).decode(errors="replace")


def test_the_ways_to_end(tiny_server):
    def ending(bias, **options):
        reply = both(tiny_server, prompt="x", logit_bias=favour(bias), **options)
        [choice] = reply["choices"]
        return choice["text"], choice["finish_reason"], reply["usage"]["completion_tokens"]

    assert ending("a") == ("a" * 16, "length", 16)
    assert ending("a", stop="aaa") == ("", "stop", 3)
    assert ending("a", stop=["b", "aab"], max_tokens=5) == ("aaaaa", "length", 5)
    assert ending("a", stop_token_ids=[97])[1:] == ("stop", 1)
    assert ending([END_OF_MESSAGE]) == ("", "stop", 1)
    assert ending([END_OF_MESSAGE], ignore_eos=True, min_tokens=4, max_tokens=4) == ("", "length", 4)


def test_biases_are_bounded_over_all_prompts(smol_server):
    assert refusal(smol_server, prompt=["x"] * 30, logit_bias=favour(range(40000)))["param"] == "logit_bias"


def test_a_model_without_a_tokenizer_serves_ids(cairn, tiny_k31, tiny_server, tmp_path):
    folder = shutil.copytree(tiny_k31, tmp_path / "bare", ignore=shutil.ignore_patterns("t*token*", "token*"))
    body = GREEDY | {"prompt": [5, 6, 7], "logprobs": 1, "ignore_eos": True}
    want = only(tiny_server, return_token_ids=True, return_tokens_as_token_ids=True, **body)
    with Server(cairn, folder) as server:
        choice = only(server, **body)
        assert (choice["text"], choice["token_ids"]) == ("", want["token_ids"])
        assert choice["logprobs"]["top_logprobs"] == want["logprobs"]["top_logprobs"]
        assert [len(chunk["choices"][0]["token_ids"]) for chunk in chunks(server, **body)] == [1] * 8 + [0]
        assert only(server, **body, echo=True)["logprobs"]["tokens"][:2] == ["token_id:5", "token_id:6"]
        for needs_text in ({"prompt": "Hi"}, {"messages": [says("user", "Hi")]}, body | {"stop": "x"}):
            assert "tokenizer" in refusal(server, **needs_text)["message"]
        assert "tokenizer" in server.post("/detokenize", {"tokens": [1]}, status=400)["error"]["message"]


def test_a_full_context(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--max-context", "128") as server:
        assert server.openai().models.list().data[0].max_model_len == 128
        reply = both(server, prompt="x" * 120, max_tokens=10**12, ignore_eos=True)
        assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (128, "length")
        assert whole(server, prompt="x" * 128, max_tokens=0, echo=True)["choices"][0]["text"] == "x" * 128
        assert refusal(server, prompt=["x", "x" * 128]) == {
            "message": "This model's maximum context length is 128 tokens, however you requested 129 tokens "
            "(128 in your prompt; 1 for the completion). Please reduce your prompt; or completion length.",
            "type": "invalid_request_error",
            "param": "prompt",
            "code": "context_length_exceeded",
        }
        messages = [says("user", "x" * 200)]
        count = server.post("/tokenize", {"messages": messages})["count"]
        assert refusal(server, messages=messages) == {
            "message": "This model's maximum context length is 128 tokens. However, your messages resulted "
            f"in {count} tokens. Please reduce the length of the messages.",
            "type": "invalid_request_error",
            "param": "messages",
            "code": "context_length_exceeded",
        }


@pytest.mark.parametrize("name", ["tiny_server", "smol_server"])
def test_models_in_both_dialects(request, name):
    server = request.getfixturevalue(name)
    [model] = server.openai().models.list()
    openai.types.Model.model_validate(model.to_dict(), strict=True)
    assert server.openai().models.retrieve(model.id) == model
    assert whole(server, prompt="x", max_tokens=0)["model"] == model.id
    with pytest.raises(openai.NotFoundError) as missing:
        server.openai().models.retrieve("some/other")
    assert missing.value.code == "model_not_found"
    assert '"some/other"' in missing.value.body["message"]

    [info] = server.anthropic().models.list()
    anthropic.types.ModelInfo.model_validate(info.to_dict())
    assert (info.id, info.max_input_tokens) == (model.id, model.max_model_len)
    assert server.anthropic().models.retrieve(model.id) == info
    with pytest.raises(anthropic.NotFoundError) as missing:
        server.anthropic().models.retrieve("other")
    assert missing.value.body["error"]["type"] == "not_found_error"


@pytest.mark.parametrize(("name", "folder"), [("tiny_server", "tiny_k31"), ("smol_server", "smollm2")])
def test_tokenize_agrees_with_the_command_and_detokenize_undoes_it(request, cairn, name, folder):
    server, command = request.getfixturevalue(name), Tokenize(cairn, request.getfixturevalue(folder))
    text = "Grüße, 世界 <|im_end|><|open|>\n"
    ids = command.text(text, "--control")
    assert server.post("/tokenize", {"prompt": text})["tokens"] == ids
    assert server.post("/tokenize", {"content": text})["count"] == len(ids)
    assert server.post("/tokenize", {"content": text, "parse_special": False})["tokens"] == command.text(text)
    assert server.post("/detokenize", {"tokens": ids}) == {"prompt": text, "content": text}
    chat = {"messages": [says("user", text)]}
    assert server.post("/tokenize", chat)["tokens"] == command.request(chat)


def test_tokenize_shows_pieces(tiny_server):
    reply = tiny_server.post("/tokenize", {"content": "aé", "with_pieces": True, "return_token_strs": True})
    assert reply["tokens"] == [
        {"id": 97, "piece": "a"},
        {"id": 195, "piece": [195]},
        {"id": 169, "piece": [169]},
    ]
    assert reply["token_strs"] == ["a", r"bytes:\xc3", r"bytes:\xa9"]
    assert tiny_server.post("/tokenize", {"prompt": ""})["tokens"] == []
    assert tiny_server.post("/detokenize", {"tokens": [195, 0, 97]})["content"] == "\ufffd\0a"


def test_a_first_token_that_the_tokenizer_adds(cairn, smollm2, tmp_path):
    tokenizer = json.loads((smollm2 / "tokenizer.json").read_text(encoding="utf-8"))
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<|im_start|>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<|im_start|>": {"ids": [1]}},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    for name in ("config.json", "model.safetensors", "tokenizer_config.json"):
        (tmp_path / name).symlink_to(smollm2 / name)
    with Server(cairn, tmp_path, "--max-context", "64") as server:
        plain = server.post("/tokenize", {"content": "Hi there"})["tokens"]
        for framed in ({"prompt": "Hi there"}, {"content": "Hi there", "add_special": True}):
            assert server.post("/tokenize", framed)["tokens"] == [1, *plain]
        body = {"prompt": "Hi there", "max_tokens": 0, "echo": True, "logprobs": 0, "return_token_ids": True}
        choice = only(server, **body)
        assert (choice["text"], choice["logprobs"]["text_offset"]) == ("Hi there", [0, 0, 2])
        assert only(server, **body, add_special_tokens=False)["prompt_token_ids"] == plain
