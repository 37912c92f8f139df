"""What holds when memory, readers or connections are short."""

import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

from program import not_sanitized
from serving import CHAT, COMPLETIONS, ENDLESS, VAST, serving, simple, until
from tiny_models import Tiny

SMALL = ("--max-body", "64K")  # which leaves 8M for replies
HEAVY = simple(COMPLETIONS, tokens=600) | {"logprobs": 20}  # over half of that


def post_head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def test_replies_that_do_not_fit_together_all_finish(cli, model):
    with serving(cli, model, *VAST, *SMALL) as server, ThreadPoolExecutor(4) as pool:
        alone = server.json(COMPLETIONS, HEAVY)["choices"]
        for reply in pool.map(lambda _: server.json(COMPLETIONS, HEAVY), range(2)):
            assert reply["choices"] == alone
        assert server.metrics()["generated_tokens_total"] == 3 * 600

        message = server.refusal(413, COMPLETIONS, HEAVY | {"max_tokens": 5000})
        assert "tokens at most" in message
        assert server.metrics()["generated_tokens_total"] == 3 * 600


@not_sanitized
def test_endless_replies_end_alike_where_memory_does(cli, model):
    body = ENDLESS | {"logprobs": 20, "temperature": 0}
    with serving(cli, model, *VAST, *SMALL) as server, ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: server.json(COMPLETIONS, body), range(3))
    assert first["choices"][0]["finish_reason"] == "length"
    assert 600 < first["usage"]["completion_tokens"] < 1000
    assert [reply["choices"] for reply in others] == [first["choices"]] * 2


@not_sanitized
def test_a_client_that_does_not_read_keeps_no_place(cli, model):
    body = json.dumps(simple(CHAT, tokens=3000, stream=True) | {"top_logprobs": 20}).encode()
    with serving(cli, model, *VAST, "--parallel", 1) as server, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", server.port))
        stalled.sendall(post_head(CHAT, len(body)) + body)
        until(lambda: server.metrics()["generated_tokens_total"])
        assert server.text(CHAT, simple(CHAT))
        counts = server.metrics()
        assert counts["requests_abandoned_total"] == 0
        assert counts["generated_tokens_total"] < 3000  # so the first is still being sent


@not_sanitized
def test_a_reply_waits_for_its_memory_and_plain_ones_pass_it(cli, model):
    large = simple(CHAT, tokens=2500, stream=True) | {"top_logprobs": 20}
    body = json.dumps(large).encode()
    with serving(cli, model, *VAST, *SMALL, "--parallel", 2) as server, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", server.port))
        stalled.sendall(post_head(CHAT, len(body)) + body)
        until(
            lambda: (
                (now := server.metrics())["generated_tokens_total"] > now["requests_running"] == 0
            )
        )
        with server.sent(COMPLETIONS, HEAVY) as queued:
            server.wait_for(requests_waiting=1)
            assert server.text(CHAT, simple(CHAT))
            server.wait_for(requests_running=0, requests_waiting=1)
            stalled.close()
            assert json.load(queued.getresponse())["usage"]["completion_tokens"] == 600


def test_health_answers_however_many_connections_idle(cli, model):
    with serving(cli, model, "--max-connections", 2) as server, contextlib.ExitStack() as idle:
        for _ in range(60):
            idle.enter_context(server.socket())
            assert server.json("/health") == {"status": "ok"}


def test_stalled_uploads_leave_room_for_a_schema(cli, model):
    held = {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}}
    with serving(cli, model, "--max-body", "512K") as server, contextlib.ExitStack() as uploads:
        for _ in range(8):
            uploads.enter_context(server.socket()).sendall(
                post_head(CHAT, 500_001) + bytes(500_000)
            )
        assert server.text(COMPLETIONS, {"prompt": "a"} | held).strip() == "7"


def test_errors_show_no_path(cli, tmp_path):
    (tmp_path / "my secret").mkdir()
    folder = Tiny("qwen3_moe").copy(tmp_path / "my secret")
    with serving(cli, folder, "--expert-cache", 8) as server:
        for file in folder.glob("*.safetensors"):
            os.truncate(file, 1000)
        response = server.ask(COMPLETIONS, simple(COMPLETIONS))
        assert response.status >= 400 and b".safetensors" in response.data
        assert b"secret" not in response.data and tmp_path.name.encode() not in response.data


def test_errors_show_no_path_of_a_mirror_or_a_template(cli, tmp_path):
    for name in "first", "my secret", "our secret":
        (tmp_path / name).mkdir()
    folder, mirror = (Tiny("qwen3_moe").copy(tmp_path / name) for name in ("first", "my secret"))
    template = tmp_path / "our secret/chat.jinja"
    template.write_text("{{ messages.nothing.at_all() }}")
    options = ("--expert-cache", 8, "--mirror", mirror, "--chat-template", template)
    with serving(cli, folder, *options) as server:
        response = server.ask(CHAT, simple(CHAT))
        assert response.status >= 400 and b"secret" not in response.data
        for file in *folder.glob("*.safetensors"), *mirror.glob("*.safetensors"):
            os.truncate(file, 1000)
        for _ in range(2):
            response = server.ask(COMPLETIONS, simple(COMPLETIONS))
            assert b".safetensors" in response.data and b"secret" not in response.data
