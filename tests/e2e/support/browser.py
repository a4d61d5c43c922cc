"""The web page in the system's headless Chromium."""

import contextlib
import os
import platform
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 60_000

# No host but loopback resolves, so nothing can leave the machine.
OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--no-pings",
]

UNUSED_FEATURES = [
    # Each new window would load pages for its own controls, which costs more than most tests do.
    *["InitialWebUI", "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess", "WebUIReloadButton"],
    *["WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "WebUIOmniboxPopup"],
    # Playwright turns these off, but only the last such flag counts.
    *["AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"],
    *["DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "LensOverlay"],
    *["MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding", "PreconnectToSearch"],
    *["SuppressFullscreenFromUnfocusedView", "ThirdPartyStoragePartitioning"],
]


def find_chromium():
    path = shutil.which("chromium")
    if path and Path(path).resolve().name != "snap":
        return path
    required = os.environ.get("CI") and platform.freedesktop_os_release()["ID"] == "debian"
    return (pytest.fail if required else pytest.skip)("needs `chromium` on PATH, and not as a snap")


@contextlib.contextmanager
def launch():
    """Playwright occupies the thread's event loop meanwhile, so keep this to one module at a time."""
    path = find_chromium()
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        flags = [*OFFLINE, f"--disable-features={','.join(UNUSED_FEATURES)}"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


class Tab:
    """The page as a user finds it, by roles and labels. Leaving checks that it threw nothing, broke no
    rule of its policy, and asked only its own server."""

    def __init__(self, browser, url, **options):
        self.context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        self.context.set_default_timeout(TIMEOUT_MS)
        self.url, self.faults = url, []
        self.page = page = self.context.new_page()
        page.on("pageerror", self.faults.append)
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda m: "Failed to load resource" in m.text or self.faults.append(m.text))
        page.on("request", lambda r: r.url.startswith((f"{url}/", "data:")) or self.faults.append(r.url))
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.error = page.get_by_role("alert")
        self.prompts = page.get_by_role("article", name="You")
        self.replies = page.get_by_role("article", name="Reply")
        self.text = self.replies.last.locator("> .markdown")
        self.summary = self.replies.last.locator(".summary")

    def __enter__(self):
        self.page.goto(self.url)
        return self

    def __exit__(self, failure, *_):
        self.context.close()
        assert failure or self.faults == []

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def wait(self):
        """Until no reply is under way."""
        expect(self.page.locator("#send")).to_have_text("Send")

    def ask(self, text):
        self.send(text)
        self.wait()

    def set(self, fields):
        self.button("Settings").click()
        for label, value in fields.items():
            field = self.page.get_by_role("dialog").get_by_label(label)
            (field.select_option if label == "Reasoning" else field.fill)(str(value))
        self.button("Done").click()

    def clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")

    def reading(self, title):
        """The latest values of one plot."""
        return self.page.locator(".plot", has_text=title).locator("b")
