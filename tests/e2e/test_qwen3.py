"""Qwen3's configs and chats, on a tiny model with a tokenizer and a template in the published style."""

import json

import jsonschema
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from accuracy import DATA
from checkpoint_files import write_json
from support.agent_apis import ask, assert_same_prompt, respond, text_of
from support.jinja import compile_template
from support.program import Program
from support.scripted import Reply
from support.server import Server
from support.text import Tokenize, declare, says
from support.tiny_models import QWEN3, YARN, TinyModel

TEMPLATE = (DATA / "templates" / "thinking_and_calls.jinja").read_text(encoding="utf-8")
WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKERS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]
SAMPLING = {"temperature": 0.6, "top_k": 20, "top_p": 0.95}

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "北京"]}}, "required": ["city"]}
CITY["additionalProperties"] = False
TOOLS = [declare("weather", parameters=CITY, strict=True)]
QUESTION = says("user", "Is it warm?")
ASK = {"messages": [QUESTION], "tools": TOOLS}
CALLS = [("weather", '{"city": "Oslo"}'), ("weather", '{"city": "北京"}')]
WRITTEN = "\n".join(
    f'<tool_call>\n{{"name": "{name}", "arguments": {given}}}\n</tool_call>' for name, given in CALLS
)
SCRIPT = f"<think>\nTwo cities.\n</think>\n\nLet me look.\n{WRITTEN}<|im_end|>"
RESULTS = [says("tool", "mild", tool_call_id=id) for id in "01"]


@pytest.fixture(scope="module")
def tokenizer():
    """The markers are single tokens but not control tokens, and punctuation takes the line feed after it."""
    made = Tokenizer(models.BPE(continuing_subword_prefix="", end_of_word_suffix=""))
    made.normalizer, made.decoder = normalizers.NFC(), decoders.ByteLevel()
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    made.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(WORDS), "isolated"), bytewise])
    trainer = trainers.BpeTrainer(initial_alphabet=bytewise.alphabet(), show_progress=False)
    made.train_from_iterator([SCRIPT, json.dumps(ASK), "assistant"], trainer)
    made.add_special_tokens(CONTROLS)
    made.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    return made


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tokenizer):
    path = tmp_path_factory.mktemp("qwen3")
    sizes = {"vocab_size": tokenizer.get_vocab_size() + 11, "max_position_embeddings": 2048}
    TinyModel(QWEN3 | sizes).write(path)
    tokenizer.save(str(path / "tokenizer.json"))
    write_json(
        path / "tokenizer_config.json",
        {"bos_token": None, "eos_token": "<|im_end|>", "chat_template": TEMPLATE},
    )
    ends = [tokenizer.token_to_id(end) for end in ("<|im_end|>", "<|endoftext|>")]
    write_json(path / "generation_config.json", SAMPLING | {"do_sample": True, "eos_token_id": ends})
    return path


@pytest.fixture(scope="module")
def server(cairn, folder):
    with Server(cairn, folder, "--threads", 1) as running:
        yield running


@pytest.fixture
def say(build_dir, folder, tokenizer):
    def play(request, script=""):
        plays = json.dumps({"plays": [{"request": request, "ids": tokenizer.encode(script).ids}]})
        return Reply(json.loads(Program(build_dir / "tests" / "play_replies")(folder, input=plays).stdout))

    return play


def bench(cairn, path, change, status):
    write_json(path / "config.json", QWEN3 | change)
    return cairn(
        "bench", path, "--random-weights", "--prompt", 2, "--generate", 1, "--threads", 1, status=status
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"use_sliding_window": True, "max_window_layers": 1},
            "use_sliding_window is true, but cairn does not",
        ),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "does not run sliding windows"),
        ({"model_type": "qwen3_moe"}, '"qwen3_moe", an architecture that cairn does not run'),
        ({"quantization_config": {"quant_method": "fp8"}}, 'describes "fp8" weights'),
    ],
)
def test_what_is_not_implemented_is_refused(cairn, tmp_path, change, words):
    assert words in bench(cairn, tmp_path, change, status=1).stderr


@pytest.mark.parametrize(
    "change", [{"max_window_layers": 2}, {"sliding_window": None}, {"layer_types": ["full_attention"] * 2}]
)
def test_a_window_that_no_layer_has_is_accepted(cairn, tmp_path, change):
    bench(cairn, tmp_path, change | {"use_sliding_window": True}, status=0)


@pytest.mark.parametrize(("scaling", "context"), [(None, 256), (YARN | {"factor": 16.0}, 1024)])
def test_the_planner_has_its_weights_and_its_context(cairn, tmp_path, scaling, context):
    TinyModel(QWEN3 | {"rope_scaling": scaling}).write(tmp_path)
    stored = (tmp_path / "model.safetensors").read_bytes()
    report = cairn.json("plan", tmp_path, "--hardware", "ascend-a3", "--tp", 2)
    tensor_bytes = len(stored) - 8 - int.from_bytes(stored[:8], "little")
    assert sum(part["bytes"] for part in report["model"]["parts"]) == tensor_bytes
    assert report["layouts"][0]["server"]["context_tokens"] == context


def test_a_prompt_has_the_ids_of_jinja2_and_tokenizers(cairn, folder, tokenizer):
    calls = [{"function": {"name": name, "arguments": json.loads(given)}} for name, given in CALLS]
    called = says("assistant", None, reasoning_content="Cafe\u0301s.", tool_calls=calls)
    messages = [QUESTION, called, *RESULTS] * 2
    text = compile_template(TEMPLATE).render(messages=messages, tools=TOOLS, add_generation_prompt=True)
    assert text.count("<think>") == 1
    assert Tokenize(cairn, folder).request(ASK | {"messages": messages}) == tokenizer.encode(text).ids


def test_a_reply_is_read_and_renders_as_it_was_written(say, tokenizer):
    reply = say(ASK, SCRIPT)
    assert reply.whole() == ("Two cities.", "Let me look.", CALLS, "tool_calls")
    seen = reply.prompt + tokenizer.encode(SCRIPT).ids
    assert say(ASK | {"messages": [QUESTION, reply.as_message(), *RESULTS]}).prompt[: len(seen)] == seen


def test_both_ends_end_a_reply(say):
    for end in ("<|im_end|>", "<|endoftext|>"):
        assert say(ASK, f"<think>\n\n</think>\n\nYes.{end}No.").whole() == ("", "Yes.", [], "stop")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", {"messages": [QUESTION], "max_tokens": 1, "thinking": {"type": "disabled"}}),
        ("/v1/responses", {"input": [QUESTION], "reasoning": {"effort": "none"}}),
    ],
)
def test_each_protocol_turns_thinking_off(server, tokenizer, path, body):
    chat = {"messages": [QUESTION], "reasoning_effort": "none"}
    assert tokenizer.decode(server.post("/tokenize", chat)["tokens"]).endswith("<think>\n\n</think>\n\n")
    assert_same_prompt(server, path, body, chat)


def test_sampling_follows_the_generation_config(server):
    def text(**sampling):
        body = {"prompt": "Is it", "seed": 1, "max_tokens": 30, "ignore_eos": True} | sampling
        return server.post("/v1/completions", body)["choices"][0]["text"]

    assert text() == text(**SAMPLING)
    for other in ({"temperature": 1}, {"top_k": 0}, {"top_p": 0.5}):
        assert text() != text(**other)


@pytest.fixture(scope="module")
def steering(tokenizer):
    """Biases stand in for training: think a few letters, make a few calls, and end. The penalty wears each
    down until the next wins."""
    biases = {"z": 95, "</think>": 90, "<think>": 80, "</tool_call>": 70, "<tool_call>": 60, "<|im_end|>": 52}
    by_id = {str(tokenizer.token_to_id(token)): bias for token, bias in biases.items()}
    return {"logit_bias": by_id, "frequency_penalty": 2, "temperature": 0}


def through_chat(server, steering, **fields):
    """The reasoning and the calls, which must be the same whole and streamed."""
    completions = server.openai().chat.completions
    call = ASK | {"model": "", "tool_choice": "required", "max_tokens": 600, "extra_body": steering | fields}
    [whole] = completions.create(**call).choices
    with completions.stream(**call) as stream:
        [streamed] = stream.get_final_completion().choices

    def read(choice):
        assert (choice.finish_reason, choice.message.content or "") == ("tool_calls", "")
        calls = [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]
        return getattr(choice.message, "reasoning_content", None) or "", calls

    assert read(whole) == read(streamed)
    return read(whole)


def through_responses(server, steering, thinks):
    tools = [{"type": "function", **TOOLS[0]["function"]}]
    body = {"tools": tools, "tool_choice": "required", "reasoning": {"effort": "high" if thinks else "none"}}
    items = respond(server, input=[QUESTION], **body, **steering)["output"]
    reasoning = text_of(items.pop(0)) if items[0]["type"] == "reasoning" else ""
    return reasoning, [(item["name"], json.loads(item["arguments"])) for item in items]


def through_messages(server, steering, thinks):
    tools = [{"name": "weather", "input_schema": CITY, "strict": True}]
    thinking = {"type": "adaptive" if thinks else "disabled"}
    body = {"tools": tools, "tool_choice": {"type": "any"}, "thinking": thinking}
    blocks = ask(server, messages=[QUESTION], **body, **steering)["content"]
    reasoning = blocks.pop(0)["thinking"] if blocks[0]["type"] == "thinking" else ""
    return reasoning, [(block["name"], block["input"]) for block in blocks]


@pytest.mark.parametrize("thinks", [True, False])
def test_each_protocol_gives_the_reasoning_and_the_calls_whole_and_streamed(server, steering, thinks):
    reasoning, calls = through_chat(server, steering, chat_template_kwargs={"enable_thinking": thinks})
    assert set(reasoning) == ({"z"} if thinks else set())
    assert len(calls) > 1
    for name, arguments in calls:
        assert name == "weather"
        jsonschema.validate(arguments, CITY)
    assert through_responses(server, steering, thinks) == (reasoning, calls)
    assert through_messages(server, steering, thinks) == (reasoning, calls)


def test_a_round_of_calls_is_cached_for_the_next(server, say):
    def usage(*messages):
        return server.post("/v1/chat/completions", ASK | {"messages": messages, "max_tokens": 1})["usage"]

    one_round = [say(ASK, SCRIPT).as_message(), *RESULTS]
    first, second = usage(QUESTION, *one_round), usage(QUESTION, *one_round, *one_round)
    assert second["prompt_tokens_details"]["cached_tokens"] >= first["prompt_tokens"]
