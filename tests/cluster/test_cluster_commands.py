"""The commands with --cluster: drafts, the prompt cache, serving, pulling and refusals."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import wide_model
from mock_hub import MockHub
from packing import contents
from program import PROGRAM, SANITIZED, TIMEOUT_S
from ranks import Ranks, layer_count, needs_mpi, own_lines, rank_pid
from serving import COMPLETIONS, VAST, Server, serving, simple
from tiny_models import Tiny

pytestmark = needs_mpi

MODEL = Tiny("qwen3_moe")
GREEDY = ("--temperature", 0, "--ignore-eos")
BY_LAYER = ("--chunk", 8, "--stream-layers", 1)


@pytest.mark.parametrize(
    ("name", "draft", "prefill"),
    [
        ("qwen3_5_moe", "mtp", BY_LAYER),
        ("mlx_deepseek_v41", "mtp", ()),
        ("deepseek_v4+dspark", "mtp", BY_LAYER),
        ("qwen4_exp", "lookup", BY_LAYER),
    ],
)
def test_drafts_change_no_token(cli, tmp_path, name, draft, prefill):
    model, ids = Tiny(name).with_head(tmp_path), Tiny(name).ids[:9] * 3
    plain = cli.generate(model, ids, 40, *GREEDY, "--draft", "off")
    # The last rank has a single layer, so what the head taps crosses a cut.
    last, parts = layer_count(model) - 1, [tmp_path / f"part{rank}" for rank in range(3)]
    for part, layers in zip(parts, ("0", f"1-{last - 1}", last), strict=True):
        cli.output("pack", model, "-o", part, "--layers", layers)
    options = (*GREEDY, "--draft", draft, "--draft-tokens", 3)
    drafted = Ranks(cli.home, 3).generate(parts, ids, 40, *options, *prefill)
    assert drafted["ids"] == plain["ids"]
    alone = cli.generate(model, ids, 40, *options)["stats"]
    assert drafted["stats"]["drafted"] == alone["drafted"] > 0
    assert drafted["stats"]["accepted"] == alone["accepted"]


def test_a_long_prompt_reads_the_model_once(cli, tmp_path):
    size = wide_model.write(tmp_path / "model", layers=9, intermediate=128)
    run = (tmp_path / "model", wide_model.ids(256), 1, *GREEDY, "--threads", 1)
    tiled = ("--chunk", 32, "--expert-cache", 20, "--split", "0-2,3-5,6-8")
    reply = Ranks(cli.home, 3).generate(*run, *tiled)
    assert size * 0.7 < reply["stats"]["bytes_read"] < size * 1.2
    assert reply["ids"] == cli.generate(*run)["ids"]


def test_the_prompt_cache_resumes_after_a_restart(cli, tmp_path):
    model, ids = Tiny("fp8_deepseek_v41").path, [n * 7 % 200 + 3 for n in range(300)]
    ranks, options = Ranks(cli.home, 2), (*GREEDY, "--cache-dir", tmp_path, "--split", "0-3,4-5")
    assert ranks.generate(model, ids, 1, *options, *BY_LAYER)["stats"]["cached_tokens"] == 0
    resumed = ranks.generate(model, [*ids, 5, 6], 8, *options)
    assert resumed["stats"]["cached_tokens"] >= 256
    assert resumed["ids"] == cli.generate(model, [*ids, 5, 6], 8, *GREEDY)["ids"]


def test_cached_scores_follow_a_change_on_any_rank(cli, tmp_path):
    def turn(tensors):  # past the bytes that ranks compare
        name = f"model.layers.{layer_count(MODEL.folder) - 1}.self_attn.o_proj.weight"
        data = tensors[name].data
        return tensors | {
            name: tensors[name]._replace(data=data[:256] + data[260:] + data[256:260])
        }

    ranks, options = Ranks(cli.home, 2), ("--cache-dir", tmp_path / "cache")
    first = MODEL.copy(tmp_path / "first")
    before = ranks.hashes(first, MODEL.ids, *options)
    changed = MODEL.rewrite(tmp_path, turn)
    after = [ranks.hashes([first, changed], MODEL.ids, *options) for _ in range(2)]
    assert after[0] == after[1] == cli.hashes(changed, MODEL.ids) != before


@pytest.mark.parametrize("streaming", [(), ("--stream-layers", 1)])
def test_a_long_prompt_holds_up_no_short_one(cli, streaming):
    options = ("--port", 0, "--json", "--chunk", 16, "--prompt-cache", "off", *VAST)
    with Ranks(cli.home, 2).start("serve", MODEL.path, *options, *streaming) as job:
        server = Server(job)
        with server.sent(COMPLETIONS, {"prompt": [7] * 100_000, "max_tokens": 1}):
            server.wait_for(requests_running=1)
            beside = server.text(COMPLETIONS, simple(COMPLETIONS))
            server.wait_for(requests_running=1)
        server.wait_for(requests_running=0)
        assert server.text(COMPLETIONS, simple(COMPLETIONS)) == beside


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_serving_concurrent_requests_then_resting(cli):
    bodies = [
        simple(COMPLETIONS, "so it goes " * n, 24, temperature=1, seed=n) for n in range(1, 7)
    ]
    with serving(cli, MODEL.path) as server:
        expected = [server.text(COMPLETIONS, body) for body in bodies]
    with Ranks(cli.home, 3).start("serve", MODEL.path, "--port", 0, "--json") as job:
        server = Server(job)
        with ThreadPoolExecutor(len(bodies)) as pool:
            assert list(pool.map(lambda body: server.text(COMPLETIONS, body), bodies)) == expected
        waiting = rank_pid(job, 1)
        before = cpu_seconds(waiting)
        time.sleep(1)
        assert cpu_seconds(waiting) - before < 0.25  # a spinning rank would take it all
        os.kill(rank_pid(job, 0), signal.SIGTERM)
        assert job.wait(TIMEOUT_S) == 0


@pytest.mark.parametrize("rank", [0, 1])
def test_a_stopped_rank_ends_the_job(cli, rank):
    options = ("--port", 0, "--json", "--cluster-timeout", 2)
    with Ranks(cli.home, 2).start("serve", MODEL.path, *options) as job:
        Server(job)
        os.kill(rank_pid(job, rank), signal.SIGSTOP)
        stderr = job.communicate(timeout=TIMEOUT_S)[1]
    assert job.returncode != 0
    assert own_lines(stderr)[-1].startswith(f"rank {rank} (")
    assert "silent for 2 seconds" in own_lines(stderr)[-1]


def test_a_rank_is_not_confined_to_one_core(cli):
    wrapped = ("-n", 1, "sh", "-c", '"$@"; exit', "-", PROGRAM, "plan", MODEL.path)
    with Ranks(cli.home, 1).launch(*wrapped, "--cluster", "--json") as job:
        plan = json.loads(job.communicate(timeout=TIMEOUT_S)[0])
    assert plan["threads"] >= cli.json("plan", MODEL.path)["threads"]


def test_plan_shows_ranges_that_follow_memory(cli):
    plan = Ranks(cli.home, 2).json("plan", Tiny("fp8_deepseek_v41").path, "--memory", ["1G", "2G"])
    first, second = plan["ranks"]
    assert (first["first_layer"], second["first_layer"]) == (0, first["layers"])
    assert first["layers"] + second["layers"] == plan["layers"]
    assert [rank["ram"]["budget_bytes"] for rank in plan["ranks"]] == [1 << 30, 2 << 30]


def test_ranks_that_disagree_are_refused(cli, tmp_path):
    def retrained(tensors):
        norm = tensors["model.norm.weight"]
        return tensors | {"model.norm.weight": norm._replace(data=norm.data[::-1])}

    ranks, part = Ranks(cli.home, 2), tmp_path / "part"
    cli.output("pack", MODEL.path, "-o", part, "--layers", "0-1")
    for models, options, expected in [
        ([MODEL.path, MODEL.rewrite(tmp_path, retrained)], (), "rank 1 .* has another model"),
        (MODEL.path, ("--precision", ["fast", "f32"]), "rank 1 .* has another precision"),
        (MODEL.path, ("--kv-bits", [16, 8]), "rank 1 .* the same --kv-bits"),
        (MODEL.path, ("--yarn", [50, 60]), "rank 1 .* has another YaRN factor"),
        (part, (), "rank 0 has layers 0-1, and rank 1 has 0-1"),
        ([MODEL.path, tmp_path / "absent"], (), "rank 1 .*absent does not exist"),
        (MODEL.path, ("--memory", ["1G", "1M"]), "rank 1 .*the least that works"),
    ]:
        assert re.search(expected, ranks.failure("score", models, "--ids", "1,2", *options))


def test_the_least_budget_is_that_of_the_rank_that_needs_most(cli):
    def least(line):
        return re.search(r"the least that works is --memory (\S+)", line)[1]

    # The state of this context is most of the need, and rank 0 has two layers of three.
    call = (MODEL.path, "--ctx", 200_000, "--split", "0-1,2", "--memory")
    # A sanitizer keeps what one rank's forecast has freed, which would count against the next.
    untimed = ["--no-forecast"] if SANITIZED else []
    cli.output("plan", *call, least(cli.failure("plan", *call, "1M")), *untimed)
    ranks = Ranks(cli.home, 2)
    refusal = ranks.failure("score", *call, "1M", "--ids", "1,2")
    ranks.output("score", *call, least(refusal), "--ids", "1,2")


def test_another_build_is_refused(cli, tmp_path):
    header = next(PROGRAM.parent.glob("generated/**/numerics_version.h"), None)
    if not header:
        pytest.skip("needs the build folder")
    # One word of it, since a compiler may write the text into the code a word at a time.
    ours, other = header.read_bytes().split(b'"')[1][:8], tmp_path / "moestream"
    other.write_bytes(PROGRAM.read_bytes().replace(ours, b"x" * len(ours)))
    other.chmod(0o700)
    (tmp_path / "libmoestream-mpi.so").symlink_to(PROGRAM.with_name("libmoestream-mpi.so"))
    call = ("score", MODEL.path, "--ids", "1,2", "--cluster")
    with Ranks(cli.home, 2).launch("-n", 1, PROGRAM, *call, ":", "-n", 1, other, *call) as job:
        stdout, stderr = job.communicate(timeout=TIMEOUT_S)
    (line,) = own_lines(stderr)
    assert (job.returncode, stdout) == (1, b"")
    assert re.match(r"rank 1 .* numerics xxxxxxxx, .* install the same moestream", line)


@pytest.mark.parametrize(
    "call", [("run", "--ctx", "x"), ("run", "--ctx", [8, "x", 8]), ("run", "--ids", "x"), ("pack",)]
)
def test_a_wrong_call_is_told_once(cli, call):
    result = Ranks(cli.home, 3).call(call[0], MODEL.path, *call[1:])
    assert (result.returncode, len(own_lines(result.stderr))) == (2, 1), result.stderr


def test_a_cluster_pulls_the_model_once_in_all(cli, tmp_path):
    ranks = Ranks(cli.home, 3)
    with MockHub() as hub:
        hub.add("org/model", MODEL.folder)
        ranks.env["HF_ENDPOINT"] = hub.environment(tmp_path)["HF_ENDPOINT"]
        del ranks.env["HF_HUB_OFFLINE"]
        folder = Path(ranks.output("pull", "org/model").decode().strip())
        first = contents(folder)
        ranks.output("pull", "org/model")
        assert contents(folder) == first
    pulled = json.loads(cli.output("list", "--json"))["models"]
    assert [(model["first_layer"], model["layers"]) for model in pulled] == [(0, 1), (1, 1), (2, 1)]
    assert ranks.hashes("org/model", MODEL.ids) == cli.hashes(MODEL.path, MODEL.ids)
