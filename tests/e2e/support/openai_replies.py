"""Asks the `openai` package for a completion twice, whole and streamed, and checks that the two agree."""

import json
import warnings

import openai
import pytest
from openai.types.chat import ChatCompletion

from support.device import parse_float

# tiny-k31's ordinary tokens are bytes, and its weights are noise. Biases decide what it says.
END_OF_MESSAGE, CLOSE = 258, 260
NO_THINKING = {"reasoning_effort": "none"}


def favour(text, bias=100):
    return {str(byte): bias for byte in (text.encode() if isinstance(text, str) else text)}


def function(name, properties=None, **fields):
    parameters = {
        "type": "object",
        "properties": properties or {},
        "required": list(properties or {}),
        "additionalProperties": False,
    }
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


def join(total, part):
    """Adds a streamed part to what came before it."""
    if total is None or part is None:
        return part if total is None else total
    if isinstance(part, dict):
        return {key: join(total.get(key), part.get(key)) for key in total | part}
    return total + part


def fold(chunks):
    """The whole reply that a stream's chunks amount to."""
    assert len({(chunk["id"], chunk["created"], chunk["model"]) for chunk in chunks}) == 1
    choices, calls = {}, {}
    for chunk in chunks:
        for piece in chunk["choices"]:
            index = piece.pop("index")
            assert not choices.get(index, {}).get("finish_reason"), "a chunk came after the finish_reason"
            if "delta" in piece:
                assert index in choices or piece["delta"] == {"role": "assistant", "content": ""}
                piece["message"] = piece.pop("delta")
                for call in piece["message"].pop("tool_calls", []):
                    number, so_far = call.pop("index"), calls.setdefault(index, {})
                    assert number in so_far or (number == len(so_far) and call["id"] and call["type"])
                    so_far[number] = join(so_far.get(number), call)
            choices[index] = join(choices.get(index), piece)
    for index, made in calls.items():
        choices[index]["message"]["tool_calls"] = list(made.values())
    [usage] = [chunk["usage"] for chunk in chunks if chunk.get("usage")]
    return {"choices": [choices[index] | {"index": index} for index in sorted(choices)], "usage": usage}


def comparable(reply):
    """Leaves out what may differ between two runs: the ids of calls, and what the cache held."""
    choices = []
    for choice in reply["choices"]:
        message = choice.get("message", {})
        calls = [call | {"id": None} for call in message.get("tool_calls", [])]
        choices.append(choice | {"message": message | {"tool_calls": calls}})
    return choices, reply["usage"] | {"prompt_tokens_details": None}


def create(server, body, stream):
    client = server.openai()
    if "messages" in body:
        return client.chat.completions.create(model="any", messages=[], stream=stream, extra_body=body)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # OpenAI is retiring its own
        return client.completions.create(model="any", prompt=None, stream=stream, extra_body=body)


def whole(server, **body):
    reply = json.loads(create(server, body, False).to_json(), parse_float=parse_float)
    if "messages" in body:
        ChatCompletion.model_validate(reply, strict=True)
    return reply


def chunks(server, **body):
    return [chunk.to_dict() for chunk in create(server, body, True)]


def both(server, **body):
    """Returns the whole reply."""
    body = {"seed": 1} | body
    reply = whole(server, **body)
    assert comparable(fold(chunks(server, **body))) == comparable(reply)
    return reply


def only(server, **body):
    """Returns the one choice."""
    [choice] = both(server, **body)["choices"]
    return choice


def refusal(server, **body):
    """Returns the error, which must be a 400, and the same whether or not a stream was asked for."""
    errors = []
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError) as caught:
            create(server, body, stream)
        errors.append(caught.value.body)
    assert errors[0] == errors[1]
    assert set(errors[0]) == {"message", "type", "param", "code"}
    assert errors[0]["type"] == "invalid_request_error"
    return errors[0]
