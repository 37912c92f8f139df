"""`moestream chat`, in a pipe and under a pseudo-terminal."""

import json
import os
import pty
import re
import resource
import select
import signal
import subprocess
import termios
import textwrap

import pytest
from program import DEVICE, PROGRAM, TIMEOUT_S
from scripted_model import scripted_model
from terminals import on_screen
from tiny_models import Tiny

MODEL = Tiny("qwen3_moe").path
SHORT = ("-n", "6", "--temperature", "0", "--ignore-eos", "--threads", "1")
PROMPT = b"\x1b[?2004h"


def piped(cli, *lines, options=()):
    return cli.call("chat", MODEL, *SHORT, *options, stdin="\n".join(lines).encode())


def saved(path):
    return json.loads(path.read_text())["messages"]


def roles(path):
    return [message["role"] for message in saved(path)]


class Terminal:
    def __init__(self, cli, model, *options):
        self.screen, self.line = pty.openpty()
        termios.tcsetwinsize(self.screen, (24, 80))
        self.process = subprocess.Popen(
            [PROGRAM, "chat", model, "--device", DEVICE, *SHORT, *options],
            process_group=0,
            env=cli.env | {"TERM": "xterm"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.line),
        )
        self.unread = b""

    def until(self, mark):
        while mark not in self.unread:
            assert select.select([self.screen], [], [], TIMEOUT_S)[0], self.unread
            self.unread += os.read(self.screen, 4096)
        before, _, self.unread = self.unread.partition(mark)
        return before

    def type(self, keys):
        """Waits for the prompt and for raw mode, and returns what came before."""
        before = self.until(PROMPT)
        self.until(b"> ")
        while termios.tcgetattr(self.line)[3] & termios.ICANON:
            select.select([], [], [], 0.01)
        os.write(self.screen, keys.encode())
        return before

    def leave(self):
        self.type("\x04")
        assert self.process.wait(TIMEOUT_S) == 0


@pytest.fixture
def terminal(cli):
    opened = []

    def start(*options, model=MODEL):
        opened.append(Terminal(cli, model, *options))
        return opened[-1]

    yield start
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.screen)
        os.close(each.line)


def test_a_turn_is_what_run_gives_and_the_next_reuses_it(cli):
    alone = cli.output("run", MODEL, "-p", "Hello", "--system", "Be brief", *SHORT)
    chat = piped(cli, "Hello", "More", "/stats", options=("--system", "Be brief"))
    assert chat.returncode == 0
    assert chat.stdout.startswith(alone.strip())
    assert re.search(rb"after \d+ cached", chat.stderr)


def test_a_loaded_chat_goes_on_alike(cli, tmp_path):
    half, whole, resumed = (tmp_path / name for name in ("half", "whole", "resumed"))
    piped(cli, "/system S", "One", f"/save {half}", "Two", f"/save {whole}")
    piped(cli, f"/load {half}", "Two", f"/save {resumed}", "/clear", f"/save {half}")
    assert roles(whole) == ["system", "user", "assistant", "user", "assistant"]
    assert saved(resumed) == saved(whole)
    assert saved(half) == [{"role": "system", "content": "S"}]


def test_paths_may_be_typed_as_for_a_shell(cli):
    piped(cli, "/system S", '/save "~/my chat"', "/system", r"/load ~/my\ chat", "/save ~/Bob's")
    expected = [{"role": "system", "content": "S"}]
    assert saved(cli.home / "my chat") == saved(cli.home / "Bob's") == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"version": 1, "messages": [',
        '{"version": 2, "messages": []}',
        '{"version": 1, "messages": [null]}',
        '{"version": 1, "messages": [{"role": "user", "content": 5}]}',
    ],
)
def test_a_bad_file_loses_nothing(cli, tmp_path, text):
    bad, kept = tmp_path / "bad.json", tmp_path / "kept.json"
    bad.write_text(text)
    chat = piped(cli, "One", f"/load {bad}", f"/save {kept}")
    assert chat.returncode == 1
    assert chat.stderr.count(b"bad.json") == 1
    assert roles(kept) == ["user", "assistant"]


def test_a_message_past_the_context_is_taken_back(cli, tmp_path):
    path = tmp_path / "chat.json"
    chat = piped(cli, "x y " * 200, "Hi", f"/save {path}", options=("--ctx", 128))
    assert b"the context holds 128; /clear" in chat.stderr
    assert roles(path) == ["user", "assistant"]


def test_editing_paste_and_history(cli, terminal, tmp_path):
    path, pasted = tmp_path / "chat.json", "one\n\ttwo é"
    first = terminal()
    first.type("ellx\x7fo\x01H\r")
    first.type("\x1b[200~one\r\ttwo é\x1b[201~\r")
    first.type(f"/save {path}\r")
    first.leave()
    assert [message["content"] for message in saved(path)[::2]] == ["Hello", pasted]
    assert (cli.home / ".local/state/moestream/history").stat().st_mode & 0o077 == 0
    second = terminal()
    second.type("\x10\x10\r")
    second.type(f"/save {path}\r")
    second.leave()
    assert saved(path)[0]["content"] == pasted


def test_a_history_that_does_not_fit_is_reported_and_kept(cli, terminal):
    history, chat = cli.home / ".local/state/moestream/history", terminal()
    chat.type("/clear\r")
    chat.type("/sta")
    before = history.read_bytes()
    resource.prlimit(chat.process.pid, resource.RLIMIT_FSIZE, (len(before) - 1,) * 2)
    os.write(chat.screen, b"ts\r")
    assert b"cannot keep the history" in chat.type("\x04")
    assert history.read_bytes() == before


def test_an_interrupt_stops_dimmed_reasoning_and_keeps_the_chat(terminal, tmp_path):
    path = tmp_path / "chat.json"
    model = Tiny("qwen3_5_moe").copy(tmp_path)
    (model / "chat_template.jinja").write_text("{{ messages[-1].content }}<think>")
    chat = terminal("-n", "1000000", model=model)
    chat.type("Hi\r")
    chat.until(b"\x1b[2m")
    chat.process.send_signal(signal.SIGINT)
    assert b"is full" not in chat.type("dropped")
    chat.until(b"dropped")
    chat.process.send_signal(signal.SIGINT)
    chat.type(f"/save {path}\r")
    chat.leave()
    assert roles(path) == ["user", "assistant"]
    assert saved(path)[1]["reasoning_content"]


def test_termination_restores_the_terminal(terminal):
    chat = terminal()
    chat.type("unsent")
    chat.until(b"unsent")
    chat.process.terminate()
    assert chat.process.wait(TIMEOUT_S) == 130
    assert termios.tcgetattr(chat.line)[3] & termios.ICANON


def test_other_programs_commands(cli):
    assert piped(cli, "/?").stdout == piped(cli, "/help").stdout != b""
    for word in "/bye", "/quit":
        ended = piped(cli, word, "Hello")
        assert (ended.returncode, ended.stdout) == (0, b"")


def test_triple_quotes_hold_several_lines(cli, tmp_path):
    path = tmp_path / "chat.json"
    lines = ['/set system """Be', 'brief"""', '"""', "one", "", "  /two", '"""', '"""three"""']
    assert piped(cli, *lines, '""""""', 'say """', f"/save {path}").returncode == 0
    said = [message["content"] for message in saved(path) if message["role"] != "assistant"]
    assert said == ["Be\nbrief", "one\n\n  /two", "three", 'say """']
    assert piped(cli, '"""never', "closed").stdout == piped(cli, '"""never', 'closed"""').stdout


def test_set_and_retry(cli, tmp_path):
    retried, fresh = tmp_path / "retried", tmp_path / "fresh"
    settings = "/set parameter temperature 2", "/set top_k 50", "/set seed 7"
    chat = piped(cli, "Hello", *settings, "/retry", f"/save {retried}")
    assert b"sampling with --temperature 2 --top-k 50 --seed 7" in chat.stderr
    piped(cli, "Hello", f"/save {fresh}", options=("--temp", 2, "--top-k", 50, "--seed", 7))
    assert saved(retried) == saved(fresh)


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("/retry", b"no reply"),
        ("/set temperature hot", b"takes a number"),
        ("/set parameter num_ctx 4096", b"start it with --num_ctx"),
        ("/set colour", b"no setting colour"),
    ],
)
def test_a_wrong_command_is_explained_and_the_chat_goes_on(cli, line, told):
    chat = piped(cli, line, "Hello")
    assert (chat.returncode, told in chat.stderr) == (1, True)
    assert chat.stdout == piped(cli, "Hello").stdout


def test_lines_break_between_words_but_not_in_code(cli, tmp_path):
    prose = "The quick brown fox jumps over the lazy dog, and then naïvely over it again."
    code = "```\n    if this_line is longer than the screen:\n```"
    pieces = [prose[:12], prose[12:], f"\n{code}\n", "漢字" * 8]
    call = ("chat", scripted_model(tmp_path, pieces), "--device", "cpu")
    wrapped = "\n".join([*textwrap.wrap(prose, 20), code, "漢字" * 5, "漢字" * 3])
    assert wrapped in on_screen(cli, *call, stdin=b"Hi", columns=20).decode()
    unwrapped = on_screen(cli, *call, stdin=b"/set nowordwrap\nHi", columns=20)
    assert "".join(pieces) in unwrapped.decode()
