"""A prompt of many chunks reads each weight once, and gives the bits of a single step."""

import pytest
import wide_model
from program import not_sanitized
from serving import CHAT, COMPLETIONS, serving, user
from tiny_models import HEADS, Tiny, each

IDS = wide_model.ids(384)
TILED = ("--chunk", 32, "--threads", 1)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A model of 8 layers of 16 experts, and its size."""
    folder = tmp_path_factory.mktemp("layer-major") / "model"
    size = wide_model.write(folder, layers=8, intermediate=128)
    (folder / "tokenizer.json").symlink_to(Tiny("qwen3").path / "tokenizer.json")
    return folder, size


@pytest.mark.parametrize(
    "options",
    [("--expert-cache", 20), ("--expert-cache", 40), ("--expert-cache", 20, "--stream-layers", 8)],
)
def test_run_and_score_read_the_model_once(cli, wide, options):
    model, size = wide
    score = cli.json("score", model, "--ids", ",".join(map(str, IDS)), *TILED, *options)
    assert size * 0.8 < score["stats"]["bytes_read"] < size * 1.2
    assert (score["logits_sha256"], score["state_sha256"]) == cli.hashes(model, IDS)
    reply = cli.generate(model, IDS, 1, *TILED, *options)
    assert reply["stats"]["bytes_read"] < size * 1.2
    assert reply["ids"] == cli.generate(model, IDS, 1)["ids"]


@not_sanitized
def test_a_cache_smaller_than_a_layer_still_spares_what_it_holds(cli, wide):
    model, size = wide
    stats = cli.generate(model, IDS, 1, *TILED, "--expert-cache", 12)["stats"]
    # Ordinary steps would read nearly all of it for each of the 12 chunks.
    assert stats["bytes_read"] < size * 5


@not_sanitized
def test_the_cache_is_left_with_the_experts_of_the_prompts_end(cli, wide):
    """Tokens that go on as the prompt ended select 16 experts of 128, and the cache has 56."""

    def misses(prompt):
        before = server.metrics()["expert_misses_total"]
        server.json(COMPLETIONS, {"prompt": prompt, "max_tokens": 1})
        return server.metrics()["expert_misses_total"] - before

    with serving(cli, wide[0], *TILED, "--expert-cache", 56, "--prompt-cache", "ram") as server:
        prompt = IDS[:64] + [7] * 192
        assert misses(prompt) > 100
        assert misses([*prompt, 7]) <= 2


def test_a_server_that_streams_takes_tiles_as_long_as_runs(cli, wide):
    def chunk(*options):
        return cli.json(
            "plan", wide[0], "--memory", "1G", "--device", "cpu", "--no-forecast", *options
        )["chunk"]

    assert chunk("--serve", "--expert-cache", 20) == chunk("--expert-cache", 20) > chunk("--serve")


def test_a_server_reads_the_model_once(cli, wide):
    model, size = wide
    with serving(cli, model, "--chunk", 32, "--expert-cache", 20) as server:
        before = server.metrics()["bytes_read_total"]
        server.json(COMPLETIONS, {"prompt": IDS, "max_tokens": 1})
        assert size * 0.7 < server.metrics()["bytes_read_total"] - before < size * 1.2


@pytest.mark.parametrize("name", HEADS)
def test_a_draft_head_learns_the_same(cli, tmp_path, name):
    tiny = Tiny(name)
    model = tiny.with_head(tmp_path)
    run = (model, tiny.ids, 12, "--draft", "mtp", "--draft-tokens", 2, "--temperature", 0)
    whole = cli.generate(*run)
    tiled = cli.generate(*run, "--chunk", 5, "--expert-cache", tiny.picks + 1, "--stream-layers", 1)
    assert tiled["ids"] == whole["ids"]
    for count in ("drafted", "accepted"):
        assert tiled["stats"][count] == whole["stats"][count]


@each("qwen3_5_moe")
@pytest.mark.parametrize("streams", [False, True])
def test_every_message_ends_in_a_checkpoint(cli, tiny, streams):
    def ask(server, messages):
        body = {"messages": messages, "max_tokens": 6, "temperature": 0, "logprobs": True}
        reply = server.json(CHAT, body)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]

    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": f"message {i}"} for i in range(45)]
    edits = [[*messages[:count], user("something else")] for count in (2, 4, 6, 30)]
    with serving(cli, tiny.path, "--prompt-cache", "off") as server:
        expected = [ask(server, edited)[1] for edited in edits]
    options = ("--expert-cache", tiny.picks) if streams else ()
    with serving(cli, tiny.path, "--prompt-cache", "ram", *options) as server:
        ask(server, messages)
        found = [ask(server, edited) for edited in reversed(edits)][::-1]
    assert [choices for _, choices in found] == expected
    assert 0 < found[0][0] < found[1][0] < found[2][0] < found[3][0]
