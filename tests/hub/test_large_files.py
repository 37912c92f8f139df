"""Files that take many ranges: fetched several at once, resumed inside, and screened first."""

import json
import random
import shutil

import pytest
from mock_hub import MockHub
from packing import JOURNAL, call, contents, refusal, rewritten
from program import FIXTURES
from serving import until
from tensor_files import Tensor

ID, WEIGHTS, MIB = "org/large", "model.safetensors", 1 << 20
RUN = ("run", ID, "--ids", 5, "--max-tokens", 1, "--device", "cpu")


def enlarged(tensors):
    """With an embedding of 12 MiB, which is most of the file."""
    name = "model.embed_tokens.weight"
    width = tensors[name].shape[1]
    # Random bytes below 64 make finite BF16 values.
    data = random.Random(0).randbytes(12 * MIB).translate(bytes(range(64)) * 4)
    rows = len(data) // 2 // width
    kept = {key: tensor for key, tensor in tensors.items() if key != "lm_head.weight"}
    return kept | {name: Tensor("BF16", (rows, width), data[: rows * width * 2])}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    width = json.loads((FIXTURES / "qwen3_moe/config.json").read_text())["hidden_size"]
    settings = {"vocab_size": 6 * MIB // width, "tie_word_embeddings": True}
    return rewritten("qwen3_moe", tmp_path_factory.mktemp("large") / "m", enlarged, 1, **settings)


@pytest.fixture
def hub(source, tmp_path):
    with MockHub() as hub:
        hub.add(ID, source)
        hub.redirect, hub.longest_range = True, 2 * MIB
        hub.env = hub.environment(tmp_path / "hf", XDG_CACHE_HOME=str(tmp_path / "cache"))
        yield hub


def sent(hub):
    return sum(request.sent for request in hub.downloads(WEIGHTS))


def resolves(hub):
    return sum(r.origin == "hub" and r.path.endswith(WEIGHTS) for r in hub.requests)


def fetched(source, tmp_path):
    (path,) = (tmp_path / "hf").glob(f"hub/*/snapshots/*/{WEIGHTS}")
    return path.read_bytes() == (source / WEIGHTS).read_bytes()


def test_bounded_ranges_come_eight_at_once_with_one_redirect(hub, source, tmp_path):
    hub.quorum, hub.bytes_per_second = 8, 20 * MIB
    call(*RUN, env=hub.env)
    assert fetched(source, tmp_path)
    assert hub.most_at_once >= 8
    assert resolves(hub) == 2  # for the header, and for the rest
    assert sent(hub) < (source / WEIGHTS).stat().st_size + MIB


@pytest.mark.parametrize(
    ("setting", "value"),
    [("signature_uses", 1), ("signature_uses", 5), ("ranges", "200"), ("drops", [70000] * 9)],
)
def test_the_parts_arrive_in_order_whatever_the_server_does(hub, source, tmp_path, setting, value):
    setattr(hub, setting, value)
    call(*RUN, env=hub.env)
    assert fetched(source, tmp_path)


def test_a_server_without_ranges_sends_the_file_once(hub, source, tmp_path):
    hub.ranges, hub.longest_range = "ignore", None
    call(*RUN, env=hub.env)
    assert fetched(source, tmp_path)
    assert len(hub.downloads(WEIGHTS)) == 2  # and its header


@pytest.mark.parametrize("options", [(), ("--bits", 4)])
def test_a_killed_pull_resumes_inside_a_tensor(cli, hub, source, tmp_path, options):
    pull, journal = ("pull", ID, "-o", tmp_path / "out", *options), tmp_path / "out" / JOURNAL
    cli.env, hub.pause_after = hub.env, 9 * MIB
    hub.bytes_per_second = 2 * MIB
    with cli.start(*pull):
        until(lambda: journal.exists() and json.loads(journal.read_text()).get("offset", 0) > MIB)
    offset = json.loads(journal.read_text())["offset"]
    hub.pause_after = hub.bytes_per_second = None
    until(lambda: not hub.sending)
    hub.requests.clear()
    call(*pull, env=hub.env)
    assert sent(hub) < (source / WEIGHTS).stat().st_size - offset + MIB // 2
    call("pack", source, "-o", tmp_path / "packed", *options)
    pulled, packed = contents(tmp_path / "out"), contents(tmp_path / "packed")
    manifests = [json.loads(files.pop("moestream.json"))["files"] for files in (pulled, packed)]
    assert (pulled, manifests[0]) == (packed, manifests[1])


def test_the_hash_covers_what_came_before_a_resume(hub, source, tmp_path):
    pull, spoiled = ("pull", ID, "-o", tmp_path / "out"), tmp_path / "spoiled"
    content = bytearray((source / WEIGHTS).read_bytes())
    content[MIB // 2] ^= 1
    spoiled.write_bytes(content)
    paths = hub.repositories[ID]["main"].paths
    paths[WEIGHTS], hub.give_out_after = spoiled, 11 * MIB
    assert "limit on downloaded bytes" in refusal(*pull, env=hub.env)
    paths[WEIGHTS], hub.give_out_after = source / WEIGHTS, None
    assert "the download is damaged" in refusal(*pull, env=hub.env)
    call(*pull, env=hub.env)
    call("verify", tmp_path / "out")


@pytest.mark.parametrize("fault", ["a missing layer", "an unknown tokenizer"])
def test_a_model_that_cannot_run_is_refused_from_its_headers(hub, source, tmp_path, fault):
    model = shutil.copytree(source, tmp_path / "model")
    path = model / ("config.json" if fault == "a missing layer" else "tokenizer.json")
    settings = json.loads(path.read_text())
    if fault == "a missing layer":
        settings["num_hidden_layers"] += 1
    else:
        settings["model"]["type"] = "WordPiece"
    path.write_text(json.dumps(settings))
    hub.add(ID, model)
    for command in RUN, ("chat", ID), ("serve", ID, "--port", 0):
        assert "download" not in refusal(*command, env=hub.env, input="")
    assert sent(hub) < MIB
