"""Whatever comes from a model's files stays text on a terminal."""

import json
import os
import re

import pytest
from scripted_model import scripted_model
from terminals import on_screen
from tiny_models import Tiny, edit_json

PIECES = ["a\x1b]0;title\x07b", "\x9b2Jc\x9d\x7f", "\r\x08é\t€\nd"]
HOSTILE, PLAIN = "".join(PIECES), "a]0;titleb2Jcé\t€\nd"
QUICK = ("--threads", 1, "--device", "cpu")


def text_of(shown):
    """Without the progress bar of a slow start, which is the program's own."""
    text = re.sub(r"\r(\[[#.]+\].*?)?\x1b\[K", "", shown.decode())
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", text), text
    return text


@pytest.mark.parametrize("command", ["run", "chat"])
def test_a_reply(cli, tmp_path, command):
    model = scripted_model(tmp_path, PIECES)
    assert PLAIN in text_of(on_screen(cli, command, model, *QUICK, stdin=b"Hi"))
    assert cli.output(command, model, stdin=b"Hi").decode() == HOSTILE + "\n"


def test_json_keeps_its_value(cli, tmp_path):
    shown = on_screen(cli, "run", scripted_model(tmp_path, PIECES), "-p", "Hi", "--json", *QUICK)
    assert json.loads(text_of(shown))["text"] == HOSTILE


def test_a_template_and_its_errors(cli, tmp_path):
    model, request = Tiny("qwen3").copy(tmp_path), tmp_path / "request.json"
    request.write_text('{"messages": [{"role": "user", "content": "Hi"}]}')
    call = ("template", model, "--request", request)
    (model / "chat_template.jinja").write_text("".join(PIECES[:2]))
    assert text_of(on_screen(cli, *call)) == "a]0;titleb2Jc"
    (model / "chat_template.jinja").write_text(f"{{{{ raise_exception('{PIECES[1]}') }}}}")
    assert "2Jc" in text_of(on_screen(cli, *call))
    assert "2Jc" in text_of(cli.call(*call).stderr)


def test_names(cli, tmp_path):
    # Dropping the escape must not join its neighbours into U+009B.
    model = Tiny("qwen3").copy(tmp_path).rename(tmp_path / os.fsdecode(b"x\xc2\x1b\x9by\xe2\x82z"))
    assert "x\ufffd\ufffdy\ufffdz is whole" in text_of(on_screen(cli, "verify", model))
    edit_json(model / "config.json", model_type=PIECES[1])
    assert "2Jc" in text_of(on_screen(cli, "plan", model))
