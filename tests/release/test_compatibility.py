"""The files that the first release wrote for its users still open, whole."""

import json
from pathlib import Path

OLD = Path(__file__).with_name("0.1.0")


def test_its_packed_folder_gives_the_oracles_reply(cli):
    expected = json.loads((OLD / "expected.json").read_bytes())
    ids = ",".join(map(str, expected["ids"]))
    options = ("--precision", "f32", "--temperature", 0, "--expert-cache", 3)
    reply = cli.json("run", OLD / "packed", "--ids", ids, "-n", len(expected["greedy"]), *options)
    assert reply["ids"] == expected["greedy"]
    assert b"every checksum matches" in cli.output("verify", OLD / "packed")


def test_its_saved_chat_opens_whole(cli, tmp_path):
    lines = f"/load {OLD / 'chat.json'}\nAnd then?\n/save {tmp_path / 'again'}"
    cli.output("chat", OLD / "packed", "--max-tokens", 2, stdin=lines.encode())
    before = json.loads((OLD / "chat.json").read_bytes())["messages"]
    after = json.loads((tmp_path / "again").read_bytes())["messages"]
    assert after[:-1] == [*before, {"role": "user", "content": "And then?"}]
