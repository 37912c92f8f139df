"""What scripts rely on: output shapes, where a prompt comes from, and how a run ends."""

import hashlib
import json
import re
import signal

import numpy as np
import pytest
from program import TIMEOUT_S, id_list
from tiny_models import Tiny, each
from tokenizers import Tokenizer

TINY = Tiny("qwen3_moe")
TOKENIZER = Tokenizer.from_file(str(TINY.folder / "tokenizer.json"))
TEXT = "It is a café,\n  so 12 cats… 猫"
CHAT = f"<|im_start|>user\n{TEXT}<|im_end|>\n<|im_start|>assistant\n"
BRIEF = ("--temperature", 0, "--max-tokens", 12, "--ignore-eos")
ENDLESS = ("run", Tiny("deepseek_v2_lite").path, "-p", "a", "--max-tokens", 100000, "--ignore-eos")

COUNTS = (
    "prompt_tokens cached_tokens generated_tokens expert_hits expert_misses bytes_read "
    "decode_bytes_read peak_memory_bytes drafted accepted"
)
TIMES = "ttft_s prefill_tok_s decode_tok_s io_wait_s"


def encode(text):
    return TOKENIZER.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("command", ["run", "score", "tokenize", "template", "plan"])
def test_help(cli, command):
    assert command in cli.output("--help").decode()
    assert f"{command} MODEL" in cli.output(command, "--help").decode()


def test_version(cli):
    assert re.search(rb"\d+\.\d+", cli.output("--version"))


def test_run_json(cli):
    reply = cli.generate(TINY.path, TINY.ids, 9, "--ignore-eos", "--expert-cache", TINY.picks)
    stats = reply["stats"]
    assert (len(reply["ids"]), reply["finish_reason"]) == (9, "length")
    assert isinstance(reply["text"], str)
    assert all(type(stats[name]) is int and stats[name] >= 0 for name in COUNTS.split())
    assert all(type(stats[name]) is float and stats[name] >= 0 for name in TIMES.split())
    assert (stats["prompt_tokens"], stats["generated_tokens"]) == (len(TINY.ids), 9)
    assert stats["decode_bytes_read"] < stats["bytes_read"]
    assert min(stats["expert_misses"], stats["decode_tok_s"], stats["peak_memory_bytes"]) > 0


def test_score_json(cli, tmp_path):
    path = tmp_path / "out.npy"
    options = ("--ids", id_list(TINY.ids), "--logits", path, "--precision", "f32")
    score = cli.json("score", TINY.path, *options)
    expected = TINY.logits.astype(np.float64)[:-1]
    surprise = np.log(np.exp(expected).sum(axis=1)) - expected[range(len(expected)), TINY.ids[1:]]
    assert score["perplexity"] == pytest.approx(np.exp(surprise.mean()), rel=1e-3)
    assert score["tokens"] == score["stats"]["prompt_tokens"] == len(TINY.ids)
    assert path.read_bytes().startswith(b"\x93NUMPY\x01\x00")
    assert score["logits_sha256"] == hashlib.sha256(np.load(path).tobytes()).hexdigest()
    assert re.fullmatch("[0-9a-f]{64}", score["state_sha256"])


def test_score_of_a_text_file(cli, tmp_path):
    (tmp_path / "text").write_bytes(TEXT.encode())
    score = cli.json("score", TINY.path, "--file", tmp_path / "text")
    assert score["logits_sha256"] == cli.hashes(TINY.path, encode(TEXT))[0]


@each("qwen3_moe", "qwen3_5_moe", "mlx_olmoe_6bit", "gguf_qwen3_moe_split")
def test_text_goes_through_the_tokenizer_and_template(cli, tmp_path, tiny):
    request = tmp_path / "request.json"
    request.write_text(json.dumps({"messages": [{"role": "user", "content": TEXT}]}))
    assert json.loads(cli.output("tokenize", tiny.path, "-p", CHAT)) == encode(CHAT)
    assert cli.output("template", tiny.path, "--request", request) == CHAT.encode()

    def reply(*prompt):
        result = cli.json("run", tiny.path, *prompt, *BRIEF)
        return result["ids"], result["stats"]["prompt_tokens"]

    assert reply("-p", TEXT) == reply("--ids", id_list(encode(CHAT)))
    assert reply("-p", TEXT, "--raw") == reply("--ids", id_list(encode(TEXT)))


def test_tokenize_needs_only_the_tokenizer(cli, tmp_path):
    (tmp_path / "tokenizer.json").symlink_to(TINY.folder / "tokenizer.json")
    assert json.loads(cli.output("tokenize", tmp_path, "-p", TEXT)) == encode(TEXT)


def test_prompt_from_a_file_or_standard_input(cli, tmp_path):
    (tmp_path / "prompt").write_bytes(TEXT.encode())
    expected = cli.json("run", TINY.path, "-p", TEXT, *BRIEF)["ids"]
    assert cli.json("run", TINY.path, "--file", tmp_path / "prompt", *BRIEF)["ids"] == expected
    assert cli.json("run", TINY.path, *BRIEF, stdin=TEXT.encode())["ids"] == expected


def test_streamed_text_is_the_decoded_ids(cli):
    # Random bytes: most multi-byte characters here are split over tokens, or broken.
    run = ("run", TINY.path, "-p", TEXT, "--max-tokens", 300, "--ignore-eos", "--seed", 3)
    reply = cli.json(*run)
    assert reply["text"] == TOKENIZER.decode(reply["ids"], skip_special_tokens=False)
    assert cli.output(*run).decode() in (reply["text"], reply["text"] + "\n")


@pytest.mark.parametrize("size", ["1.5GiB", "1536m"])
def test_plan_json(cli, size):
    plan = cli.json("plan", TINY.path, "--memory", size, "--ctx", 100)
    assert (plan["family"], plan["layers"], plan["experts"]) == ("qwen3_moe", 3, 14)
    assert (plan["expert_bytes"], plan["context"]) == (14 * 3 * 12 * 40 * 2, 100)
    assert 0 < plan["ram"]["least_bytes"] < plan["ram"]["budget_bytes"] == 1536 << 20


def test_reply_ends_with_the_context(cli):
    reply = cli.generate(TINY.path, TINY.ids, 100, "--ignore-eos", "--ctx", 80)
    assert reply["finish_reason"] == "length"
    assert len(TINY.ids) + len(reply["ids"]) in (80, 81)  # the last token need not be read back


def test_ctrl_c_stops_cleanly(cli):
    with cli.start(*ENDLESS) as process:
        first = process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        rest, errors = process.communicate(timeout=TIMEOUT_S)
    assert process.returncode in (130, -signal.SIGINT), errors
    assert len((first + rest).decode()) < 90000


def test_closed_output_ends_the_run(cli):
    with cli.start(*ENDLESS) as process:
        process.stdout.close()
        assert process.wait(TIMEOUT_S) in (1, -signal.SIGPIPE)
