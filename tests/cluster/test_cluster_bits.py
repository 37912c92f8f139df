"""However its layers are shared among ranks, a model gives the bits of one process."""

import itertools

import pytest
from program import PROGRAM, SANITIZED, TIMEOUT_S, Program, id_list, not_sanitized
from ranks import Ranks, deepened, layer_count, needs_mpi
from tiny_models import Tiny

pytestmark = needs_mpi

FAMILIES = (
    *("deepseek_v2", "deepseek_v3", "fp8_deepseek_v41", "granitemoe", "llama", "olmoe"),
    *("qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe", "qwen4_exp"),
    *("qwen4_moe", "qwen3_next", "glm4_moe", "minimax_m2", "hy_v3", "mxfp4_gpt_oss", "gemma4"),
    *("glm_moe_dsa", "glm5_next", "mxfp4_kimi_k3", "nemotron_h", "granitemoehybrid"),
    *("deepseek_v4", "nvfp4_inkling2_loop"),
)
# Each of these has something that only the whole checkpoint tells.
PACKED = (
    *("fp8_deepseek_v41", "llama", "mlx_qwen3_5_moe_4bit", "qwen3_5_moe", "qwen4_exp"),
    *("mlx_qwen4_exp_shifted", "mlx_qwen4_exp_unshifted", "gguf_llama_bf16"),
    *("gguf_deepseek_v3_q4_0", "gguf_qwen3_5_moe_q4_0", "gguf_gemma4_q8_0", "nemotron_h"),
    "gguf_glm_moe_dsa_q8_0",
    *("fp8_deepseek_v4", "gguf_deepseek_v4", "nvfp4_inkling2_loop"),
)
IDS = [(n * n + 7 * n) % 200 + 3 for n in range(41)]
REPLY = 12


def alone(cli, model):
    """What splits_job must print."""
    plain = ("--device", "cpu", "--threads", 1)
    options = ("--temperature", 0, "--repetition-penalty", 1, "--ignore-eos", "--draft", "off")
    reply = cli.generate(model, IDS[:-1], REPLY, *plain, *options)["ids"]
    return " ".join([*cli.hashes(model, IDS, *plain), *map(str, reply)])


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    models = [deepened(Tiny(name), folder, 4) for name in FAMILIES]
    return {model: alone(Program(folder / "home"), model) for model in models}


def splits(model, ranks):
    layers, looped = layer_count(model), range(3, 6) if "loop" in model.name else ()
    for cuts in itertools.combinations(sorted({*range(1, layers)} - {*looped}), ranks - 1):
        yield ",".join(f"{a}-{b - 1}" for a, b in itertools.pairwise((0, *cuts, layers)))


def test_the_ring_carries_messages_whole_and_in_order(cli):
    assert Ranks(cli.home, 3).helper("ring_job") == ["whole and in order"] * 3


def test_a_rank_that_is_stuck_at_work_is_named(cli):
    with Ranks(cli.home, 2).launch("-n", 2, PROGRAM.with_name("ring_job"), "stuck") as job:
        line = job.communicate(timeout=TIMEOUT_S)[0].decode()
    assert line.startswith("rank 1 (") and "has finished no layer for 300 seconds" in line


# Four ranks make every cut at once, which is enough for a sanitizer.
@pytest.mark.parametrize("count", [4] if SANITIZED else [2, 3, 4])
def test_every_family_at_every_cut(cli, families, count):
    cases = [(model, split) for model in families for split in splits(model, count)]
    lines = Ranks(cli.home, count).helper("splits_job", id_list(IDS), *itertools.chain(*cases))
    assert dict(zip(cases, lines, strict=True)) == {case: families[case[0]] for case in cases}


@not_sanitized
def test_the_automatic_split_keeps_a_loop_whole(cli, families):
    model = Tiny("nvfp4_inkling2_loop").path
    assert Ranks(cli.home, 4).helper("splits_job", id_list(IDS), model, "") == [families[model]]


def test_ranks_that_hold_only_their_own_layers(cli, tmp_path):
    expected, words = [], []
    for name in PACKED:
        model = Tiny(name).path
        last = cli.json("verify", model)["layers"] - 1
        cli.output("pack", model, "-o", tmp_path / name, "--layers", f"0-{last - 1}")
        cli.output("pack", model, "-o", tmp_path / f"{name}.rank-1", "--layers", last)
        expected.append(alone(cli, model))
        words += [tmp_path / name, ""]
    lines = Ranks(cli.home, 2).helper("splits_job", id_list(IDS), *words)
    assert dict(zip(PACKED, lines, strict=True)) == dict(zip(PACKED, expected, strict=True))


def test_a_quantized_part_runs_beside_the_whole(cli, tmp_path):
    model, whole, part = Tiny("qwen3_moe").path, tmp_path / "whole", tmp_path / "part"
    cli.output("pack", model, "-o", whole, "--bits", 4)
    cli.output("pack", model, "-o", part, "--bits", 4, "--layers", "1-2")
    assert Ranks(cli.home, 2).hashes([whole, part], IDS) == cli.hashes(whole, IDS)
