"""Fixtures of the web page's tests."""

import pytest

from support.browser import Tab, launch
from support.scripted_server import ScriptedServer


@pytest.fixture(scope="module")
def browser():
    with launch() as chromium:
        yield chromium


@pytest.fixture
def model(tiny_server):
    with ScriptedServer(tiny_server) as scripted:
        yield scripted


@pytest.fixture
def tab(browser, model):
    with Tab(browser, model.url) as opened:
        yield opened
