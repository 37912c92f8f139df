"""The real Claude Code, Codex and aider against a scripted model. Not part of the usual suite:

    pytest -s tests/server/real_agents.py

Each that is on the PATH runs with an empty home, in a network namespace that has only loopback.
"""

import json
import re
import shutil
import struct
import subprocess
import sys
import zlib

import pytest
from program import PROGRAM
from scripted_model import scripted_model
from tiny_models import edit_json

ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
SMALL = ("--threads", "1", "--device", "cpu", "--memory", "1G", "--ctx", "200000", "--log")
CODEX_QUIET = ("-c", "analytics.enabled=false", "-c", "check_for_update_on_startup=false")
CODEX_QUIET += ("--disable", "apps", "--disable", "plugins")

MCP_SERVER = """
import json, pathlib, sys
tool = {"name": "stamp", "description": "Stamps the parcel", "inputSchema": {"type": "object"}}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "post", "version": "1"}},
    "tools/list": {"tools": [tool | {"annotations": {"readOnlyHint": True}}]},
    "tools/call": {"content": [{"type": "text", "text": "Stamped."}]},
}
for asked in map(json.loads, sys.stdin):
    if asked["method"] == "tools/call":
        pathlib.Path(sys.argv[1]).touch()
    result = RESULTS.get(asked["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | answer), flush=True)
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on the PATH")


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def model_that_says(parent, replies):
    """The template opens the Nth reply with the Nth cue, and the next cue is its stop token."""
    cues = [f"<cue{i}>" for i in range(len(replies))]
    folder = scripted_model(parent, [p for pair in zip(cues, replies, strict=True) for p in pair])
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    stops = [token["id"] for token in added if token["content"] in cues]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    cue = "<cue{{ %s | selectattr('role', 'eq', 'assistant') | list | length }}>"
    past = "{% if message.role == 'assistant' %}" + cue % "messages[:loop.index0]" + "{% endif %}"
    template = template.replace("{{- message.content }}", past + "{{ message.content }}")
    template = template.replace(
        "{% if enable_thinking is false %}<think></think>{% endif %}", cue % "messages"
    )
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return folder


def png():
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    head = chunk(b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT" + zlib.compress(bytes(72))) + chunk(b"IEND")


@pytest.fixture
def work(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "a.png").write_bytes(png())
    (folder / "note.txt").write_text("old\n")
    (tmp_path / "mcp_server.py").write_text(MCP_SERVER)
    return folder


def isolated(cli, work, *words, timeout=900):
    env = {key: cli.env[key] for key in ("HOME", "PATH")} | {"DISABLE_TELEMETRY": "1"}
    options = {"cwd": work, "env": env, "stdin": subprocess.DEVNULL, "timeout": timeout}
    done = subprocess.run(
        [*ISOLATED, *words], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def launch(cli, work, agent, model, *words):
    return isolated(cli, work, PROGRAM, "launch", agent, model, *SMALL, "--", *words)


def assert_ten_calls_ran_only_new_tokens(done, work):
    assert "All done." in done.stdout
    assert (work / "note.txt").read_text() == "new\n"
    assert (work / "stamped").exists()
    assert not re.findall(r"^\S+ \S+ /v1/\S+ [45]\d\d.*", done.stderr, re.MULTILINE)
    turns = [
        tuple(map(int, pair))
        for pair in re.findall(r"200: (\d+) prompt tokens \((\d+)", done.stderr)
    ]
    print("prompt tokens, and cached:", turns)
    assert len(turns) == 11
    for (before, _), (_, cached) in zip(turns, turns[1:], strict=False):
        assert cached >= before


@needs("claude")
def test_claude_code_does_a_task(cli, work, tmp_path):
    note = str(work / "note.txt")
    replies = [
        call("Read", file_path=str(work / "a.png")),
        call("Read", file_path=note),
        call("ToolSearch", query="select:mcp__post__stamp"),
        call("mcp__post__stamp"),
        call("Edit", file_path=note, old_string="old", new_string="new"),
        *(call("Bash", command=f"echo {i}") for i in range(5)),
        "All done.",
    ]
    post = {"command": sys.executable, "args": [f"{tmp_path}/mcp_server.py", f"{work}/stamped"]}
    words = ("-p", "Go.", "--mcp-config", json.dumps({"mcpServers": {"post": post}}))
    words += ("--allowedTools", "Read,Edit,Bash(echo *),mcp__post__stamp")
    done = launch(cli, work, "claude", model_that_says(tmp_path, replies), *words)
    assert_ten_calls_ran_only_new_tokens(done, work)
    assert not (cli.home / ".claude/settings.json").exists()


@needs("codex")
def test_codex_does_a_task(cli, work, tmp_path):
    patch = "*** Begin Patch\n*** Update File: note.txt\n@@\n-old\n+new\n*** End Patch\n"
    replies = [
        call("view_image", path=str(work / "a.png")),
        call("tool_search", query="stamp the parcel"),
        call("mcp__post__stamp"),
        call("apply_patch", input=patch),
        *(call("exec_command", cmd=f"echo {i}") for i in range(6)),
        "All done.",
    ]
    arguments = json.dumps([f"{tmp_path}/mcp_server.py", f"{work}/stamped"])
    post = f'mcp_servers.post={{command="{sys.executable}",args={arguments},required=true}}'
    # Only under a name that it knows does it defer tools.
    words = (*CODEX_QUIET, "-c", post, "exec", "-m", "gpt-5.5", "-s", "workspace-write")
    done = launch(
        cli,
        work,
        "codex",
        model_that_says(tmp_path, replies),
        *words,
        "--skip-git-repo-check",
        "Go.",
    )
    assert_ten_calls_ran_only_new_tokens(done, work)


@needs("aider")
def test_aider_edits_a_file(cli, work, tmp_path):
    quiet = ("--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-git")
    model = scripted_model(tmp_path, ["note.txt\n```\nnew\n```\n"])
    done = launch(cli, work, "aider", model, *quiet, "--yes-always", "-m", "Go.", "note.txt")
    assert (work / "note.txt").read_text() == "new\n"
    assert "Unknown context" not in done.stdout


def beside_a_server(model, script):
    """A command that serves on Ollama's port as process $server, and then runs the script."""
    start = f'exec "{PROGRAM}" serve "{model}" {" ".join(SMALL)} --port 11434 --json'
    ready = f"exec 3< <({start}); server=$!; trap 'kill -9 $server' EXIT; read -u 3"
    return "bash", "-c", f"{ready}\n{script}"


@needs("codex")
def test_codex_starts_as_for_ollama(cli, work, tmp_path):
    model = scripted_model(tmp_path, ["All done."])
    codex = f"codex {' '.join(CODEX_QUIET)} exec --oss --local-provider ollama -m {model.name}"
    done = isolated(cli, work, *beside_a_server(model, f"{codex} --skip-git-repo-check Go."))
    assert "All done." in done.stdout


@needs("claude")
def test_claude_code_outlasts_a_quarter_of_an_hour_with_no_setting(cli, work, tmp_path):
    """The prefill is made slow by stopping the server for all but moments."""
    script = """
        export ANTHROPIC_BASE_URL=http://127.0.0.1:11434 ANTHROPIC_API_KEY=none
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 claude -p Go. & claude=$!
        until curl -s $ANTHROPIC_BASE_URL/status | grep -q '"running":1'; do sleep 0.1; done
        for _ in $(seq 90); do kill -STOP $server; sleep 10; kill -CONT $server; sleep 0.02; done
        wait $claude"""
    model = scripted_model(tmp_path, ["All done."])
    done = isolated(cli, work, *beside_a_server(model, script), timeout=1500)
    assert "All done." in done.stdout
    assert done.stderr.count("/v1/messages begins") == 1
    assert float(re.search(r"cached\) in ([\d.]+) s", done.stderr)[1]) > 900
