"""Pictures and documents, as each of the three chat protocols sends them through its official client."""

import base64
import math
import random
import struct
import zlib

import anthropic
import openai
import pytest
from PIL import Image

from support.picture_files import saved
from support.text import says

PAD = 277  # tiny-k31's


def noise(width, height, seed=None):
    """Without a seed, a picture that no cache has."""
    return Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(width * height * 3))


def noise_png(width, height, seed=None):
    return saved(noise(width, height, seed))


def png_claiming(width, height):
    """Its header is sound, and its pixels are far too few."""
    file = saved(Image.new("RGB", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


def pads(width, height):
    """Of a picture that Kimi does not shrink."""
    return math.ceil(width / 28) * math.ceil(height / 28)


def encoded(file):
    """Text is taken to be base64 already."""
    return file if isinstance(file, str) else base64.b64encode(file).decode()


def data_url(file, mime="image/png"):
    return f"data:{mime};base64,{encoded(file)}"


def pictures_encoded(server):
    return server.metrics()["cairn_pictures_encoded_total"]


class Protocol:
    """`ask` returns the prompt's tokens, as `count` does. The fields are those of the first part."""

    def __init__(self, server):
        self.server = server

    def text(self, words):
        return {"type": "text", "text": words}

    def refusal(self, *parts):
        """Of a stream, which must not begin."""
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as caught:
            self.create([says("user", list(parts))], stream=True)
        return caught.value.body.get("error", caught.value.body)["message"]


class ChatCompletions(Protocol):
    image_field = url_field = "messages[0].content[0].image_url.url"
    file_field = "messages[0].content[0].file.file_data"
    stored = ({"type": "file", "file": {"file_id": "file-1"}},)
    id_field = "messages[0].content[0].file.file_id"

    def link(self, url):
        return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}

    def image(self, file):
        return self.link(data_url(file))

    def file(self, file, mime="application/pdf"):
        return {"type": "file", "file": {"file_data": data_url(file, mime)}}

    def round(self, results):
        calls = [
            {"id": id, "type": "function", "function": {"name": "see", "arguments": "{}"}} for id in "ab"
        ]
        answers = [says("tool", parts, tool_call_id=id) for id, parts in results.items()]
        return [says("assistant", None, tool_calls=calls), *answers]

    def create(self, messages, **fields):
        return self.server.openai().chat.completions.create(
            model="", messages=messages, max_tokens=1, **fields
        )

    def ask(self, messages):
        return self.create(messages).usage.prompt_tokens

    def count(self, messages):
        unbilled = 3 if self.server.get("/v1/models")["data"][0]["id"] == "tiny-k31" else 0
        return self.server.post("/tokenize", {"messages": messages})["count"] - unbilled


class Responses(Protocol):
    image_field = url_field = "input[0].content[0].image_url"
    file_field = "input[0].content[0].file_data"
    stored = ({"type": "input_image", "file_id": "file-1"}, {"type": "input_file", "file_id": "file-1"})
    id_field = "input[0].content[0].file_id"

    def text(self, words):
        return {"type": "input_text", "text": words}

    def link(self, url):
        return {"type": "input_image", "image_url": url, "detail": "auto"}

    def image(self, file):
        return self.link(data_url(file))

    def file(self, file, mime="application/pdf"):
        return {"type": "input_file", "file_data": data_url(file, mime)}

    def round(self, results):
        calls = [{"type": "function_call", "call_id": id, "name": "see", "arguments": "{}"} for id in "ab"]
        return calls + [
            {"type": "function_call_output", "call_id": id, "output": p} for id, p in results.items()
        ]

    def create(self, messages, **fields):
        return self.server.openai().responses.create(model="", input=messages, max_output_tokens=1, **fields)

    def ask(self, messages):
        return self.create(messages).usage.input_tokens

    def count(self, messages):
        return self.server.openai().responses.input_tokens.count(model="", input=messages).input_tokens


class Messages(Protocol):
    image_field = file_field = "messages[0].content[0].source.data"
    url_field = "messages[0].content[0].source.url"
    stored = tuple(
        {"type": kind, "source": {"type": "file", "file_id": "f"}} for kind in ("image", "document")
    )
    id_field = "messages[0].content[0].source.file_id"

    def link(self, url):
        return {"type": "image", "source": {"type": "url", "url": url}}

    def image(self, file):
        return self.file(file, "image/png") | {"type": "image"}

    def file(self, file, mime="application/pdf"):
        return {"type": "document", "source": {"type": "base64", "media_type": mime, "data": encoded(file)}}

    def round(self, results):
        calls = [{"type": "tool_use", "id": id, "name": "see", "input": {}} for id in "ab"]
        answers = [
            {"type": "tool_result", "tool_use_id": id, "content": parts} for id, parts in results.items()
        ]
        return [says("assistant", calls), says("user", answers)]

    def create(self, messages, **fields):
        return self.server.anthropic().messages.create(model="", messages=messages, max_tokens=1, **fields)

    def ask(self, messages):
        usage = self.create(messages).usage
        return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens

    def count(self, messages):
        return self.server.anthropic().messages.count_tokens(model="", messages=messages).input_tokens


PROTOCOLS = [ChatCompletions, Responses, Messages]
CHAT = ChatCompletions(None)  # for its parts
