"""Hub ids on the command line, against a mock of the hub."""

import fcntl
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
from mock_hub import MockHub

ROOT = Path(__file__).parents[2]
PROGRAM = os.environ.get("MOESTREAM", ROOT / "build/moestream")
FIXTURES = ROOT / "tests/fixtures"
ID = "org/tiny"
WEIGHTS = "model.safetensors"
TEXT = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"}
ARGUMENTS = {
    "run": ["--ids", "1,2,3", "--max-tokens", "2", "--temperature", "0", "--json"],
    "tokenize": ["-p", "hello"],
    "plan": [],
}


class World:
    """A hub with one tiny model, and a user with an empty cache."""

    def __init__(self, hub, folder):
        self.hub, self.folder = hub, folder
        self.model = shutil.copytree(FIXTURES / "llama", folder / "model")
        self.env = hub.environment(folder / "home")
        self.cache = folder / "home/hub/models--org--tiny"
        self.publish()

    def publish(self, revision="main"):
        self.published = self.hub.add(ID, self.model, revision)
        self.snapshot = self.cache / "snapshots" / self.published.commit

    def start(self, command="run", model=ID, **env):
        return subprocess.Popen(
            [PROGRAM, command, model, *ARGUMENTS[command]],
            env=self.env | env,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def succeeds(self, *arguments, **env):
        process = self.start(*arguments, **env)
        output, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
        return output

    def fails(self, *arguments, **env):
        process = self.start(*arguments, **env)
        output, errors = process.communicate(timeout=60)
        assert (process.returncode, output, errors.count("\n")) == (1, "", 1), errors
        return errors

    def python(self, code, **env):
        command = [sys.executable, "-c", f"from huggingface_hub import *; {code}"]
        subprocess.run(command, env=self.env | env, check=True, timeout=60)

    def blob(self, ending=""):
        (self.cache / "blobs").mkdir(parents=True, exist_ok=True)
        return self.cache / "blobs" / (self.published.entries[WEIGHTS]["lfs"]["oid"] + ending)

    def fetched(self):
        return {request.file for request in self.hub.downloads()}

    def ranges(self):
        asked = (request.headers.get("range") for request in self.hub.downloads(WEIGHTS))
        return [int(text.removeprefix("bytes=").split("-")[0]) for text in asked]

    def assert_whole(self):
        for name in [*TEXT, WEIGHTS]:
            assert (self.snapshot / name).read_bytes() == (self.model / name).read_bytes()
        assert not list(self.cache.rglob("*.incomplete"))


@pytest.fixture
def world(tmp_path):
    with MockHub() as hub:
        yield World(hub, tmp_path)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_only_the_model_is_fetched_and_only_once(world):
    for name in ["pytorch_model.bin", "consolidated.safetensors", "original/model.safetensors"]:
        (world.model / name).parent.mkdir(exist_ok=True)
        (world.model / name).write_text(name)
    world.publish()
    world.hub.page_size = 2

    assert world.succeeds("tokenize") == world.succeeds("tokenize", FIXTURES / "llama")
    assert world.fetched() == TEXT
    ids = json.loads(world.succeeds())["ids"]
    assert ids == json.loads(world.succeeds("run", FIXTURES / "llama"))["ids"]
    assert world.fetched() == {*TEXT, WEIGHTS}
    assert world.ranges() == [0, 0]  # its header, and the file
    assert all(world.published.commit in request.path for request in world.hub.downloads())
    world.assert_whole()

    world.hub.requests.clear()
    world.succeeds()
    assert not world.hub.requests


def test_a_missing_template_is_fetched(world):
    name = "additional_chat_templates/tool_use.jinja"
    (world.model / name).parent.mkdir()
    (world.model / name).write_text("with tools")
    world.publish()
    world.succeeds()
    (world.snapshot / name).resolve().unlink()
    world.succeeds()
    assert (world.snapshot / name).read_text() == "with tools"


def test_a_lying_index_is_no_obstacle(world):
    index = {"weight_map": {"lm_head.weight": "model-00001-of-00009.safetensors"}}
    (world.model / "model.safetensors.index.json").write_text(json.dumps(index))
    (world.model / "stray.safetensors").write_text("stray")
    world.publish()
    world.succeeds()
    assert "stray.safetensors" not in world.fetched()
    world.succeeds(HF_HUB_OFFLINE="1")


def test_a_tag_fetches_every_part_of_one_gguf_model(world):
    shutil.rmtree(world.model)
    (world.model / "Q8_0 é").mkdir(parents=True)
    parts = sorted((FIXTURES / "gguf_qwen3_moe_split").glob("*.gguf"))
    names = [f"Q8_0 é/m-Q8_0-{i + 1:05}-of-{len(parts):05}.gguf" for i in range(len(parts))]
    for part, name in zip(parts, names, strict=True):
        shutil.copy(part, world.model / name)
    (world.model / "m-Q4_K_M.gguf").write_text("another")
    world.publish()

    assert "Q8_0, Q4_K_M" in world.fails("run", f"{ID}:Q4_K")
    world.succeeds("plan", f"{ID}:q8_0")
    world.succeeds("run", f"{ID}:q8_0")
    assert world.fetched() == set(names)
    shutil.rmtree(world.cache / "trees")
    world.succeeds("run", f"{ID}:Q8_0", HF_HUB_OFFLINE="1")


def test_revisions_share_blobs(world):
    world.succeeds()
    (world.model / "generation_config.json").write_text("{}")
    world.publish("refs/pr/1")
    world.hub.requests.clear()
    world.succeeds("run", f"{ID}@refs/pr/1")
    assert world.ranges() == [0]  # only its header
    assert len(list((world.cache / "blobs").iterdir())) == len(TEXT) + 2
    assert (world.cache / "refs/refs/pr/1").read_text() == world.published.commit
    world.succeeds("run", f"{ID}@{world.published.commit}", HF_HUB_OFFLINE="1")
    assert "revision not found" in world.fails("run", f"{ID}@v9")


@pytest.mark.parametrize("ranges", ["honour", "ignore", "200"])
def test_plan_stores_nothing(world, ranges):
    # Padded, the header takes more than one request.
    weights, padding = (world.model / WEIGHTS).read_bytes(), b" " * (2 << 20)
    end = 8 + int.from_bytes(weights[:8], "little")
    header = weights[8:end] + padding
    (world.model / WEIGHTS).write_bytes(len(header).to_bytes(8, "little") + header + weights[end:])
    world.publish()
    world.hub.ranges = ranges
    world.succeeds("plan")
    first, second = world.ranges()
    assert first == 0 < second
    assert not list(world.cache.rglob(WEIGHTS))


@pytest.mark.parametrize("ranges", ["honour", "ignore", "200"])
def test_dropped_connections_resume(world, ranges):
    world.hub.ranges = ranges
    world.hub.drops = [1000 * n for n in range(1, 9)]  # more than the retries without progress
    world.succeeds()
    assert world.ranges()[:2] == [0, 1000]
    world.assert_whole()


def test_a_stalled_connection_times_out(world):
    world.hub.stalls = [1000]
    world.succeeds(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert 1000 in world.ranges()
    world.assert_whole()


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [(429, {"RateLimit": '"api";r=0;t=1'}, 2), (429, {"Retry-After": "2"}, 2), (503, {}, 1)],
)
def test_a_busy_hub_is_waited_for(world, status, headers, seconds):
    world.hub.refusals = [(status, headers)]
    start = time.monotonic()
    world.succeeds("tokenize")
    assert time.monotonic() - start >= seconds


def test_retries_end(world):
    world.hub.file_refusals = [(429, {"Retry-After": "1"})] * 7
    assert "rate limit" in world.fails()
    assert len(world.hub.file_refusals) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_download_resumes(world, stop):
    world.hub.stalls = [10**9, 5000]  # after the header
    process = world.start(HF_HUB_DOWNLOAD_TIMEOUT="600")
    partial = world.blob(".incomplete")
    wait_for(lambda: partial.exists() and partial.stat().st_size == 5000)
    process.send_signal(stop)
    process.communicate(timeout=30)
    assert process.returncode != 0
    assert "HF_HUB_OFFLINE" in world.fails(HF_HUB_OFFLINE="1")
    world.succeeds()
    assert world.ranges() == [0, 0, 0, 5000]
    world.assert_whole()


def test_a_wait_can_be_interrupted(world):
    world.hub.refusals = [(429, {"Retry-After": "300"})]
    process = world.start()
    wait_for(lambda: not world.hub.refusals)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert process.returncode != 0
    assert len(world.hub.requests) == 1


@pytest.mark.parametrize("size", [5000, 5_000_000])
def test_a_spoiled_partial_file_is_replaced(world, size):
    world.blob(".incomplete").write_bytes(bytes(size))
    world.succeeds()
    world.assert_whole()


def test_a_cut_blob_is_replaced(world):
    world.succeeds()
    os.truncate(world.blob(), 100)
    world.succeeds()
    world.assert_whole()


def test_another_download_is_waited_for(world):
    path = world.cache.parent / ".locks" / world.cache.name / world.blob(".lock").name
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = world.start()
        wait_for((world.snapshot / "generation_config.json").exists)
        time.sleep(0.2)
        shutil.copy(world.model / WEIGHTS, world.blob())
    process.communicate(timeout=60)
    assert process.returncode == 0
    assert world.ranges() == [0]  # only its header


@pytest.mark.parametrize(
    ("command", "name"), [("run", WEIGHTS), ("run", "config.json"), ("plan", "config.json")]
)
def test_a_wrong_hash_is_refused(world, command, name):
    world.hub.corrupt = {name}
    assert f"{name}: the download is damaged" in world.fails(command)
    assert not (world.snapshot / name).exists()
    assert not list(world.cache.rglob("*.incomplete"))


def test_a_wrong_size_is_refused(world):
    world.published.entries[WEIGHTS]["lfs"]["size"] += 1
    assert "where the listing says" in world.fails()


def test_free_space_is_checked_first(world):
    world.published.entries[WEIGHTS]["lfs"]["size"] = 1 << 46
    assert "free some space" in world.fails()
    assert not world.fetched()


@pytest.mark.parametrize(("access", "remedy"), [("gated", "its terms"), ("private", "spelling")])
def test_closed_repositories_need_a_token(world, access, remedy):
    world.hub.access = access
    for env in [{}, {"HF_TOKEN": "hf_wrong"}]:
        line = world.fails(**env)
        assert ID in line and remedy in line and "HF_TOKEN" in line and "hf_wrong" not in line
    world.succeeds(HF_TOKEN=world.hub.token)


def test_blanked_hashes_mean_a_gate(world):
    world.published.entries[WEIGHTS]["lfs"]["oid"] = "*" * 64
    assert "is gated" in world.fails()


@pytest.mark.parametrize(("name", "env"), [("home/token", {}), ("key", {"HF_TOKEN_PATH": "key"})])
def test_the_token_goes_to_the_hub_alone(world, name, env):
    hub = world.hub
    hub.access, hub.redirect, hub.pages_on_cdn, hub.page_size = "private", True, True, 3
    (world.folder / "home").mkdir()
    (world.folder / name).write_text(hub.token + "\n")
    world.succeeds(**env)
    world.assert_whole()
    elsewhere = [request for request in hub.requests if request.origin == "cdn"]
    assert {request.file for request in elsewhere} == {None, WEIGHTS}
    assert hub.token not in repr(elsewhere)


def test_redirects_stay_on_the_web(world):
    world.hub.file_refusals = [(302, {"Location": (world.model / WEIGHTS).as_uri()})]
    assert "no web address" in world.fails()


def test_an_unreachable_hub_gets_one_line(world):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert f"cannot reach {endpoint}" in world.fails(HF_ENDPOINT=endpoint)
    assert "HF_HUB_OFFLINE" in world.fails(HF_HUB_OFFLINE="true")
    assert not world.hub.requests


def test_nothing_listed_leads_out_of_the_cache(world):
    entries, escape = world.published.entries, "../../../../escaped"
    entries["trap"] = entries[WEIGHTS] | {"path": f"{escape}-Q4_0.gguf"}
    assert "no GGUF model" in world.fails("run", f"{ID}:Q4_0")
    entries["config.json"]["oid"] = escape
    assert "no valid hash" in world.fails()
    world.published.commit = escape
    assert "does not answer as the hub does" in world.fails()
    assert not list(world.folder.rglob("escaped*"))


@pytest.mark.parametrize(
    ("name", "value", "folder"),
    [
        ("HF_HUB_CACHE", "~/other", "other"),
        ("HUGGINGFACE_HUB_CACHE", "$HOME/other", "other"),
        ("HF_HOME", "${HOME}/$UNSET_NAME${x", "$UNSET_NAME${x/hub"),
    ],
)
def test_the_cache_folder_can_be_moved(world, name, value, folder):
    world.succeeds("tokenize", HOME=str(world.folder), **{name: value})
    assert (world.folder / folder / world.cache.name / "refs/main").exists()
    assert not world.cache.exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
def test_a_private_authority_is_trusted_from_a_file_or_a_folder(world):
    folder, key = world.folder / "certificates", world.folder / "key.pem"
    certificate = folder / "hub.pem"
    folder.mkdir()
    new = "req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    for words in ([*new.split(), "-keyout", key, "-out", certificate], ["rehash", folder]):
        subprocess.run(["openssl", *words], check=True, capture_output=True)
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), world.hub.servers[0]
    context.load_cert_chain(certificate, key)
    server.finish_request = lambda plain, address: server.RequestHandlerClass(
        context.wrap_socket(plain, server_side=True), address, server
    )
    world.env["HF_ENDPOINT"] = world.hub.url.replace("http", "https")
    assert "cannot trust" in world.fails("plan")
    world.succeeds("plan", SSL_CERT_FILE=str(certificate))
    world.succeeds("plan", SSL_CERT_DIR=str(folder))


def test_the_other_variables_of_huggingface_hub(world):
    assert "TRANSFORMERS_OFFLINE" in world.fails(TRANSFORMERS_OFFLINE="1")
    world.hub.access, token = "private", world.hub.token
    world.fails(HF_TOKEN=token, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert token not in repr(world.hub.requests)
    world.succeeds(HUGGING_FACE_HUB_TOKEN=token)


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"X-Error-Code": "EgressLimitReached"}, "limit on downloaded bytes"),
        ({"X-Error-Message": "Access to this resource is disabled."}, "has disabled"),
    ],
)
def test_refusals_that_no_token_mends(world, headers, cause):
    world.hub.file_refusals = [(403, headers)]
    assert cause in world.fails()


def test_huggingface_hub_reads_our_cache(world):
    world.succeeds()
    world.python(
        f"assert hf_hub_download('{ID}', '{WEIGHTS}') == '{world.snapshot / WEIGHTS}';"
        "cache = scan_cache_dir(); assert not cache.warnings, cache.warnings;"
        f"assert [(r.repo_id, r.nb_files) for r in cache.repos] == [('{ID}', {len(TEXT) + 1})]",
        HF_HUB_OFFLINE="1",
    )


def test_we_read_and_complete_the_cache_of_huggingface_hub(world):
    world.python(f"snapshot_download('{ID}')")
    world.hub.requests.clear()
    world.succeeds()
    shutil.rmtree(world.cache / "trees", ignore_errors=True)  # which older versions do not write
    world.succeeds()
    assert not world.hub.requests

    (world.snapshot / WEIGHTS).unlink()
    world.blob().unlink()
    world.succeeds()
    assert "tokenizer.json" not in world.fetched()
    world.assert_whole()
