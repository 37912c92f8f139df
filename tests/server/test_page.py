"""The built-in page, in headless Chromium."""

import pytest
from browser import CHROMIUM, browser
from serving import VAST, serving, until

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def visit(tab, server):
    tab.call("Page.navigate", url="about:blank")
    tab.events.clear()
    tab.call("Page.navigate", url=server.url)


def test_chat_shows_markup_as_text_and_asks_nobody_else(tab, scripted):
    visit(tab, scripted)
    tab.wait_for("#state", "Ready")
    tab.enter("#prompt", "<i>Rain?</i>")
    tab.wait_for(".note", "prompt tokens")
    assert tab.text(".user") == "<i>Rain?</i>"
    assert tab.text(".reasoning div") == "Let me see."
    assert tab.text(".content").startswith("It may rain <b>☂</b>.")
    assert tab.value("document.querySelectorAll('#log b, #log i').length") == 0
    assert not tab.heard("Runtime.exceptionThrown")
    assert not [
        event for event in tab.heard("Log.entryAdded") if event["entry"]["level"] == "error"
    ]
    urls = [event["request"]["url"] for event in tab.heard("Network.requestWillBeSent")]
    assert urls and all(url.startswith(scripted.url + "/") for url in urls)


def test_key_progress_stop_and_the_cache_picture(tab, cli, model):
    with serving(cli, model, *VAST, "--api-key", "sesame", "--expert-cache", 5) as server:
        visit(tab, server)
        until(lambda: tab.value("document.querySelector('dialog')?.open"))
        tab.enter("#key", "sesame")
        tab.wait_for("#cached", "0 of 14 in RAM")
        empty = tab.value("document.querySelector('canvas').toDataURL()")
        tab.value("document.querySelector('#prompt').value = '~ '.repeat(50000)")
        tab.value("document.querySelector('#send').click()")
        tab.wait_for(".note", "Reading the prompt")
        tab.wait_for("#state", "1 running")
        tab.value("document.querySelector('#send').click()")
        tab.wait_for(".note", "Stopped")
        tab.wait_for("#state", "Ready")
        assert "Dense weights" in tab.text("#budgets")
        assert tab.value("document.querySelector('canvas').toDataURL()") != empty
        assert not tab.heard("Runtime.exceptionThrown")
