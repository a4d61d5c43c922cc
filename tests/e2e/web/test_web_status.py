"""The gateway's status page."""

import re
import time

import pytest
from playwright.sync_api import expect

from support.browser import Tab
from support.gateway import ADMIN_TOKEN, Gateway, MockWorker, write_config

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def enter_token(tab, token=ADMIN_TOKEN):
    tab.page.get_by_role("dialog").get_by_label("Token").fill(token)
    tab.button("Use token").click()


def section(tab, title):
    return tab.page.get_by_role("region", name=title, exact=True)


def rows(tab, title):
    return section(tab, title).locator("tbody tr")


class Page(Tab):
    def __enter__(self):
        self.page.goto(f"{self.url}/status")
        return self


@pytest.fixture(scope="module")
def lone_gateway(cairn):
    with MockWorker(report={"max_running": 4}) as mock, Gateway(cairn, workers=[mock]) as gateway:
        yield gateway


def test_the_page_needs_no_token_and_its_data_does(browser, lone_gateway):
    for path in ("/status", "/admin"):
        reply = lone_gateway.request("GET", path)
        assert "<title>cairn gateway</title>" in reply.text
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none';")
    with Page(browser, lone_gateway.url) as tab:
        enter_token(tab, "wrong")
        expect(tab.page.get_by_role("dialog")).to_contain_text("refused that token")
        tab.button("Cancel").click()
        expect(tab.error).to_have_text("The gateway needs its admin token.")
        expect(tab.page.locator("main")).to_be_hidden()
        tab.button("Enter token").click()
        enter_token(tab)
        expect(rows(tab, "Replicas")).to_have_count(1)
        expect(tab.error).to_be_hidden()
        tab.page.reload()
        expect(rows(tab, "Replicas")).to_contain_text("ready")
        assert sorted(tab.page.evaluate("Object.keys(sessionStorage)")) == ["cairn.format", "cairn.token"]


def test_it_follows_the_fleet_and_a_rollout_until_the_gateway_goes(browser, cairn, tmp_path):
    config = write_config(tmp_path / "gateway.json", {})
    with MockWorker(report={"version": "v1"}) as old, MockWorker(report={"version": "v2"}) as new:
        with Gateway(cairn, "--config", config, workers=[old]) as gateway:
            tab = Page(browser, gateway.url).__enter__()
            enter_token(tab)
            expect(rows(tab, "Traffic")).to_have_text([re.compile(r"v1100%–01 of 1")])
            expect(section(tab, "Rollout")).to_contain_text("None is under way")
            gateway.post("/v1/completions", {"prompt": "a"})
            expect(rows(tab, "Traffic")).to_have_text([re.compile(r"v1100%100%")])
            expect(rows(tab, "Pools")).to_have_text([re.compile(r"plain11")])

            gateway.admin("POST", "rollout/start", {"version": "v2", "workers": [new.url], "steps": [20, 60]})
            expect(section(tab, "Rollout")).to_contain_text(
                "judging v2 in place of v1, step 1 of 2, with 20%"
            )
            expect(rows(tab, "Rollout").first).to_contain_text("Errors")
            expect(rows(tab, "Traffic")).to_have_text([re.compile("v180%"), re.compile("v220%")])
            config.write_text("{")
            gateway.admin("POST", "workers/drain", {"url": old.url})
            expect(rows(tab, "Replicas").filter(has_text=old.url)).to_contain_text("drained")
            expect(tab.page.get_by_role("list", name="Problems")).to_contain_text("config file was refused")
            for decision in gateway.report()["decisions"]:
                row = rows(tab, "Decisions").filter(has_text=decision["action"] + decision["reason"])
                expect(row).to_have_count(1)
        expect(tab.error).to_contain_text("Cannot reach the gateway. What is shown is from the last update.")
        expect(rows(tab, "Replicas")).to_have_count(2)
        tab.__exit__(None)


def test_a_thousand_replicas_and_markup_in_every_text(browser, lone_gateway):
    status = lone_gateway.report()
    one = status["replicas"][0]
    status["replicas"] = [
        one | {"id": i, "url": f"http://node-{i}:8080", "load": one["load"] | {"held_tokens": i % 700}}
        for i in range(1000)
    ]
    status["replicas"][777] |= {"state": "ejected", "report": None, "reason": MARKUP, "version": MARKUP}
    status["versions"][0]["version"] = status["config"]["error"] = MARKUP
    status["decisions"] = [{"time": time.time(), "part": "fleet", "action": MARKUP, "reason": MARKUP}]
    status["scaling"] = {"pools": [{"pool": "plain", "wanted": 1200, "reason": MARKUP}]}
    measure = {"name": "errors", "verdict": "bad", "samples": 9, "text": MARKUP}
    status["rollout"] = {"state": "rolled_back", "from": MARKUP, "to": MARKUP, "reason": MARKUP, "share": 0}
    status["rollout"] |= {"step": 1, "steps": [10], "measures": [measure]}
    with Page(browser, lone_gateway.url) as tab:
        tab.page.route("**/admin/status", lambda route: route.fulfill(json=status))
        enter_token(tab)
        replicas = rows(tab, "Replicas")
        expect(replicas).to_have_count(25)
        expect(replicas.first).to_contain_text("node-777:8080ejected")
        expect(section(tab, "Replicas")).to_contain_text("1 ejected999 ready")
        expect(rows(tab, "Pools")).to_contain_text("1,200")
        assert tab.page.locator("main").inner_text().count(MARKUP) == 11
        expect(tab.page.locator("main img, main b")).to_have_count(0)

        tab.button("Next").click()
        expect(section(tab, "Replicas")).to_contain_text("26 to 50 of 1,000")
        tab.page.get_by_label("Order").select_option("Busiest first")
        expect(replicas.first).to_contain_text("node-699:")
        tab.page.get_by_label("Filter replicas").fill("READY node-77")
        expect(replicas).to_have_count(10)

        replicas.first.locator("td").first.select_text()
        status["replicas"][779]["served"] = 4321
        expect(replicas.filter(has_text="4,321")).to_have_count(1)
        assert tab.page.evaluate("getSelection().toString()").strip() == "http://node-779:8080"
