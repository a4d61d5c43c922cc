"""Asks for a response or a message twice, whole and streamed, through the official packages. Checks every
event against their types, and that the two replies agree."""

import json

import anthropic
import openai
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

RESPONSE_EVENT, MESSAGE_EVENT = TypeAdapter(ResponseStreamEvent), TypeAdapter(RawMessageStreamEvent)

# tiny-k31's weights are noise. These biases make it write a few letters, and then close the channel.
CLOSE = 260
LETTERS = {str(byte): 90 for byte in b"abcdefghijklmnop"}
BRIEF = {"logit_bias": LETTERS | {str(CLOSE): 90}}
ENDLESS = {"logit_bias": LETTERS}


def constants(**values):
    """A schema that leaves the model no choice."""
    properties = {key: {"const": value} for key, value in values.items()}
    return {
        "type": "object",
        "properties": properties,
        "required": list(values),
        "additionalProperties": False,
    }


def without(value, *keys):
    if isinstance(value, dict):
        return {key: without(item, *keys) for key, item in value.items() if key not in keys}
    return [without(item, *keys) for item in value] if isinstance(value, list) else value


def named_events(server, path, body):
    events = [(name, json.loads(data)) for name, data in server.events(path, body | {"stream": True})]
    assert all(name == event["type"] for name, event in events)
    return [event for _, event in events]


def check_response_events(events):
    """Each item is built by its events, and the last event holds the items that were done."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    ids, texts, done = [], [], []
    for event in events:
        RESPONSE_EVENT.validate_python(event, strict=True)
        if event["type"] == "response.output_item.added":
            ids.append(event["item"]["id"])
            texts.append("")
        if "output_index" in event:
            assert event["output_index"] == len(ids) - 1 == len(done)
            assert (event.get("item_id") or event["item"]["id"]) == ids[-1]
        if "delta" in event:
            texts[-1] += event["delta"]
        if event["type"] == "response.output_item.done":
            done.append(item := event["item"])
            assert texts[-1] == text_of(item)
    assert events[-1]["response"]["output"] == done
    assert events[-1]["type"] == "response." + events[-1]["response"]["status"]


def text_of(item):
    if item["type"] in ("message", "reasoning"):
        [part] = item.get("content") or item["summary"]
        return part["text"]
    return item.get({"function_call": "arguments", "custom_tool_call": "input"}.get(item["type"]), "")


def response_events(server, **body):
    """Through the package's accumulator, which raises an exception if events do not fit together."""
    with server.openai().responses.stream(model="any", input="", extra_body=body) as stream:
        events = [event.to_dict(warnings=False) for event in stream]
    return without(events, "snapshot", "parsed", "parsed_arguments")


def respond(server, **body):
    """Returns the whole response, which is asked for first."""
    body = {"seed": 1, "max_output_tokens": 600} | body
    whole = server.openai().responses.create(model="any", extra_body=body).to_dict()
    Response.model_validate(whole, strict=True)
    events = response_events(server, **body)
    check_response_events(events)
    varying = ("id", "call_id", "created_at", "completed_at", "cached_tokens")
    for key in ("output", "status", "usage", "incomplete_details"):
        assert without(events[-1]["response"][key], *varying) == without(whole[key], *varying)
    return whole


def prompt_tokens(message):
    usage = message["usage"]
    return usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]


def check_message_events(events):
    """Returns the indices of the blocks that were stopped."""
    events = [event for event in events if event["type"] != "ping"]
    assert [event["type"] for event in (events[0], *events[-2:])] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    n_started, stopped = 0, []
    for event in events:
        MESSAGE_EVENT.validate_python(event, strict=True)
        n_started += event["type"] == "content_block_start"
        if "index" in event:
            assert event["index"] == n_started - 1 == len(stopped)
        if event["type"] == "content_block_stop":
            stopped.append(event["index"])
    return stopped


def ask(server, **body):
    """Returns the whole message, which is asked for first."""
    body = {"seed": 1, "max_tokens": 600} | body
    call = {"model": "any", "max_tokens": 1, "messages": [], "extra_body": body}
    whole = server.anthropic().messages.create(**call).to_dict()
    Message.model_validate(whole, strict=True)
    stopped = check_message_events(named_events(server, "/v1/messages", body))
    with server.anthropic().messages.stream(**call) as stream:
        streamed = stream.get_final_message().to_dict(warnings=False)
    assert without([streamed["content"][i] for i in stopped], "id", "parsed_output", "citations") == without(
        whole["content"], "id"
    )
    assert [streamed[key] for key in ("stop_reason", "stop_sequence")] == [
        whole[key] for key in ("stop_reason", "stop_sequence")
    ]
    assert prompt_tokens(streamed) == prompt_tokens(whole)
    assert streamed["usage"]["output_tokens"] == whole["usage"]["output_tokens"]
    return whole


def response_refusal(server, **body):
    with pytest.raises(openai.BadRequestError) as caught:
        server.openai().responses.create(model="any", extra_body=body)
    assert set(caught.value.body) == {"message", "type", "param", "code"}
    return caught.value.body


def message_refusal(server, **body):
    with pytest.raises(anthropic.BadRequestError) as caught:
        server.anthropic().messages.create(model="any", max_tokens=1, messages=[], extra_body=body)
    assert caught.value.body["type"] == "error"
    assert caught.value.body["error"]["type"] == "invalid_request_error"
    return caught.value.body["error"]["message"]


def assert_same_prompt(server, path, body, chat):
    """The same length, and the same greedy text, which any change in tiny-k31's prompt soon alters."""
    settings = {"temperature": 0, "max_tokens": 32} | ENDLESS
    wanted = server.post("/v1/chat/completions", chat | settings)
    message = wanted["choices"][0]["message"]
    reply = server.post(path, body | settings)
    if path == "/v1/messages":
        [block] = reply["content"]
        got, counter = (prompt_tokens(reply), block[block["type"]]), "count_tokens"
    else:
        got, counter = (reply["usage"]["input_tokens"], text_of(*reply["output"])), "input_tokens"
    assert got == (wanted["usage"]["prompt_tokens"], message.get("reasoning_content") or message["content"])
    assert server.post(f"{path}/{counter}", body)["input_tokens"] == got[0]


def chat_tool(name, parameters, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


def chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
