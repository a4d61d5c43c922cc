"""The page against real servers and models."""

import re

from playwright.sync_api import expect

from support.browser import Tab
from support.program import ROOT
from support.server import Server, wait_for


def test_the_program_holds_every_file_of_the_page(tiny_server):
    files = [path for path in (ROOT / "src/server/web").iterdir() if path.suffix not in (".c", ".h")]
    assert files
    for path in files:
        reply = tiny_server.request("GET", "/?a=b" if path.name == "index.html" else f"/web/{path.name}")
        assert reply.text == path.read_text(encoding="utf-8")
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_a_chat_with_smollm2_shows_what_the_api_says(browser, smol_server):
    question = "What is the capital of France?"
    with Tab(browser, smol_server.url) as tab:
        expect(tab.page.locator("#model")).to_have_text(smol_server.get("/v1/models")["data"][0]["id"])
        expect(tab.reading("Output tokens")).to_have_text("0")
        tab.set({"Temperature": 0, "Max tokens": 12})
        tab.ask(question)
        body = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 12}
        reply = smol_server.post("/v1/chat/completions", body)
        expect(tab.text).to_contain_text("Paris")
        expect(tab.text).to_have_text(reply["choices"][0]["message"]["content"])
        counts = "{completion_tokens} tokens · .* {prompt_tokens} prompt tokens".format_map(reply["usage"])
        expect(tab.summary).to_have_text(re.compile(counts))
        for title in ("Time to first token", "Time between tokens"):
            expect(tab.reading(title)).to_have_text(re.compile(r"\d m?s"))
        expect(tab.page.locator(".plot b", has_text="–")).to_have_count(0)
        expect(tab.page.locator(".plot", has_text="Output tokens").locator(".scale")).not_to_be_empty()


def test_stop_ends_the_work_on_the_server(browser, smol_server):
    def generated():
        return smol_server.metrics()["cairn_generated_tokens_total"]

    def without_end(route):
        route.continue_(
            post_data=route.request.post_data_json
            | {"ignore_eos": True, "max_tokens": 4000, "temperature": 0}
        )

    with Tab(browser, smol_server.url) as tab:
        before = generated()
        tab.page.route("**/v1/chat/completions", without_end)
        tab.send("Tell a story.")
        expect(tab.text).not_to_be_empty()
        tab.button("Stop").click()
        wait_for(lambda: smol_server.metrics()["cairn_sequences_running"] == 0)
        assert generated() - before < 4000


def test_the_key_is_asked_for_until_it_is_right(browser, cairn, tiny_k31):
    with (
        Server(cairn, tiny_k31, "--api-key", "right", "--max-context", 2048) as server,
        Tab(browser, server.url) as tab,
    ):
        dialog = tab.page.get_by_role("dialog", name="API key")
        tab.button("Cancel").click()
        expect(tab.error).to_have_text("The server needs an API key.")
        tab.set({"Max tokens": 8, "Seed": 1})
        tab.send("hello")
        for key, reason in {"wrong": "needs the key", " right ": "refused that key"}.items():
            expect(dialog).to_contain_text(reason)
            dialog.get_by_label("Key").fill(key)
            dialog.get_by_label("Key").press("Enter")
        expect(tab.summary).to_contain_text("8 tokens")
        expect(tab.replies.get_by_text("Reasoning")).to_be_visible()

        tab.page.reload()
        expect(tab.reading("Sequences")).to_have_text(["0", "0"])
        tab.ask("x" * 3000)
        expect(tab.error).to_contain_text("2048")
        expect(tab.box).to_have_value("x" * 3000)
