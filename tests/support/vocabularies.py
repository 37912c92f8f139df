"""Tokenizers for tests, built with `tokenizers`: small trained ones, and real ones rebuilt."""

import io
import json
import random
import struct
import unicodedata
from pathlib import Path

import gguf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = CONTRACTIONS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN35 = CONTRACTIONS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
LLAMA3 = CONTRACTIONS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
TEKKEN = O200K.replace(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")
KIMI = r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/]", "]")
DEEPSEEK_SCRIPTS = "[一-龥ࠀ-一가-퟿]+"
DEEPSEEK3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES
)


def deepseek_letters():
    """DeepSeek's class lists the cased letters of Unicode 13, less a few blocks."""
    left_out = [(0x560, 0x588), (0x10C7, 0x10FF), (0x1C80, 0x1C8A), (0x2D00, 0x2D2D)]
    left_out += [(0xA790, 0xAB6F), (0x10570, 0x105BC), (0x10D50, 0x10D85), (0x16E40, 0x1DFFF)]
    letters = (chr(c) for c in range(0x1E944) if unicodedata.category(chr(c)) in ("Lu", "Ll", "Lt"))
    return "".join(c for c in letters if not any(a <= ord(c) <= b for a, b in left_out))


def chain(*patterns, digits=False, use_regex=False):
    steps = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    steps += [pre.Digits(individual_digits=True)] if digits else []
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=use_regex)])


# By the names that GGUF gives them.
PRE_TOKENIZERS = {
    "gpt-2": lambda: chain(use_regex=True),
    "olmo": lambda: chain(use_regex=True),
    "refact": lambda: chain(digits=True, use_regex=True),
    "command-r": lambda: chain(digits=True, use_regex=True),
    "falcon": lambda: pre.Sequence(
        [
            pre.Punctuation("contiguous"),
            pre.ByteLevel(add_prefix_space=False),
            pre.Digits(individual_digits=False),
            pre.Split(Regex("[0-9][0-9][0-9]"), "isolated"),
        ]
    ),
    "glm4": lambda: chain(LLAMA3),
    "gpt-4o": lambda: chain(O200K),
    "minimax-m2": lambda: chain(O200K),
    "tekken": lambda: chain(TEKKEN),
    "kimi-k2": lambda: chain(KIMI),
    "qwen2": lambda: chain(QWEN2),
    "qwen35": lambda: chain(QWEN35),
    "dbrx": lambda: chain(LLAMA3),
    "llama-bpe": lambda: chain(LLAMA3),
    "deepseek-llm": lambda: chain(
        "[\r\n]",
        rf"\s?[{deepseek_letters()}]+",
        r"\s?[!-/:-~！-／：-～‘-‟　-。]+",
        r"\s+$",
        DEEPSEEK_SCRIPTS,
        digits=True,
    ),
    "deepseek-coder": lambda: chain(
        "[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_SCRIPTS, digits=True
    ),
    "deepseek-v3": lambda: chain(r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+", DEEPSEEK3),
}

FRAGMENTS = [
    *["the", " quick", " Brown", "fox", "don't", "I'LL", " we've", "'ſ", "naïve", "Straße"],
    *["Привет", " мир", "Ελλάδα", "你好", "世界", "こんにちは", "カタカナ", "한국어", "مرحبا"],
    *["שָׁלוֹם", "नमस्ते", "สวัสดี", "Հայերեն", "e\u0301", "a\u0323\u0307", "\u0307\u0323", "\u0338"],
    *["\u1112\u1161\u11ab", "\uac00\u11a7", "\u212b", "ﬁ", "①", "½", "ＡＢ", "\u0958", "\u32ff"],
    *["😀", "👩\u200d👩\u200d👧", "🇫🇷", "❤\ufe0f", "\U0001fae9", "\U00011f04", "\u1c89", "\u07fd"],
    *[" ", " ", " ", "  ", "    ", "\t", "\n", "\n\n", "\r\n", " \n", "\x0b", "\x1c", "\x85", "\0"],
    *["\xa0", "\xad", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000", "\ufeff"],
    *["0", "12", "2025", "3.14", "1234567", "٣٤", "Ⅷ", ".", ",", "...", "!?", "。", "“", "—", "-"],
    *["def f(x):", "return x_1;", "#include <a.h>", "{}", "->", "$HOME", "\\n", '"', "_", "`"],
]


def random_text(seed, fragments, extra=()):
    """Many scripts, emoji, white space, combining marks and code, with a stray character or two."""
    rng = random.Random(seed)
    choices = [*FRAGMENTS, *extra]
    strays = [range(0x300), range(0x3100), range(0xE000, 0x20000)]
    return "".join(
        rng.choice(choices) if rng.random() < 0.95 else chr(rng.choice(rng.choice(strays)))
        for _ in range(fragments)
    )


def varied_characters():
    """The code points, assigned or not, of the blocks that Unicode versions differ in."""
    blocks = [
        (0, 0x3400),
        (0x4DC0, 0x4E00),
        (0xA000, 0xAC00),
        (0xF900, 0x13500),
        (0x143F0, 0x14400),
    ]
    blocks += [(0x16100, 0x17000), (0x18CF0, 0x18D10), (0x1B000, 0x1B300), (0x1CC00, 0x1FC00)]
    return [chr(c) for block in blocks for c in range(*block)]


def assemble(model, name):
    tokenizer = Tokenizer(model)
    if name in ("olmo", "qwen2", "qwen35", "command-r", "minimax-m2"):
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.model.ignore_merges = name in ("llama-bpe", "glm4", "gpt-4o", "tekken", "kimi-k2")
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[name]()
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def train_tables(size=1500):
    """A vocabulary and merges learnt with no word boundaries, so that any wrong split shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = chain()
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator((random_text(seed, 8) for seed in range(3000)), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def split_merges(lines):
    return [tuple(line.split(" ")) for line in lines if line]


def gguf_value(data, key):
    """A string, an int32 or an array of them. GGUFReader takes ten seconds over a vocabulary."""
    file = io.BytesIO(data)
    label = struct.pack("<Q", len(key)) + key.encode()
    file.seek(data.index(label) + len(label))

    def number(size):
        return int.from_bytes(file.read(size), "little")

    def value(kind):
        if kind == gguf.GGUFValueType.ARRAY:
            item_kind = number(4)
            return [value(item_kind) for _ in range(number(8))]
        return file.read(number(8)).decode() if kind == gguf.GGUFValueType.STRING else number(4)

    return value(number(4))


def rebuild_from_gguf(path):
    """The tokenizer that a vocabulary-only GGUF file was converted from."""
    data = path.read_bytes()
    name, tokens, kinds, merges = (
        gguf_value(data, f"tokenizer.ggml.{key}")
        for key in ("pre", "tokens", "token_type", "merges")
    )
    ids = {token: i for i, token in enumerate(tokens) if kinds[i] != gguf.TokenType.UNUSED}
    tokenizer = assemble(models.BPE(ids, split_merges(merges)), name)
    tokenizer.add_tokens(
        [
            AddedToken(token, special=kind == gguf.TokenType.CONTROL, normalized=False)
            for token, kind in zip(tokens, kinds, strict=True)
            if kind in (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
        ]
    )
    return tokenizer


def rebuild_qwen(folder: Path):
    """From vocab.json, merges.txt and tokenizer_config.json."""
    model = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
    tokenizer = assemble(model, "qwen2")
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    tokenizer.add_tokens([AddedToken(**entry) for entry in config["added_tokens_decoder"].values()])
    return tokenizer


def write_gguf(tokenizer, name, path):
    """A vocabulary-only GGUF file, as llama.cpp's converter lays it out."""
    added = tokenizer.get_added_tokens_decoder()
    kinds = [gguf.TokenType.NORMAL] * tokenizer.get_vocab_size()
    for i, token in added.items():
        kinds[i] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list([tokenizer.id_to_token(i) for i in range(len(kinds))])
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]]
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
