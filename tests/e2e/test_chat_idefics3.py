"""Prompts with images, through SmolVLM's template."""

import json
import re

import pytest
from tokenizers import Tokenizer

from support.attachments import CHAT, png_claiming
from support.idefics3_chats import CHATS, RECORDED, as_messages, summary
from support.text import Tokenize, declare, says

AROUND, PLACEHOLDER = 49189, 49190

# It shows nothing of content that is a plain string.
ONLY_PARTS = (
    "<|im_start|>{% for m in messages %}{{ m.role | capitalize }}:"
    "{% if m.content[0].type != 'image' %} {% endif %}{% for p in m.content %}"
    "{% if p.type == 'image' %}<image>{% elif p.type == 'text' %}{{ p.text }}{% endif %}"
    "{% endfor %}<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def image(size):
    return CHAT.image(png_claiming(*size))


@pytest.fixture
def variant(cairn, smolvlm, tmp_path):
    """SmolVLM without its weights."""

    def make(template=None, splits=True):
        for name in "config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.json":
            (tmp_path / name).write_bytes((smolvlm / name).read_bytes())
        settings = json.loads((smolvlm / "preprocessor_config.json").read_text())
        (tmp_path / "preprocessor_config.json").write_text(
            json.dumps(settings | {"do_image_splitting": splits})
        )
        if template:
            (tmp_path / "chat_template.jinja").write_text(template)
        return Tokenize(cairn, tmp_path)

    return make


def shown(tokenize, *messages, **fields):
    """With each image as [rows x columns]."""
    peer = Tokenizer.from_file(str(tokenize.model / "tokenizer.json"))
    ids = tokenize.request({"messages": messages} | fields)
    kept = [peer.token_to_id("@") if id == AROUND else id for id in ids if id != PLACEHOLDER]
    text = peer.decode(kept, skip_special_tokens=False)
    return re.sub(r"(?:@<row_(\d)_col_(\d)>\n*)+@<global-img>@", r"[\1x\2]", text)


@pytest.mark.parametrize("template", [None, ONLY_PARTS], ids=["own", "only parts"])
@pytest.mark.parametrize("mode", ["split", "whole"])
def test_ids_are_those_of_transformers(variant, mode, template):
    tokenize = variant(template, splits=mode == "split")
    got = {name: summary(tokenize.request({"messages": as_messages(c, image)})) for name, c in CHATS.items()}
    assert got == json.loads(RECORDED.read_text())[mode]


def test_a_template_that_needs_parts_gets_them_for_any_content(variant):
    messages = (
        says("system", ""),
        says("user", "Hi"),
        says("assistant", None),
        says("assistant", "So", partial=True),
    )
    turns = ["<|im_start|>System: ", "User: Hi", "Assistant: ", "Assistant: So"]
    assert shown(variant(ONLY_PARTS), *messages) == "<end_of_utterance>\n".join(turns)


def test_text_neither_makes_nor_moves_a_picture(variant):
    words = "<image><fake_token_around_image>ÿ"
    text = shown(variant(), says("user", [CHAT.text(words), image((400, 100)), CHAT.text("<image>")]))
    assert f"User: {words}[1x4]<image><end_of_utterance>" in text


@pytest.mark.parametrize("template", [None, ONLY_PARTS], ids=["own", "only parts"])
def test_the_tool_convention_keeps_images_in_place(variant, template):
    rows = {n: image((400, 100 * n)) for n in range(1, 5)}
    messages = [
        says("system", [CHAT.text("S"), rows[1]]),
        says("user", "Look."),
        *CHAT.round({"a": [rows[2], CHAT.text("A")], "b": [CHAT.text("B"), rows[3]]}),
        says("user", [rows[4]]),
    ]
    text = shown(variant(template), *messages, tools=[declare("see")], tool_choice="required")
    assert "System: S[1x4]\n\nYou can call" in text
    assert (
        "result: [2x4]A\nThe tool's result: B[3x4]\n\n[4x4]\n\nCall the tool see.<end_of_utterance>" in text
    )


@pytest.mark.parametrize("times", [0, 2])
def test_a_template_must_show_each_image_once(variant, times):
    tokenize = variant(ONLY_PARTS.replace("<image>", "<image>" * times))
    assert "each image once" in tokenize.refusal({"messages": [says("user", [image((9, 9))])]})
