"""What the page keeps in the browser. Without a sample of today's version, the first test writes one."""

import json

import pytest
from playwright.sync_api import expect

from compat.samples import LATER, SAMPLES, read_json, versions_of, write_json
from support.browser import Tab
from support.pictures import PICTURE
from support.scripted_server import delta, finish
from support.server import wait_for

NAME = "web-storage"
SETTINGS = {"System message": "Be brief.", "Temperature": 0, "Top p": 0.9, "Seed": 3, "Reasoning": "low"}

DATABASE = (
    """const done = request => new Promise(resolve => request.onsuccess = () => resolve(request.result));"""
)
DUMP = f"""async () => {{ {DATABASE}
  const base = await done(indexedDB.open("cairn")), files = base.transaction("files").objectStore("files");
  const [ids, values] = await Promise.all([done(files.getAllKeys()), done(files.getAll())]);
  base.close();
  return {{ local: {{ ...localStorage }}, session: {{ ...sessionStorage }}, version: base.version,
           files: Object.fromEntries(ids.map((id, i) => [id, values[i]])) }};
}}"""
FILL = f"""async ({{ local, session, version, files }}) => {{ {DATABASE}
  Object.assign(localStorage, local);
  Object.assign(sessionStorage, session);
  const opening = indexedDB.open("cairn", version);
  opening.onupgradeneeded = () => {{
    const store = opening.result.createObjectStore("files");
    store.createIndex("keptMs", "keptMs");
    for (const [id, file] of Object.entries(files)) store.put({{ ...file, keptMs: Date.now() }}, id);
  }};
  (await done(opening)).close();
}}"""


def tab_holding(browser, model, stored):
    tab = Tab(browser, model.url)
    tab.page.route("**/blank", lambda route: route.fulfill(body="", content_type="text/html"))
    tab.page.goto(f"{model.url}/blank")
    tab.page.evaluate(FILL, stored)
    return tab


def send_draft(tab, model):
    model.say("two")
    tab.button("Send").click()
    wait_for(lambda: model.requests and "A draft" in json.dumps(model.requests[-1]))
    tab.wait()
    return model.requests[-1]


def make_sample(tab, model, folder):
    def attach():
        with tab.page.expect_file_chooser() as chooser:
            tab.button("Attach").click()
        chooser.value.set_files(
            {"name": "a.png", "mimeType": "image/png", "buffer": PICTURE.read_bytes()[:32]}
        )

    tab.set(SETTINGS)
    attach()
    model.answer(delta(reasoning_content="Hm."), delta(content="one"), finish())
    tab.ask("What is this?")
    attach()
    tab.box.fill("A draft")
    stored = wait_for(lambda: len((found := tab.page.evaluate(DUMP))["files"]) == 2 and found)
    request = send_draft(tab, model)
    folder.mkdir(parents=True)
    write_json(folder / "storage.json", stored)
    write_json(folder / "next-request.json", request)


def test_todays_version_has_a_sample(tab, model):
    tab.box.fill("x")
    folder = SAMPLES / NAME / tab.page.evaluate("sessionStorage['cairn.format']")
    if not folder.exists():
        make_sample(tab, model, folder)
        pytest.fail(f"{folder} was missing, and has been written; commit it")


@pytest.mark.parametrize("version", versions_of(NAME))
def test_a_sample_opens_whole(browser, model, version):
    folder = SAMPLES / NAME / str(version)
    with tab_holding(browser, model, read_json(folder / "storage.json")) as tab:
        expect(tab.text).to_have_text("one")
        assert send_draft(tab, model).items() >= read_json(folder / "next-request.json").items()


def test_what_a_later_page_stored_is_left_alone(browser, model):
    place = {"cairn.format": str(LATER), "cairn.turns": "7", "cairn.draft": "[]", "cairn.seed": "{}"}
    with tab_holding(
        browser, model, {"local": place, "session": place, "version": LATER, "files": {"a": {}}}
    ) as tab:
        expect(tab.error).to_contain_text("A later cairn stored")
        before = tab.page.evaluate(DUMP)
        tab.set({"Seed": 3})
        tab.box.fill("A draft")
        send_draft(tab, model)
        assert tab.page.evaluate(DUMP) == before
        assert before["local"] == before["session"] == place
        assert list(before["files"]) == ["a"]
