"""The built-in page, in headless Chromium."""

import json

import pytest
from browser import CHROMIUM, browser
from scripted_model import scripted_model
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
        assert tab.texts("#tiers td:nth-child(-n + 2)")[-4:] == ["RAM", "0", "Disk only", "14"]
        empty = tab.value("document.querySelector('canvas').toDataURL()")
        tab.value("document.querySelector('#prompt').value = '~ '.repeat(50000)")
        tab.click("#send")
        tab.wait_for(".note", "Reading the prompt")
        tab.wait_for("#state", "1 running")
        tab.click("#send")
        tab.wait_for(".note", "Stopped")
        tab.wait_for("#state", "Ready")
        assert "Dense weights" in tab.text("#budgets")
        assert tab.value("document.querySelector('canvas').toDataURL()") != empty
        assert not tab.heard("Runtime.exceptionThrown")


def sent(tab):
    """The bodies of the chat requests so far."""
    requests = [event["request"] for event in tab.heard("Network.requestWillBeSent")]
    return [json.loads(r["postData"]) for r in requests if r["url"].endswith("completions")]


def contents(body):
    return [message["content"] for message in body["messages"]]


def answered(tab, count):
    until(lambda: tab.text(".retry") and len(sent(tab)) == count)


def test_picking_retrying_editing_and_reloading(tab, cli, tmp_path):
    for name in "one", "two":
        scripted_model(tmp_path, [f"From {name}."]).rename(tmp_path / name)
    with serving(cli, [tmp_path / "one", tmp_path / "two"]) as server:
        visit(tab, server)
        tab.wait_for("#state", "Loads with")
        tab.enter("#prompt", "First")
        answered(tab, 1)
        tab.choose("#model", "two")
        tab.click(".retry")
        answered(tab, 2)
        tab.enter("#prompt", "Second")
        answered(tab, 3)
        assert [body["model"] for body in sent(tab)] == ["one", "two", "two"]
        assert contents(sent(tab)[2]) == ["First", "From two.", "Second"]

        tab.click("#new-chat")
        tab.enter("#prompt", "Other")
        answered(tab, 4)
        tab.click("#chats li:last-child .title")
        visit(tab, server)
        tab.wait_for("#log", "Second")
        tab.wait_for("#state", "Ready")
        assert tab.texts("#chats .title") == ["Other", "First"]
        assert tab.texts(".content") == ["From two."] * 2
        assert tab.texts("#loaded td:first-child") == ["one", "two"]
        assert "Other models" in tab.text("#budgets")

        tab.click(".edit")
        tab.enter(".editor textarea", ", edited")
        answered(tab, 1)
        assert (sent(tab)[0]["model"], contents(sent(tab)[0])) == ("two", ["First, edited"])
        assert tab.texts(".user") == ["First, edited"]
        tab.click(".unload")
        until(lambda: server.loaded() == ["two"])
        tab.click("#chats li:last-child .remove")
        visit(tab, server)
        tab.wait_for("#chats", "First")
        assert tab.texts("#chats .title") == ["First, edited"]
        assert not tab.heard("Runtime.exceptionThrown")


# As GitHub Flavored Markdown has them, but for what would let a reply act.
MARKDOWN = {
    "So:\n| a | `b` |\n|:-:|--:|\n| **1** | x \\| y |\n2 |\n\nend": (
        '<p>So:</p><div class="table"><table><thead><tr><th class="center">a</th>'
        '<th class="right"><code>b</code></th></tr></thead><tbody>'
        '<tr><td class="center"><strong>1</strong></td><td class="right">x | y</td></tr>'
        '<tr><td class="center">2</td><td class="right"></td></tr></tbody></table></div><p>end</p>'
    ),
    "a | b\nc | d": "<p>a | b\nc | d</p>",
    "```md\n| a |\n|---|\n**b**": "<pre>| a |\n|---|\n**b**</pre>",
    "2. *a*\n   - b\n\n3. c": (
        '<ol><li value="2"><p><em>a</em></p><ul><li><p>b</p></li></ul></li>'
        '<li value="3"><p>c</p></li></ol>'
    ),
    "# T\n> 2 * 3 * a_b_c": "<h3>T</h3><blockquote><p>2 * 3 * a_b_c</p></blockquote>",
    "<img src=x onerror=f()> ![a](//b) [c](javascript:d)": (
        "<p>&lt;img src=x onerror=f()&gt; ![a](//b) [c](javascript:d)</p>"
    ),
}


def test_markdown(tab, scripted):
    visit(tab, scripted)
    tab.wait_for("#state", "Ready")
    render = """import("/page/markdown.js").then(({{ markdown }}) => {{
        const holder = document.createElement("div");
        holder.append(markdown({}));
        return holder.innerHTML.replaceAll(' class=""', "");
    }})"""
    for text, html in MARKDOWN.items():
        assert tab.value(render.format(json.dumps(text))) == html
    assert tab.value(render.format("'> - '.repeat(9999) + '**`'.repeat(9999)"))


GIVE_IMAGE = """(async (kind, side) => {{
    const canvas = new OffscreenCanvas(side, side / 2), pen = canvas.getContext("2d");
    const noise = pen.createImageData(Math.min(side, 400), 400);
    pen.putImageData(new ImageData(noise.data.map(() => Math.random() * 256), noise.width), 0, 0);
    const data = new DataTransfer();
    data.items.add(new File([await canvas.convertToBlob()], "a.png", {{ type: "image/png" }}));
    document.querySelector("#prompt").dispatchEvent(kind === "paste"
        ? new ClipboardEvent(kind, {{ clipboardData: data, bubbles: true }})
        : new DragEvent(kind, {{ dataTransfer: data, bubbles: true }}));
}})("{}", {})"""


def test_pasted_and_dropped_images_are_sent_as_data_urls(tab, scripted):
    visit(tab, scripted)
    tab.wait_for("#state", "Ready")
    tab.click("#new-chat")
    tab.value(GIVE_IMAGE.format("paste", 8))
    tab.wait_for("#warning", "reads only text")
    # From here on the page is told that the model sees.
    tab.value("""{ const real = fetch; fetch = (path, options) => path === "api/show"
        ? Response.json({ capabilities: ["vision"] }) : real(path, options); }""")
    for count, (kind, side) in enumerate([("paste", 8), ("drop", 2000)], 1):
        tab.value(GIVE_IMAGE.format(kind, side))
        until(lambda count=count: len(tab.texts("#attachments img")) == count)
    tab.enter("#prompt", "What?")
    answered(tab, 1)
    ((small, large, text),) = contents(sent(tab)[0])
    assert small["image_url"]["url"].startswith("data:image/png;base64,")
    assert large["image_url"]["url"].startswith("data:image/jpeg;base64,")
    assert text == {"type": "text", "text": "What?"}
    widths = "[...document.querySelectorAll('.user img')].map((image) => image.naturalWidth)"
    until(lambda: tab.value(widths) == [8, 1568])
