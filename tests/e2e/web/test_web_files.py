"""Pictures and PDFs on the page."""

import base64
import io
import json
import random

from PIL import Image
from playwright.sync_api import expect

from support.browser import Tab
from support.pdfs import Page, make_pdf
from support.server import wait_for


def picture(name, width=56, height=28):
    pixels = random.Random(name).randbytes(3 * width * height)
    Image.frombytes("RGB", (width, height), pixels).save(out := io.BytesIO(), "PNG")
    return {"name": name, "mimeType": "image/png", "buffer": out.getvalue()}


ONE, TWO = picture("one.png"), picture("<b>two.png")
REPORT = {"name": "report.PDF", "mimeType": "application/pdf", "buffer": make_pdf([Page("words", (60, 40))])}


def part(file):
    url = f"data:{file['mimeType']};base64,{base64.b64encode(file['buffer']).decode()}"
    if file["mimeType"] == "application/pdf":
        return {"type": "file", "file": {"filename": file["name"], "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def text(words):
    return {"type": "text", "text": words}


def tray(tab):
    return tab.page.get_by_role("list", name="Attached files").get_by_role("listitem")


def pick(tab, *files):
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach").click()
    chooser.value.set_files(files)


def drop(tab, path):
    devtools = tab.context.new_cdp_session(tab.page)
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 200, "data": data})


def paste(tab, contents):
    tab.page.evaluate(
        """contents => navigator.clipboard.write([new ClipboardItem(Object.fromEntries(
             contents.map(([type, bytes]) => [type, new Blob([new Uint8Array(bytes)], {type})])))])""",
        [[kind, list(data)] for kind, data in contents.items()],
    )
    tab.box.press("Control+V")


def n_kept(tab):
    return tab.page.evaluate(
        """new Promise(resolve => indexedDB.open("cairn").onsuccess = ({target: {result: db}}) =>
             db.transaction("files").objectStore("files").count().onsuccess =
               event => resolve(event.target.result))"""
    )


def test_picked_and_dropped_files_are_previewed_removed_sent_and_regenerated(tab, model, tmp_path):
    pick(tab, ONE, TWO)
    (path := tmp_path / REPORT["name"]).write_bytes(REPORT["buffer"])
    drop(tab, path)
    expect(tray(tab)).to_have_count(3)
    expect(tray(tab).get_by_role("img", name=TWO["name"])).to_have_js_property("naturalWidth", 56)
    tab.button("Remove one.png").click()
    for _ in range(2):
        model.say("ok")
    tab.ask("What are these?")
    expect(tray(tab)).to_have_count(0)
    tab.button("Regenerate").click()
    tab.wait()
    expect(tab.prompts.get_by_role("img", name=TWO["name"])).to_be_visible()
    expect(tab.prompts).to_contain_text("report.PDF")
    want = [{"role": "user", "content": [part(TWO), part(REPORT), text("What are these?")]}]
    assert [request["messages"] for request in model.requests] == [want, want]


def test_a_pasted_picture_is_attached_unless_it_only_depicts_the_text(tab, model):
    paste(tab, {"image/png": ONE["buffer"], "text/plain": b"1\t2", "text/html": b"<table></table>"})
    expect(tab.box).to_have_value("1\t2")
    tab.box.clear()
    paste(tab, {"image/png": ONE["buffer"]})
    expect(tray(tab)).to_have_count(1)
    model.say("ok")
    tab.ask("")
    (sent,) = model.requests[0]["messages"][0]["content"]
    got = Image.open(io.BytesIO(base64.b64decode(sent["image_url"]["url"].partition(",")[2])))
    assert got.convert("RGB").tobytes() == Image.open(io.BytesIO(ONE["buffer"])).tobytes()


def test_a_refusal_loses_nothing(tab, model):
    pick(tab, ONE, {"name": "film.mp4", "mimeType": "video/mp4", "buffer": b"film"}, REPORT)
    expect(tab.error).to_have_text("film.mp4 is neither a picture nor a PDF.")
    model.answer(json.dumps({"error": {"message": "not now"}}).encode(), status=400)
    tab.ask("look")
    expect(tab.error).to_contain_text("not now")
    expect(tray(tab)).to_have_count(2)
    model.say("ok")
    tab.box.press("Enter")
    tab.wait()
    assert model.requests[1]["messages"][0]["content"] == [part(ONE), part(REPORT), text("look")]


def test_files_larger_than_session_storage_outlive_a_reload_but_not_a_new_chat(tab, model):
    large = picture("large.png", 1500, 1500)
    pick(tab, large)
    model.say("one")
    tab.ask("a")
    pick(tab, REPORT)
    wait_for(lambda: n_kept(tab) == 2)
    tab.page.reload()
    expect(tab.prompts.get_by_role("img")).to_be_visible()
    model.say("two")
    tab.ask("b")
    said = [message["content"] for message in model.requests[1]["messages"]]
    assert said == [[part(large), text("a")], "one", [part(REPORT), text("b")]]
    tab.button("New chat").click()
    wait_for(lambda: n_kept(tab) == 0)


def test_without_room_a_file_is_still_sent_and_its_loss_is_shown(browser, model):
    tab = Tab(browser, model.url)
    quota = {"origin": model.url, "quotaSize": 1}
    tab.context.new_cdp_session(tab.page).send("Storage.overrideQuotaForOrigin", quota)
    with tab:
        pick(tab, ONE)
        expect(tab.error).to_contain_text("no room to save one.png")
        model.say("one")
        tab.ask("a")
        tab.page.reload()
        expect(tab.prompts).to_contain_text("Lost: one.png")
        model.say("two")
        tab.ask("b")
    first = [request["messages"][0]["content"] for request in model.requests]
    assert first == [[part(ONE), text("a")], [text("[one.png is no longer attached]\n"), text("a")]]


def test_tiny_k31_gets_the_files_once_a_locked_one_is_removed(browser, tiny_server):
    locked = REPORT | {"name": "locked.pdf", "buffer": make_pdf([Page()], user_password="secret")}
    with Tab(browser, tiny_server.url) as tab:
        tab.set({"Temperature": 0, "Max tokens": 4})
        pick(tab, ONE, locked, REPORT)
        tab.ask("look")
        expect(tab.error).to_contain_text("the PDF is locked")
        tab.button("Remove locked.pdf").click()
        tab.box.press("Enter")
        messages = [{"role": "user", "content": [part(ONE), part(REPORT), text("look")]}]
        usage = tiny_server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1})["usage"]
        expect(tab.summary).to_contain_text(f" {usage['prompt_tokens']} prompt tokens")
        expect(tab.error).to_be_empty()
