"""Dense weights that stay on disk give the same bits, and are read in every step."""

import pytest
from program import DEVICE, id_list
from tiny_models import ALL, Tiny, each

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="only the CPU's layers stream")


@each(*ALL)
def test_same_bits_with_every_layer_streamed(cli, tiny):
    streamed = cli.hashes(tiny.path, tiny.ids, "--stream-layers", 99, "--chunk", 33)
    assert streamed == cli.hashes(tiny.path, tiny.ids)


@pytest.mark.parametrize("layers", [1, 2])
def test_plan_tells_what_each_token_reads(cli, layers):
    tiny = Tiny("deepseek_v3")
    plan = cli.json("plan", tiny.path, "--stream-layers", layers)
    assert plan["streamed_layers"] == layers

    def decode(*options):
        common = ("--ids", id_list(tiny.ids), "--max-tokens", 5, "--ignore-eos", "--preload")
        reply = cli.json("run", tiny.path, *common, "--temperature", 0, *options)
        return reply["ids"], reply["stats"]["decode_bytes_read"]

    (ids, resident), (streamed_ids, streamed) = decode(), decode("--stream-layers", layers)
    assert streamed_ids == ids
    assert streamed - resident >= 4 * plan["streamed_bytes"] > 0
