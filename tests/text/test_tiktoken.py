"""Folders that hold only a tiktoken file, beside the `tiktoken` library."""

import base64
import json
import unicodedata

import pytest
import tiktoken
import vocabularies as v
from gguf.vocab import bytes_to_unicode
from mock_hub import MockHub
from tiny_models import Tiny
from tokenizers import models

SPECIAL = ["[EOS]", "<|im_end|>", "<think>"]
TEXT = v.random_text(1, 4000, SPECIAL)
POSSESSIVE = (
    r"""'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"""
    r"""| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)"""
)
JOINED = ",  # a part\n".join(f'r"""{part}"""' for part in v.QWEN2.split("|"))
NFC = 'text = unicodedata.normalize("NFC", text)'


@pytest.fixture(scope="module")
def spelled():
    return v.train_tables()[0]


@pytest.fixture(scope="module")
def ranks(spelled):
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    return {bytes(map(byte_of.get, token)): i for token, i in spelled.items()}


def write(folder, ranks, name, module="", **config):
    lines = [b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()]
    (folder / name).write_bytes(b"".join(lines))
    special = {text: len(ranks) + 2 * i for i, text in enumerate(SPECIAL)}
    added = {i: {"content": text, "special": True} for text, i in special.items()}
    config = {"added_tokens_decoder": added, "eos_token": "[EOS]"} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if module:
        (folder / "tokenization_new.py").write_text(module)
    return special


def encode(ranks, special, pattern, text):
    encoding = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    return encoding.encode(text, allowed_special="all")


def tokenize(cli, model, text):
    (cli.home / "text").write_bytes(text.encode())
    return json.loads(cli.output("tokenize", model, "--file", cli.home / "text"))


@pytest.mark.parametrize(
    ("name", "files", "pattern", "nfc"),
    [
        ("tiktoken.model", {"tokenizer_class": "TikTokenTokenizer"}, v.KIMI, False),
        ("qwen.tiktoken", {"tokenizer_class": "Qwen4Tokenizer"}, v.QWEN35, True),
        ("tokenizer.model", {"pretokenize_regex": v.O200K}, v.O200K, False),
        ("new.tiktoken", {"module": f'PAT_STR = r"""{POSSESSIVE}"""'}, POSSESSIVE, False),
        ("tiktoken.model", {"module": f'  pat_str = "|".join([\n{JOINED}])\n{NFC}'}, v.QWEN2, True),
    ],
    ids=["kimi", "qwen4", "config", "module", "joined"],
)
def test_ids(cli, tmp_path, ranks, name, files, pattern, nfc):
    special = write(tmp_path, ranks, name, **files)
    # Python normalizes by a newer Unicode, which gives these a class.
    text = TEXT.replace("\u07fd", "")
    text = "".join(c for c in text if c < "\u0800" or not unicodedata.combining(c))
    normal = unicodedata.normalize("NFC", text) if nfc else text
    assert tokenize(cli, tmp_path, text) == encode(ranks, special, pattern, normal)


def test_a_gguf_file_without_merges(cli, tmp_path, ranks, spelled):
    tokenizer = v.assemble(models.BPE(spelled, []), "kimi-k2")
    v.write_gguf(tokenizer, "kimi-k2", tmp_path / "vocabulary.gguf")
    assert tokenize(cli, tmp_path / "vocabulary.gguf", TEXT) == encode(ranks, {}, v.KIMI, TEXT)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"module": 'PAT_STR = r"\\p{L}+" + REST'}, "how text is split"),
        ({"pretokenize_regex": v.O200K, "eos_token": "<|unlisted|>"}, "<|unlisted|>"),
    ],
)
def test_nothing_is_guessed(cli, tmp_path, ranks, files, named):
    write(tmp_path, ranks, "tiktoken.model", **files)
    assert named in cli.failure("tokenize", tmp_path, "-p", "a")


def test_a_damaged_line(cli, tmp_path):
    (tmp_path / "tiktoken.model").write_text("IQ== 0\nI?== 1\n")
    assert "byte 7" in cli.failure("tokenize", tmp_path, "-p", "a")


def test_downloads_and_packed_folders_carry_the_files(cli, tmp_path, ranks):
    folder = Tiny("qwen3_moe").copy(tmp_path)
    (folder / "tokenizer.json").unlink()
    special = write(folder, ranks, "new.tiktoken", f'PAT_STR = r"""{v.O200K}"""')
    expected = encode(ranks, special, v.O200K, TEXT)
    with MockHub() as hub:
        hub.add("org/tiny", folder)
        cli.env |= hub.environment(cli.home, HF_HUB_OFFLINE="0")
        assert tokenize(cli, "org/tiny", TEXT) == expected
        cli.output("pull", "org/tiny", "-o", tmp_path / "pulled")
    cli.output("pack", folder, "-o", tmp_path / "packed")
    for copy in ("pulled", "packed"):
        assert tokenize(cli, tmp_path / copy, TEXT) == expected
        cli.output("verify", tmp_path / copy)
