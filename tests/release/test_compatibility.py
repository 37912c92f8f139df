"""The files that earlier releases wrote for their users still open, whole."""

import json
from pathlib import Path

import pytest
from program import id_list

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
pytestmark = pytest.mark.parametrize("old", RELEASES, ids=lambda folder: folder.name)


def test_its_packed_folder_gives_the_oracles_reply(cli, old):
    expected = json.loads((old / "expected.json").read_bytes())
    if "image" in expected:
        prompt = ("--image", old / expected["image"], "-p", expected["text"], "--ignore-eos")
    else:
        prompt = ("--ids", id_list(expected["ids"]))
    options = ("--precision", "f32", "--temperature", 0, "--expert-cache", 3)
    reply = cli.json("run", old / "packed", *prompt, "-n", len(expected["greedy"]), *options)
    assert reply["ids"] == expected["greedy"]
    assert b"every checksum matches" in cli.output("verify", old / "packed")


def test_its_saved_chat_opens_whole(cli, tmp_path, old):
    lines = f"/load {old / 'chat.json'}\nAnd then?\n/save {tmp_path / 'again'}"
    cli.output("chat", old / "packed", "--max-tokens", 2, stdin=lines.encode())
    before = json.loads((old / "chat.json").read_bytes())["messages"]
    after = json.loads((tmp_path / "again").read_bytes())["messages"]
    assert after[:-1] == [*before, {"role": "user", "content": "And then?"}]
