"""However the work is arranged, logits and state are the same bits."""

import pytest
from program import DEVICE, SANITIZED, error_line, id_list, not_sanitized
from tiny_models import ALL, Tiny, covering, each

on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="needs MOESTREAM_DEVICE=cpu")
on_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs MOESTREAM_DEVICE=cuda")
# The precisions differ only inside the ops, which meet the sanitizers in tests/ops.
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs MOESTREAM_DEVICE=cuda or vulkan")
both_precisions = pytest.mark.parametrize("precision", ["fast"] if SANITIZED else ["fast", "f32"])
# One for each kind of attention, and for each way of storing experts.
each_kind = each(
    "mlx_deepseek_v3_5bit", "qwen3_moe", "gguf_qwen3_5_moe_q4_0", "mxfp4_gpt_oss", "nemotron_h"
)


def assert_same_bits(cli, tiny, common, *arrangements):
    expected = cli.hashes(tiny.path, tiny.ids, *common)
    for options in arrangements:
        assert cli.hashes(tiny.path, tiny.ids, *common, *options) == expected, options


def smallest_cache(tiny):
    return ["--expert-cache", tiny.picks] if tiny.picks else []


@both_precisions
@each(*ALL)
def test_decode_and_layer_major_prefill_equal_one_step(cli, tiny, precision):
    tight = ["--threads", 1, *smallest_cache(tiny)]
    layer_major = [["--chunk", 7, "--stream-layers", 1, *tight]] if precision == "fast" else []
    assert_same_bits(cli, tiny, ["--precision", precision], ["--chunk", 1, *tight], *layer_major)


@both_precisions
@each_kind
def test_each_option(cli, tiny, precision):
    tight = smallest_cache(tiny)
    assert_same_bits(
        cli,
        tiny,
        ["--precision", precision],
        *(["--expert-cache", count] for count in (tiny.picks, tiny.picks + 1, 7, 10000)),
        *(["--threads", count] for count in (1, 3, 8)),
        *(["--chunk", size] for size in (2, 7, 63, 64, 65)),
        *(["--look-ahead", choice, "--chunk", 1, "--expert-cache", 5] for choice in ("on", "off")),
        *(["--io", method, *tight] for method in ("pread", "buffered")),
        ["--memory", "1G"],
        ["--ctx", len(tiny.ids)],
        ["--preload"],
    )


def skip_unless_offered(cli, *option):
    result = cli.call("score", Tiny("olmoe").path, "--ids", "5,6", *option)
    if result.returncode == 1:
        line = error_line(result.stderr)
        assert option[-1] in line.lower().replace("-", "")
        pytest.skip(line)


@each_kind
def test_io_uring(cli, tiny):
    skip_unless_offered(cli, "--io", "uring")
    assert_same_bits(cli, tiny, smallest_cache(tiny), ["--io", "uring"], ["--io", "pread"])


@pytest.fixture(scope="module")
def scalar_hashes():
    """The slowest runs are made once, for all the instruction sets."""
    return {}


@not_sanitized
@on_cpu
@pytest.mark.parametrize("isa", ["avx2", "avxvnni", "avx512", "amx", "neon"])
def test_instruction_set_equals_scalar(cli, scalar_hashes, isa):
    skip_unless_offered(cli, "--isa", isa)
    for tiny in map(Tiny, covering()):
        for precision in ("fast", "f32"):
            score = (tiny.path, tiny.ids, "--threads", 1, "--precision", precision, "--isa")
            if (key := (tiny.name, precision)) not in scalar_hashes:
                scalar_hashes[key] = cli.hashes(*score, "scalar")
            assert cli.hashes(*score, isa) == scalar_hashes[key], key


@not_sanitized
@each_kind
def test_generation_follows_the_scored_logits(cli, tiny):
    prompt, count = tiny.ids[:50], 30
    reply = cli.generate(tiny.path, prompt, count, "--temperature", 0, "--ignore-eos")["ids"]
    logits = cli.logits(tiny.path, prompt + reply)
    assert logits[len(prompt) - 1 : -1].argmax(axis=1).tolist() == reply


@on_cpu
@each("qwen3_moe", "qwen4_exp", "mlx_deepseek_v41")
def test_prefill_skips_the_last_experts_of_unread_rows(cli, tiny):
    def picked(result):
        return result["stats"]["expert_hits"] + result["stats"]["expert_misses"]

    plain = ["--precision", "f32", "--draft", "off"]
    score = cli.json("score", tiny.path, "--ids", id_list(tiny.ids), *plain, "--chunk", 1)
    reply = cli.generate(tiny.path, tiny.ids, 1, *plain, "--chunk", 1)
    assert picked(score) - picked(reply) == tiny.picks * (len(tiny.ids) - 1)
    reply = cli.generate(
        tiny.path, tiny.ids, len(tiny.greedy), *plain, "--temperature", 0, "--chunk", 32
    )
    assert reply["ids"] == tiny.greedy


@not_sanitized
@each_kind
def test_hashes_depend_on_the_tokens(cli, tiny):
    other = cli.hashes(tiny.path, [tiny.ids[0] ^ 1, *tiny.ids[1:]])
    assert not set(other) & set(cli.hashes(tiny.path, tiny.ids))


@not_sanitized
@each_kind
def test_small_cache_really_streams(cli, tiny):
    def misses(*options):
        score = ("score", tiny.path, "--ids", id_list(tiny.ids), "--chunk", 1)
        return cli.json(*score, *options)["stats"]["expert_misses"]

    roomy = misses()
    assert len(tiny.ids) > roomy
    if DEVICE != "cpu":  # two tiers hold up to twice a token's picks, of as few as 8 experts
        tight = misses(*smallest_cache(tiny), "--vram-experts", tiny.picks)
        assert tight > min(len(tiny.ids), 2 * roomy)
    else:
        assert misses(*smallest_cache(tiny)) > len(tiny.ids)


@on_gpu
@both_precisions
@each_kind
def test_gpu_memory(cli, tiny, precision):
    fewest = ["--vram-experts", tiny.picks]
    assert_same_bits(
        cli,
        tiny,
        ["--precision", precision],
        ["--vram-experts", tiny.picks + 2, "--chunk", 7],
        fewest,
        [*fewest, *smallest_cache(tiny)],
        [*fewest, *smallest_cache(tiny), "--chunk", 1],
    )


@on_gpu
@each_kind
def test_vram_budget(cli, tiny):
    assert_same_bits(cli, tiny, [], ["--vram", "2G"])


@on_gpu
@each(*ALL)
def test_experts_that_the_gpu_finds_itself(cli, tiny):
    """Short steps with every expert on the GPU never wait for the host, and are replayed."""
    assert_same_bits(cli, tiny, ["--preload"], ["--chunk", 1], ["--chunk", 3])


@on_cuda
@each(*(name for name in ALL if Tiny(name).picks))
def test_experts_that_the_cpu_takes_from_the_gpu(cli, tiny):
    scarce = ["--vram-experts", tiny.picks, "--cpu-experts"]
    assert_same_bits(
        cli,
        tiny,
        [],
        [*scarce, "all", "--chunk", 1],
        [*scarce, "all", "--chunk", 20, *smallest_cache(tiny)],
        [*scarce, "auto", "--chunk", 3],
    )


@on_cuda
@each("mlx_deepseek_v3_5bit", "gguf_qwen3_5_moe_q4_0")
def test_the_cpu_takes_experts_only_where_it_has_the_same_bits(cli, tiny):
    def taken(*options):
        score = ("score", tiny.path, "--ids", id_list(tiny.ids), "--chunk", 1)
        return cli.json(*score, "--vram-experts", tiny.picks, *options)["stats"]["cpu_experts"]

    assert taken("--cpu-experts", "all") > len(tiny.ids)
    assert taken("--cpu-experts", "off") == 0
    assert taken("--cpu-experts", "all", "--precision", "f32") == 0


@on_gpu
@each_kind
def test_layers_shared_between_cpu_and_gpu(cli, tiny):
    mixed = ["--gpu-layers", 1]
    logits = cli.logits(tiny.path, tiny.ids, *mixed, "--precision", "f32")
    assert abs(logits - tiny.logits).max() < 1e-3
    tight = ["--vram-experts", tiny.picks, *smallest_cache(tiny)]
    assert_same_bits(cli, tiny, mixed, tight, ["--chunk", 1], ["--threads", 3])
