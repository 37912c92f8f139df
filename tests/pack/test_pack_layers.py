"""`pack --layers` and `pull --layers`: folders with a range of a model's layers."""

import random
import re

import pytest
from mock_hub import MockHub
from packing import FIXTURES, call, contents, packed_tensors, refusal, rewritten, source_tensors

MODEL = FIXTURES / "qwen3_moe"


def layers_named(tensors):
    return {int(found[1]) for name in tensors if (found := re.search(r"layers\.(\d+)\.", name))}


def test_parts_hold_every_tensor_once(cli, tmp_path):
    parts = []
    for layer in range(3):
        cli.output("pack", MODEL, "-o", tmp_path / str(layer), "--layers", f"{layer}-{layer}")
        parts.append(packed_tensors(tmp_path / str(layer)))
        assert layers_named(parts[-1]) == {layer}
    assert "model.embed_tokens.weight" in parts[0]
    assert {"model.norm.weight", "lm_head.weight"} <= parts[2].keys()
    assert sum(map(len, parts)) == len(source_tensors(MODEL))
    assert parts[0] | parts[1] | parts[2] == source_tensors(MODEL)


def test_a_part_is_verified_and_planned_but_not_run_alone(cli, tmp_path):
    part = tmp_path / "part"
    cli.output("pack", MODEL, "-o", part, "--layers", "1-2")
    assert b"with layers 1-2 of 3, is whole" in cli.output("verify", part)
    assert cli.json("plan", part)["ram"]["first_layer"] == 1
    assert re.search("only layers 1-2 of 3.*--cluster", cli.failure("score", part, "--ids", "1,2"))
    assert "another packed model" in cli.failure("pack", MODEL, "-o", part, "--layers", "0-1")
    assert "only layers 1-2" in cli.failure("pack", part, "-o", tmp_path / "new", "--layers", "0-1")


def test_all_layers_make_the_whole_model(tmp_path):
    call("pack", MODEL, "-o", tmp_path / "whole")
    call("pack", MODEL, "-o", tmp_path / "all", "--layers", "0-2")
    assert contents(tmp_path / "all") == contents(tmp_path / "whole")


@pytest.mark.parametrize("layers", ["2-1", "0-3", "1-", "-1", "a", "0-1,2", "", "9" * 30])
def test_a_bad_range_writes_nothing(tmp_path, layers):
    assert "layers" in refusal("pack", MODEL, "-o", tmp_path / "out", f"--layers={layers}")
    assert not (tmp_path / "out").exists()


def test_plan_shows_a_split(cli):
    ranks = cli.json("plan", MODEL, "--split", "0-1,2")["ranks"]
    assert [(rank["first_layer"], rank["layers"]) for rank in ranks] == [(0, 2), (2, 1)]
    assert sum(rank["experts"] for rank in ranks) == cli.json("plan", MODEL)["experts"]
    for split, expected in [
        ("0,2", "layers 1-1 are missing before rank 1"),
        ("0-1", "layers 2-2 are missing after the last rank"),
        ("0-1,1-2", "rank 0 has layers 0-1, and rank 1 has 1-2"),
        ("0-1,2-3", "the model's last is 2"),
        ("0-1,", "such as 0-13,14-26"),
    ]:
        assert expected in cli.failure("plan", MODEL, "--split", split)
    assert "mpirun" in cli.failure("score", MODEL, "--ids", "1,2", "--split", "0-1,2")


def test_a_pull_fetches_only_its_range(tmp_path):
    bulk = 1 << 20

    def padded(tensors):
        extra = tensors["model.norm.weight"]._replace(dtype="U8", shape=(bulk,))
        return tensors | {
            f"model.layers.{n}.unused": extra._replace(data=random.Random(n).randbytes(bulk))
            for n in range(3)
        }

    source = rewritten("qwen3_moe", tmp_path / "source", padded, shards=1)
    call("pack", source, "-o", tmp_path / "packed", "--layers", "1-1")
    with MockHub() as hub:
        hub.add("org/model", source)
        env = hub.environment(tmp_path)
        call("pull", "org/model", "-o", tmp_path / "pulled", "--layers", "1-1", env=env)
        assert bulk < sum(request.sent for request in hub.downloads()) < 2 * bulk
    assert packed_tensors(tmp_path / "pulled") == packed_tensors(tmp_path / "packed")
