"""Requests with each kind of object that the APIs take. A new kind of object needs a place here."""

import base64

from support.pdfs import Page, make_pdf
from support.pictures import PICTURE


def encoded(file):
    return base64.b64encode(file).decode()


def data_url(file, mime):
    return f"data:{mime};base64,{encoded(file)}"


# Biases under which tiny-k31 writes letters: for ever, or a few before it closes the channel.
ENDLESS = {"logit_bias": {str(byte): 90 for byte in b"abcdefghijklmnop"}}
BRIEF = {"logit_bias": ENDLESS["logit_bias"] | {"260": 90}}

PNG, PDF = PICTURE.read_bytes(), make_pdf([Page("A page", size=(60, 60))])
PNG_URL, PDF_URL = data_url(PNG, "image/png"), data_url(PDF, "application/pdf")
SCHEMA = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA, "strict": True}
GRAMMAR = {"syntax": "regex", "definition": "a+"}
SAMPLING = {"model": "any", "stop": ["x"], "stop_token_ids": [1], "logit_bias": {"1": 1}}


def typed(kind, **fields):
    return {"type": kind, **fields}


def user(*parts):
    return {"role": "user", "content": list(parts) or "Hello"}


def chats():
    text, named = typed("text", text="t"), typed("function", function={"name": "f"})
    hello = {"messages": [user()]}
    tools = hello | {"tools": [typed("function", function=FUNCTION)]}
    call = typed("function", id="c", function={"name": "f", "arguments": "{}"})
    yield hello | SAMPLING | {"user": "u", "metadata": {}, "store": False, "prompt_cache_key": "k"}
    yield hello | {"logprobs": True, "top_logprobs": 20, "stream": True, "stream_options": {}}
    yield hello | {"thinking": typed("enabled"), "chat_template_kwargs": {}}
    yield hello | {"thinking": typed("disabled")}
    yield {"messages": [{"role": "system", "content": [text]}, {"role": "developer", "content": "d"}, user()]}
    yield {"messages": [{"role": "system", "tools": tools["tools"]}, user()]}
    yield {"messages": [user(text, typed("image_url", image_url={"url": PNG_URL, "detail": "low"}))]}
    yield {"messages": [user(typed("image_url", image_url=PNG_URL))]}
    yield {"messages": [user(typed("file", file={"file_data": data_url(b"t", "text/plain")}))]}
    yield {"messages": [user(typed("file", file={"filename": "a.pdf", "file_data": PDF_URL}))]}
    yield {"messages": [user(), {"role": "assistant", "content": "a", "partial": True}]}
    result = {"role": "tool", "tool_call_id": "c", "content": "r"}
    yield tools | {"messages": [user(), {"role": "assistant", "tool_calls": [call]}, result]}
    for choice in ("auto", "none", "required", named):
        yield tools | {"tool_choice": choice, "parallel_tool_calls": False}
    yield tools | {"tool_choice": typed("allowed_tools", allowed_tools={"mode": "auto", "tools": [named]})}
    for form in (typed("text"), typed("json_object")):
        yield hello | {"response_format": form}
    yield hello | {"response_format": typed("json_schema", json_schema={"name": "n", "schema": SCHEMA})}


def chat_completions():
    yield from chats()
    custom = typed("custom", custom={"name": "c", "format": typed("grammar", grammar=GRAMMAR)})
    call = typed("custom", id="c", custom={"name": "c", "input": "i"})
    history = [user(), {"role": "assistant", "tool_calls": [call]}]
    yield {"messages": [*history, {"role": "tool", "tool_call_id": "c", "content": "r"}], "tools": [custom]}


def completions():
    prompt = "A prompt that is longer than the context. " * 4
    yield {"prompt": prompt} | SAMPLING
    yield {"prompt": [prompt, prompt], "stream": True, "stream_options": {}}
    yield {"prompt": [1] * 200}


def tokenizations():
    yield from ({"prompt": "t"}, {"content": "t"}, {"messages": [user()]})


def responses():
    def after(*items, **fields):
        return {"input": [user(), *items], **fields}

    text, function = typed("input_text", text="t"), typed("function", **FUNCTION)
    yield {"input": "Hello", "model": "any", "include": ["reasoning.encrypted_content"], "metadata": {}}
    yield after(reasoning={}, text={"format": typed("json_schema", name="n", schema=SCHEMA)})
    yield after(text={"format": typed("json_object")})
    yield after(user(text, typed("input_image", image_url=PNG_URL, detail="auto")))
    yield after(user(typed("input_file", filename="a.txt", file_data=data_url(b"t", "text/plain"))))
    yield after(typed("message", role="assistant", content=[typed("output_text", text="t")]), user())
    thought = typed("reasoning", summary=[typed("summary_text", text="t")], encrypted_content="e")
    yield after(thought | {"content": [typed("reasoning_text", text="t")]}, user())
    for tool, call, result in [
        (function, typed("function_call", name="f", arguments="{}"), "r"),
        (
            typed("custom", name="c", format=typed("grammar", **GRAMMAR)),
            typed("custom_tool_call", name="c", input="i"),
            "r",
        ),
        (typed("local_shell"), typed("local_shell_call", action=typed("exec", command=["ls"])), "r"),
        (typed("shell", environment=typed("local")), typed("shell_call", action={"commands": ["ls"]}), "r"),
        (typed("apply_patch"), typed("apply_patch_call", operation=typed("delete_file", path="p")), "r"),
    ]:
        output = typed(call["type"] + "_output", call_id="c", output=result)
        yield after(call | {"call_id": "c"}, output, tools=[tool])
    search = typed("tool_search_call", call_id="c", execution="client", arguments={})
    found = typed("tool_search_output", call_id="c", execution="client", tools=[function])
    yield after(search, found, tools=[typed("tool_search", execution="client")])
    yield after(tools=[typed("namespace", name="n", tools=[function]), typed("web_search")])
    named = typed("function", name="f")
    for choice in ("auto", "none", "required", named, typed("allowed_tools", mode="auto", tools=[named])):
        yield after(tools=[function], tool_choice=choice)


def messages():
    def of(*turns, **fields):
        return {"messages": list(turns) or [user()], "max_tokens": 1, **fields}

    def assistant(*blocks):
        return {"role": "assistant", "content": list(blocks)}

    text, tool = typed("text", text="t"), {"name": "f", "input_schema": SCHEMA}
    yield of(
        model="any", stop_sequences=["x"], metadata={}, system=[text | {"cache_control": typed("ephemeral")}]
    )
    for thinking in (typed("enabled", budget_tokens=1024), typed("adaptive"), typed("disabled")):
        yield of(thinking=thinking)
    yield of(output_config={"format": typed("json_schema", schema=SCHEMA)})
    yield of(output_format=typed("json_schema", schema=SCHEMA))
    yield of(context_management={"edits": [typed("clear_thinking_20251015", keep="all")]})
    yield of(user(text, typed("image", source=typed("base64", media_type="image/png", data=encoded(PNG)))))
    yield of(user(typed("document", source=typed("text", media_type="text/plain", data="t"))))
    yield of(user(typed("document", source=typed("content", content=[text]))))
    yield of(user(typed("document", source=typed("base64", data=encoded(b"t")))))
    yield of(user(typed("search_result", source="s", title="t", content=[text])))
    yield of(user(), {"role": "system", "content": "s"}, user())
    thought, call = (
        typed("thinking", thinking="t", signature="s"),
        typed("tool_use", id="c", name="f", input={}),
    )
    reply = assistant(thought, typed("redacted_thinking", data="d"), text, call)
    result = typed("tool_result", tool_use_id="c", content=[text, typed("tool_reference", tool_name="g")])
    yield of(user(), reply, user(result), tools=[tool, tool | {"name": "g", "defer_loading": True}])
    for choice in (typed("auto"), typed("any"), typed("none"), typed("tool", name="f")):
        yield of(tools=[tool], tool_choice=choice)


def gateway_configs(url):
    """`url` is a worker's. A launcher without `scaling` starts nothing, nor does `scaling` without it."""
    yield {"format": 1, "workers": [{"url": url}], "rollout": {"steps": [10, 50]}}
    yield {"workers": [url]}
    yield {"workers": [{"dns": url}]}
    yield {"scaling": {"max": 2, "pools": {"plain": {}, "prefill": {}, "decode": {}}}}
    commands = {"start": ["true"], "stop": ["true"]}
    yield {
        "launcher": commands | {"hosts": ["127.0.0.1"], "first_port": 1024, "overrides": [{"pool": "decode"}]}
    }
    yield {"launcher": commands | {"locate": ["true"]}}
    yield {"launcher": commands | {"url": url}}
