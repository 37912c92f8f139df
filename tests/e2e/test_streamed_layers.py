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


def test_plan_names_the_packing_that_shrinks_float_dense_weights(cli, tmp_path):
    model = Tiny("mxfp4_gpt_oss").path
    before = cli.json("plan", model, "--device", "cpu", "--stream-layers", 2)
    assert before["pack_bits"] == 4
    assert b"`moestream pack --bits 8`" in cli.output("plan", model, "--device", "cpu")
    cli.output("pack", model, "--bits", 4, "-o", tmp_path / "packed")
    after = cli.json("plan", tmp_path / "packed", "--device", "cpu")
    assert after["dense_bytes"] == before["packed_dense_bytes"] < before["dense_bytes"] / 2
    assert after["routed_bytes"] == before["routed_bytes"]
    assert "pack_bits" not in after
