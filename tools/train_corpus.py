"""The demo model's tokenizer and training tokens, from Python's library and its manual.

Usage: train_corpus.py LIBRARY MANUAL WORK

LIBRARY holds the standard library's *.py, and MANUAL the documentation's *.rst.txt.
"""

import ast
import json
import random
import re
import sys
import textwrap
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from made_up_tokenizer import SPECIAL_TOKENS, write_tokenizer
from model_configs import END_OF_TEXT
from tokenizers import Tokenizer, pre_tokenizers, trainers

VOCABULARY = 3072
_HELD_OUT_ONE_IN = 50
_CHAT_REPEATS = 3  # chats are a small part of the text, and all that the demo shows
_ABOUT = ("What does {} do?", "What is {}?", "Explain {}.", "Tell me about {}.")
_ENTRY = re.compile(
    r"^\.\. (?:function|class|exception|data):: ([\w.]+).*\n(?: +\S.*\n)*\n((?:   [^\n]*\n)+)", re.M
)


def _chat(question: str, answer: str) -> str:
    turns = (("user", question), ("assistant", answer))
    return "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)


def _prose(markup: str) -> str:
    return " ".join(re.sub(r":[\w:]+:`[~!.]?|[`*]", "", markup).split())


def _manual_chats(page: str) -> Iterator[str]:
    """Questions that the first paragraph of each entry in the manual answers."""
    if module := re.search(r"^\.\. (?:current)?module:: (\S+)", page, re.M):
        for name, paragraph in _ENTRY.findall(page):
            if paragraph[3].isupper():
                full_name = name if "." in name else f"{module[1]}.{name}"
                yield from (_chat(form.format(full_name), _prose(paragraph)) for form in _ABOUT)


def _code_chats(source: str) -> Iterator[str]:
    """Requests for each short function, made of its docstring's first line."""
    lines = source.split("\n")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and (summary := ast.get_docstring(node)):
            code = lines[node.lineno - 1 : node.end_lineno]
            if len(code) <= 40:
                request = f"Write a function: {summary.splitlines()[0]}"
                yield _chat(request, "```python\n" + textwrap.dedent("\n".join(code)) + "\n```")


def _documents(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8")
        chats = _code_chats(text) if path.suffix == ".py" else _manual_chats(text)
        return [text, *list(chats) * _CHAT_REPEATS]
    except (SyntaxError, ValueError):  # the library's tests include files that are broken by design
        return []


def _train_tokenizer(texts: list[str], work: Path) -> Tokenizer:
    """Learns merges under Qwen's normalizer and splitting rule."""
    write_tokenizer(work, VOCABULARY, template_file=True)
    tokenizer = Tokenizer.from_file(str(work / "tokenizer.json"))
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    markers = re.compile("|".join(map(re.escape, SPECIAL_TOKENS)))
    tokenizer.train_from_iterator((part for t in texts for part in markers.split(t)), trainer)
    text = json.dumps(json.loads(tokenizer.to_str()), ensure_ascii=False, separators=(",", ":"))
    (work / "tokenizer.json").write_text(text + "\n", encoding="utf-8")
    return tokenizer


def main(library: Path, manual: Path, work: Path) -> None:
    parts: dict[str, list[str]] = {"training": [], "held_out": []}
    for root, pattern in ((library, "*.py"), (manual, "*.rst.txt")):
        for path in sorted(root.rglob(pattern)):
            if not path.is_symlink():
                held_out = zlib.crc32(bytes(path.relative_to(root))) % _HELD_OUT_ONE_IN == 0
                parts["held_out" if held_out else "training"] += _documents(path)
    for texts in parts.values():
        random.Random(0).shuffle(texts)
    work.mkdir(parents=True, exist_ok=True)
    tokenizer = _train_tokenizer(parts["training"][::5], work)
    for name, texts in parts.items():
        pieces = [np.array([*tokenizer.encode(t).ids, END_OF_TEXT], np.int16) for t in texts]
        np.save(work / f"{name}.npy", np.concatenate(pieces))
        print(f"{name}: {sum(map(len, texts))} characters, {sum(map(len, pieces))} tokens")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
