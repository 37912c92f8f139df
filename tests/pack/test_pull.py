"""`pull`, `list` and `rm` against a mock of the hub."""

import json
import random
import resource
import shutil
import subprocess
import time

import pytest
from mock_hub import MockHub
from packing import FIXTURES, JOURNAL, MANIFEST, PROGRAM, call, contents, refusal, rewritten
from program import not_sanitized

ID = "org/model"
SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]


class Scene:
    def __init__(self, hub, folder):
        self.hub, self.folder, self.output = hub, folder, folder / "out"
        self.env = hub.environment(folder / "hf", XDG_CACHE_HOME=str(folder / "cache"))
        self.pull = ["pull", ID, "-o", str(self.output)]

    def publish(self, change=dict, name="source"):
        def padded(tensors):  # so that a shard is more than the read that fetches its header
            extra = tensors["model.norm.weight"]._replace(dtype="U8", shape=(300000,))
            items = list(change(tensors).items())
            for i in range(3):
                data = random.Random(i).randbytes(300000)
                items.insert((i + 1) * len(items) // 3, (f"mtp.{i}", extra._replace(data=data)))
            return dict(items)

        self.source = rewritten("qwen3_moe", self.folder / name, padded)
        return self.hub.add(ID, self.source)

    def start(self):
        return subprocess.Popen([PROGRAM, *self.pull], env=self.env, stderr=subprocess.DEVNULL)

    def whole_downloads(self):
        sizes = {name: (self.source / name).stat().st_size for name in SHARDS}
        return [r.file for r in self.hub.downloads() if r.sent == sizes.get(r.file)]

    def fail_in_the_last_shard(self):
        self.hub.corrupt = {SHARDS[2]}
        line = refusal(*self.pull, env=self.env)
        self.hub.corrupt = set()
        self.hub.requests.clear()
        return line

    def assert_pulls(self, *options):
        call(*self.pull, *options, env=self.env)
        call("pack", self.source, "-o", self.folder / "packed", *options)
        pulled, packed = contents(self.output), contents(self.folder / "packed")
        manifest = json.loads(pulled.pop(MANIFEST))
        source = manifest.pop("source")
        assert (manifest, pulled) == (json.loads(packed.pop(MANIFEST)), packed)
        return source


@pytest.fixture
def scene(tmp_path):
    with MockHub() as hub:
        scene = Scene(hub, tmp_path)
        scene.commit = scene.publish().commit
        yield scene


def test_each_shard_is_read_once_and_never_stored(scene):
    assert scene.assert_pulls() == f"{ID}@{scene.commit}"
    assert scene.whole_downloads() == SHARDS
    assert all(len(scene.hub.downloads(name)) == 2 for name in SHARDS)  # and its header
    assert not (scene.folder / "hf").exists()
    scene.hub.requests.clear()
    call(*scene.pull, env=scene.env)
    assert not scene.whole_downloads()


@pytest.mark.parametrize(
    "setting, value",
    [("ranges", "honour"), ("ranges", "ignore"), ("ranges", "200"), ("redirect", True)],
)
def test_a_dropped_connection(scene, setting, value):
    setattr(scene.hub, setting, value)
    scene.hub.drops = [10**9] * 3 + [100001]
    scene.assert_pulls()
    assert not scene.hub.drops


def test_a_rate_limit_and_a_paged_listing(scene):
    scene.hub.page_size = 2
    scene.hub.file_refusals = [(429, {"Retry-After": "1"})]
    start = time.monotonic()
    scene.assert_pulls()
    assert time.monotonic() - start >= 1


def test_a_gated_repository_needs_the_token(scene):
    scene.hub.access, scene.hub.redirect = "gated", True
    assert "HF_TOKEN" in refusal(*scene.pull, env=scene.env)
    assert not scene.output.exists()
    scene.env["HF_TOKEN"] = scene.hub.token
    scene.assert_pulls()
    assert {"authorization" in r.headers for r in scene.hub.requests if r.origin == "cdn"} == {
        False
    }


def test_a_wrong_hash_costs_one_shard(scene):
    assert SHARDS[2] in scene.fail_in_the_last_shard()
    assert refusal("run", scene.output, "--ids", "1").endswith(" ".join(["moestream", *scene.pull]))
    scene.assert_pulls()
    assert scene.whole_downloads() == SHARDS[2:]


def test_a_full_disk_keeps_the_progress(scene):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

    scene.fail_in_the_last_shard()
    assert "cannot write" in refusal(*scene.pull, env=scene.env, preexec_fn=limit)
    scene.hub.requests.clear()
    scene.assert_pulls()
    assert scene.whole_downloads() == SHARDS[2:]


def test_a_lost_file_is_written_again(scene):
    scene.fail_in_the_last_shard()
    (scene.output / "layer-000.experts").unlink(missing_ok=True)
    (scene.output / "resident.safetensors").unlink()
    scene.assert_pulls()


def test_a_pull_stays_on_its_commit(scene):
    scene.fail_in_the_last_shard()
    scene.hub.add(ID, FIXTURES / "olmoe")
    assert scene.assert_pulls() == f"{ID}@{scene.commit}"
    assert "another packed model or revision" in refusal(*scene.pull, env=scene.env)


def test_a_pull_starts_over_when_its_commit_is_gone(scene):
    scene.fail_in_the_last_shard()
    scene.source = FIXTURES / "olmoe"
    commit = scene.hub.add(ID, scene.source).commit
    scene.hub.refusals = [(400, {})]  # any other failure is no reason to
    assert "HTTP 400" in refusal(*scene.pull, env=scene.env)
    del scene.hub.repositories[ID][scene.commit]
    assert scene.assert_pulls() == f"{ID}@{commit}"


def test_every_file_of_the_tokenizer_and_templates_comes_along(scene):
    tokenizer = json.loads((scene.source / "tokenizer.json").read_text())
    (scene.source / "tokenizer.json").unlink()
    merges = (m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"])
    added = {token["id"]: token for token in tokenizer["added_tokens"]}
    files = {
        "vocab.json": json.dumps(tokenizer["model"]["vocab"]),
        "merges.txt": "\n".join(merges),
        "tokenizer_config.json": json.dumps(
            {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
        ),
        "chat_template.jinja": "plain",
        "additional_chat_templates/tool_use.jinja": "with tools",
    }
    (scene.source / "additional_chat_templates").mkdir()
    for name, text in files.items():
        (scene.source / name).write_text(text)
    scene.hub.add(ID, scene.source)
    request, tool = scene.folder / "request.json", {"type": "function", "function": {"name": "f"}}
    request.write_text(
        json.dumps({"messages": [{"role": "user", "content": "a"}], "tools": [tool]})
    )
    ids = call("tokenize", scene.source, "-p", "the rain").stdout

    def assert_whole(model):
        assert call("tokenize", model, "-p", "the rain", env=scene.env).stdout == ids
        assert call("template", model, "--request", request, env=scene.env).stdout == "with tools"

    assert_whole(ID)  # from the hub's cache
    call("pack", scene.source, "-o", scene.output)
    call("verify", scene.output)
    assert_whole(scene.output)
    call("pull", ID, env=scene.env)
    assert_whole(ID)
    call("rm", ID, env=scene.env)
    assert not list((scene.folder / "cache/moestream/models").iterdir())
    assert not list((scene.folder / "hf/hub").glob("models--*"))


def test_a_missing_layer_publishes_nothing(scene):
    scene.publish(lambda t: {n: t[n] for n in t if ".layers.1." not in n}, "short")
    assert "model.layers.1." in refusal(*scene.pull, env=scene.env)
    assert not scene.output.exists() and not scene.whole_downloads()


@pytest.mark.parametrize(
    "name, options", [("gguf_qwen3_moe_split", []), ("fp8_qwen3_moe", ["--bits", 4])]
)
def test_other_sources(scene, name, options):
    scene.source = FIXTURES / name
    scene.hub.add(ID, scene.source)
    scene.assert_pulls(*options)


@not_sanitized
def test_fifty_kills_end_in_the_same_bytes(scene):
    scene.hub.bytes_per_second = 30_000_000
    start = time.monotonic()
    call(*scene.pull, env=scene.env)
    duration, expected = time.monotonic() - start, contents(scene.output)
    shutil.rmtree(scene.output)
    chance, kills = random.Random(0), 0
    while kills < 50:
        process = scene.start()
        try:
            assert process.wait(chance.uniform(0.1, 1) * duration) == 0
            duration *= 0.9
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            kills += 1
        if (scene.output / MANIFEST).exists() and not (scene.output / JOURNAL).exists():
            assert contents(scene.output) == expected
            shutil.rmtree(scene.output)
        elif scene.output.exists():
            assert "moestream pull" in refusal("verify", scene.output)
    call(*scene.pull, env=scene.env)
    assert contents(scene.output) == expected


def test_pulled_models_are_listed_run_and_removed(scene):
    env = scene.env
    scene.pull = ["pull", ID]
    assert ID not in call("list", env=env).stdout
    scene.fail_in_the_last_shard()
    assert "unfinished" in call("list", env=env).stdout
    assert refusal("run", ID, "--ids", "1", env=env).endswith(f"moestream pull {ID}")
    call("pull", ID, env=env)
    listing = call("list", env=env).stdout
    assert ID in listing and "unfinished" not in listing
    scene.hub.requests.clear()
    call("run", ID, "--ids", "1", "--max-tokens", 1, env=env)
    call("verify", ID, env=env)
    assert not scene.hub.requests
    call("rm", ID, env=env)
    assert not list((scene.folder / "cache/moestream/models").iterdir())
    assert "not a model that moestream downloaded" in refusal("rm", ID, env=env)
    assert "not a model that" in refusal("rm", "../..", env=env)
