"""What the program offers to the shells' completion scripts."""

import pytest


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("p", ["plan", "pull", "pack"]),
        ("--v", ["--version"]),
        ("run ", [":files"]),
        ("run --json --seed 1 ", [":files"]),
        ("run m --top", ["--top-k", "--top-p"]),
        ("run m --precision ", ["fast", "f32"]),
        ("run m -f ", [":files"]),
        ("run m -p ", []),
        ("run m -p --file --raw", ["--raw"]),
        ("pack m -o ", [":folders"]),
        ("verify m ", ["--json", "--help"]),
        ("tokenize m --mem", []),
        ("nonsense ", []),
    ],
)
def test_offers(cli, line, offered):
    lines = cli.output("--complete", *line.split(" ")).decode().splitlines()
    assert [line.partition("\t")[0] for line in lines] == offered
