"""A byte-level BPE tokenizer of any size: three special tokens, 256 bytes, then short words."""

import itertools
import json
from pathlib import Path

from model_configs import END_OF_TEXT, TURN_END
from tensor_files import write_json

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
GGUF_PRE_TOKENIZER = "qwen2"  # llama.cpp's name for NFC followed by _SPLIT
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHAT_TEMPLATE = (
    "{% for turn in messages %}"
    "{{ '<|im_start|>' + turn.role + '\\n' + turn.content | trim + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_PADDING_ROWS = 5  # real models have more logits than tokens


def vocabulary(rows: int) -> tuple[list[str], list[str]]:
    """The tokens and the merges for a model with `rows` logits."""
    shown = [chr(byte) for byte in range(256) if 33 <= byte <= 126 or 161 <= byte != 173]
    tokens = SPECIAL_TOKENS + shown + [chr(256 + i) for i in range(256 - len(shown))]
    every_word = (
        "\u0120" + "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.product("taoiswcbphfmdrelnguvyjkqzx", repeat=length)
    )
    words = list(itertools.islice(every_word, rows - _PADDING_ROWS - len(tokens)))
    return tokens + words, [f"{word[:-1]} {word[-1]}" for word in words]


def write_tokenizer(folder: Path, rows: int, template_file: bool = False) -> None:
    tokens, merges = vocabulary(rows)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    options = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    byte_level = {"type": "ByteLevel", **options}
    split = {"type": "Split", "pattern": {"Regex": _SPLIT}, "behavior": "Isolated", "invert": False}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": id, "content": token, "special": True, **flags}
            for id, token in enumerate(SPECIAL_TOKENS)
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: id for id, token in enumerate(tokens)},
            "merges": merges,
        },
    }
    text = json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":"))
    (folder / "tokenizer.json").write_text(text + "\n", encoding="utf-8")
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": None,
        "eos_token": SPECIAL_TOKENS[TURN_END],
    }
    if template_file:
        (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    else:
        settings["chat_template"] = CHAT_TEMPLATE
    write_json(folder / "tokenizer_config.json", settings)
    write_json(folder / "generation_config.json", {"eos_token_id": [TURN_END, END_OF_TEXT]})
