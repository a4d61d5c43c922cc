"""The page's controls, against replies and failures that are scripted."""

import itertools
import json
import re
from threading import Event

import pytest
from playwright.sync_api import expect

from support.browser import Tab
from support.scripted_server import delta, event, finish


def said(request):
    return [message["content"] for message in request["messages"]]


def test_a_reply_streams_with_its_reasoning_folded(tab, model):
    thought, rest = Event(), Event()
    cut = delta(content=" 世界")  # sent in two parts, inside a character
    middle = cut.index("世".encode()) + 1
    first = delta(content="Hello") + b": comment\n\n" + cut[:middle]
    model.answer(delta(reasoning_content="Hmm."), thought, first, rest, cut[middle:], finish("length"))
    tab.send("hi")
    expect(tab.page.get_by_text("Thinking…")).to_be_visible()
    expect(tab.page.get_by_text("Hmm.")).to_be_hidden()
    thought.set()
    expect(tab.text).to_have_text("Hello")
    tab.page.wait_for_timeout(100)  # a shorter reply is not timed
    rest.set()
    expect(tab.summary).to_have_text(
        re.compile(
            r"Cut off .* · 7 tokens · [\d.,]+ tokens/s · first in .*s · 1,200 prompt tokens, 1,024 cached"
        )
    )
    expect(tab.page.get_by_role("status")).to_contain_text("Hello 世界")
    tab.replies.get_by_text("Reasoning").press("Enter")
    expect(tab.page.get_by_text("Hmm.")).to_be_visible()

    model.say("again")
    tab.ask("more")
    assert model.requests[1]["messages"][1] == {
        "role": "assistant",
        "content": "Hello 世界",
        "reasoning_content": "Hmm.",
    }


def test_a_reply_that_comes_in_one_burst_shows_no_speed(tab, model):
    model.answer(b"".join(delta(content="a") for _ in range(7)), finish("stop"))
    tab.ask("hi")
    expect(tab.summary).to_contain_text("7 tokens · first in")


def test_a_long_prompt_shows_its_progress_until_the_reply_begins(tab, model):
    read, rest = Event(), Event()
    model.answer(b": prefill 427/1000\n\n", read, delta(content="Hello"), rest, finish())
    tab.send("hi")
    expect(tab.summary).to_have_text("Reading the prompt: 42%")
    read.set()
    expect(tab.text).to_have_text("Hello")
    expect(tab.summary).to_have_count(0)
    rest.set()
    tab.wait()


def test_settings_are_sent_only_when_set_and_outlive_a_reload(tab, model):
    model.say("one")
    tab.ask("a")
    assert set(model.requests[0]) == {"model", "messages", "stream", "stream_options"}
    tab.set({"System message": "Be brief.", "Temperature": 0, "Top p": 0.9, "Seed": 3, "Reasoning": "none"})
    tab.box.fill("b")
    tab.page.reload()
    model.say("two")
    tab.button("Send").click()
    tab.wait()
    request = model.requests[1]
    assert said(request) == ["Be brief.", "a", "one", "b"]
    assert [request[name] for name in ("temperature", "top_p", "seed", "reasoning_effort")] == [
        0,
        0.9,
        3,
        "none",
    ]


def test_stop_regenerate_and_new_chat(tab, model):
    model.answer(delta(content="half"), Event())
    tab.send("a")
    expect(tab.text).to_have_text("half")
    tab.send("typed meanwhile")
    tab.button("Stop").click()
    expect(tab.summary).to_have_text("Stopped")
    expect(tab.box).to_have_value("typed meanwhile")

    model.answer(delta(content="other"), Event())
    tab.button("Regenerate").click()
    expect(tab.text).to_have_text("other")
    expect(tab.replies).to_have_count(1)
    tab.button("New chat").click()
    model.say("fresh")
    tab.ask("b")
    expect(tab.text).to_have_text("fresh")
    expect(tab.replies).to_have_count(1)
    assert [said(request) for request in model.requests] == [["a"], ["a"], ["b"]]
    expect(tab.error).to_be_empty()


def test_escape_before_the_first_token_gives_the_message_back(tab, model):
    model.answer(delta(role="assistant"), Event())
    tab.send("first")
    tab.box.fill("second")
    tab.box.press("Escape")
    expect(tab.box).to_have_value("first\n\nsecond")
    expect(tab.prompts).to_have_count(0)


@pytest.mark.parametrize(
    ("status", "body", "shown"),
    [
        (429, json.dumps({"error": {"message": "<b>full</b>"}}).encode(), "answered 429: <b>full</b>"),
        (502, b"<html>a proxy's page</html>", "answered 502: Bad Gateway"),
        (200, event({"error": {"message": "no memory"}}), "The reply failed: no memory"),
        (200, b"", "connection to the server broke"),
        (None, b"", "Cannot reach the server"),
    ],
)
def test_a_failure_loses_neither_the_message_nor_the_earlier_reply(tab, model, status, body, shown):
    model.say("kept")
    tab.ask("a")
    model.answer(body, status=status)
    tab.ask("  two\nlines")
    expect(tab.error).to_contain_text(shown)
    expect(tab.box).to_have_value("  two\nlines")
    model.answer(body, status=status)
    tab.button("Regenerate").click()
    expect(tab.error).to_contain_text(shown)
    expect(tab.prompts).to_have_text(["a"])
    expect(tab.text).to_have_text("kept")


def test_a_broken_stream_keeps_what_came(tab, model):
    model.answer(delta(content="half"))
    tab.ask("a")
    expect(tab.error).to_contain_text("broke before the reply ended")
    expect(tab.text).to_have_text("half")
    expect(tab.summary).to_have_text("Failed")


def test_a_reload_during_a_reply_keeps_what_came(tab, model):
    model.answer(delta(content="half"), Event())
    tab.send("a")
    expect(tab.text).to_have_text("half")
    tab.page.reload()
    expect(tab.prompts).to_have_text(["a"])
    expect(tab.text).to_have_text("half")


def test_enter_belongs_to_an_input_method_while_it_composes(tab, model):
    devtools = tab.context.new_cdp_session(tab.page)
    tab.box.press("Enter")
    devtools.send("Input.imeSetComposition", {"text": "にほん", "selectionStart": 3, "selectionEnd": 3})
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    devtools.send("Input.insertText", {"text": "日本"})
    tab.box.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # as Safari reports it
    tab.box.press("Shift+Enter")
    tab.box.press("x")
    model.say("ok")
    tab.box.press("Enter")
    tab.wait()
    assert [said(request) for request in model.requests] == [["日本\nx"]]


def test_the_view_follows_a_reply_until_the_reader_scrolls_up(tab, model):
    more, scroller = Event(), tab.page.get_by_role("region", name="Conversation")
    model.answer(
        delta(content="line\n" * 200 + "\nmiddle\n\n"), more, delta(content="line\n" * 200), finish()
    )
    tab.send("a")
    expect(tab.text.get_by_text("middle")).to_be_in_viewport()
    scroller.press("Home")
    expect(tab.prompts).to_be_in_viewport()
    more.set()
    tab.wait()
    expect(tab.prompts).to_be_in_viewport()


def test_plots_show_gauges_and_means_and_survive_a_restart(tab, model):
    ticks = itertools.count(1)

    def metrics():
        tick = next(ticks)
        return (
            f"# HELP cairn_cache_limit_tokens 5\ncairn_cache_limit_tokens 1e+03\n"
            f'cairn_cache_tokens{{state="held"}} 250\ncairn_cache_tokens{{state="cached"}} 125\n'
            f"cairn_time_to_first_token_seconds_sum {100 + 0.6 * tick}\n"
            f"cairn_time_to_first_token_seconds_count {4 * tick}\n"
            f"cairn_computed_tokens_total {10**9 - tick}\n"
        )

    model.metrics = metrics
    tab.page.reload()
    expect(tab.reading("Cache use")).to_have_text(["25%", "12.5%"])
    expect(tab.reading("Time to first token")).to_have_text("150 ms")
    expect(tab.page.locator(".plot", has_text="Cache use").locator("path.series-0")).to_have_attribute(
        "d",
        re.compile(r"L240.0 30.0$"),  # now, and half way up a scale of 50%
    )
    assert not tab.reading("Prompt tokens").first.text_content().startswith("-")


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_shows_everything_legibly(browser, model, scheme):
    phone = {"viewport": {"width": 320, "height": 568}, "is_mobile": True, "has_touch": True}
    with Tab(browser, model.url, color_scheme=scheme, **phone) as tab:
        model.say(f"{'x' * 200} <https://a.test>\n```\n{'y' * 200}\n```\n{'| wide ' * 20}\n{'|-' * 20}")
        tab.ask("z" * 200)
        expect(tab.page.get_by_role("complementary")).to_be_hidden()
        tab.button("Metrics").tap()
        expect(tab.page.get_by_role("complementary")).to_be_visible()
        for name in ("New chat", "Settings", "Metrics", "Attach", "Send", "Regenerate"):
            expect(tab.button(name)).to_be_in_viewport(ratio=0.99)
        for selector in ("html", "#scroller", "#metrics"):
            assert tab.page.locator(selector).evaluate("node => node.scrollWidth") <= 320

        def shade(selector, part):
            return luminance(tab.page.locator(selector).evaluate(f"node => getComputedStyle(node).{part}"))

        assert (shade("body", "backgroundColor") > 0.5) == (scheme == "light")
        for text, ground in itertools.product(("body", ".summary", ".markdown a"), ("body", "#metrics")):
            darker, lighter = sorted([shade(text, "color"), shade(ground, "backgroundColor")])
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_the_keyboard_reaches_every_control_by_name(tab, model):
    model.say("```\nx\n```")
    expect(tab.box).to_be_focused()
    tab.page.keyboard.type("a\n")
    tab.wait()
    tab.button("New chat").focus()
    for name in (
        "Settings",
        "Metrics",
        "Conversation",
        "Copy code",
        "Code",
        "Copy reply",
        "Regenerate",
        "Message",
        "Attach",
        "Send",
    ):
        tab.page.keyboard.press("Tab")
        expect(tab.page.locator(":focus")).to_have_accessible_name(name)
    tab.button("Settings").press("Enter")
    expect(tab.page.get_by_label("System message")).to_be_focused()
    tab.page.keyboard.press("Escape")
    expect(tab.button("Settings")).to_be_focused()
