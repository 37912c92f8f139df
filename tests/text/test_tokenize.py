"""`moestream tokenize` beside the `tokenizers` library."""

import json
import subprocess
from pathlib import Path

import pytest
import vocabularies as v
from gguf_edit import with_metadata
from program import PROGRAM, SHARED, needs_third_party
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

MODELS = SHARED / "reference/models"
needs_shared = needs_third_party(MODELS)
CLASSES = [*"LMNPS", "Lu", "Han"]
BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]


@pytest.fixture(scope="module")
def tables():
    return v.train_tables()


@pytest.fixture
def run(tmp_path):
    def run(model, text):
        (tmp_path / "text").write_bytes(text if isinstance(text, bytes) else text.encode())
        command = [PROGRAM, "tokenize", model, "--file", tmp_path / "text"]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def check(run, tmp_path):
    """Compares on `text`, loading `model` or else the tokenizer as it saves itself."""

    def check(tokenizer, text, model=None):
        if not model:
            tokenizer.save(str(tmp_path / "tokenizer.json"))
        result = run(model or tmp_path, text)
        assert result.returncode == 0, result.stderr
        ids = json.loads(result.stdout)
        expected = tokenizer.encode(text, add_special_tokens=False)
        if ids != expected.ids:
            pairs = zip([*ids, None], [*expected.ids, None], strict=False)
            at = next(i for i, (ours, theirs) in enumerate(pairs) if ours != theirs)
            near = expected.offsets[min(at, len(expected.ids) - 1)][0]
            pytest.fail(f"id {at} differs, near {text[max(near - 10, 0) : near + 10]!a}")
        return ids

    return check


def with_steps(tables, *steps):
    tokenizer = Tokenizer(models.BPE(*tables))
    tokenizer.pre_tokenizer = pre.Sequence(list(steps))
    return tokenizer


def split_by(tables, step):
    return with_steps(tables, step, pre.ByteLevel(add_prefix_space=False, use_regex=False))


def with_added_tokens(tables, name):
    tokenizer = v.assemble(models.BPE(*tables), name)
    tokenizer.add_tokens([AddedToken("<|end|>", special=True)])
    tokenizer.add_tokens([AddedToken(s, normalized=False) for s in ["<think>", "<｜User｜>"]])
    return tokenizer, v.random_text(name, 6000, ["<|end|>", "<think>", "<｜User｜>", "<|end"])


@pytest.mark.parametrize("name", v.PRE_TOKENIZERS)
def test_real_pre_tokenizers(check, tables, name):
    check(*with_added_tokens(tables, name))


@pytest.mark.parametrize("name", v.PRE_TOKENIZERS)
def test_real_pre_tokenizers_by_gguf_name(check, tables, tmp_path, name):
    tokenizer, text = with_added_tokens(tables, name)
    v.write_gguf(tokenizer, name, tmp_path / "vocabulary.gguf")
    check(tokenizer, text, tmp_path / "vocabulary.gguf")


def test_granite_gguf_has_no_digit_split(check, tables, tmp_path):
    tokenizer, text = with_added_tokens(tables, "gpt-2")
    tokenizer.add_special_tokens(["<|start_of_role|>"])
    v.write_gguf(tokenizer, "refact", tmp_path / "vocabulary.gguf")
    check(tokenizer, text, tmp_path / "vocabulary.gguf")


@pytest.mark.parametrize(
    "step",
    [pre.Split(Regex(rf"\p{{{c}}}"), "removed") for c in CLASSES] + [pre.Punctuation("removed")],
    ids=[*CLASSES, "Punctuation"],
)
def test_unicode_version_of_classes(check, tables, step):
    check(split_by(tables, step), "".join(v.varied_characters()))


def test_unicode_version_of_normalization(check, tables):
    tokenizer = v.assemble(models.BPE(*tables), "gpt-2")
    tokenizer.normalizer = normalizers.NFKC()
    check(tokenizer, "\u0334".join(v.varied_characters()))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("pattern", [".", Regex(r"\s"), Regex(r"\p{L}*")], ids=["dot", "s", "L"])
def test_split_behaviors(check, tables, pattern, behavior, invert):
    check(split_by(tables, pre.Split(pattern, behavior, invert)), v.random_text(1, 1000))


@pytest.mark.parametrize(
    "pattern",
    [
        r"\w+|[^\w\s]+",
        r"\W\D",
        r"\d{,2}",
        r"[^\S\n]+",
        r"\P{L}+",
        r"^.|.$",
        r"[]\u4f60\v]",
        r"(?=e)",
        r"[\p{L}&&[^a-f]]+|[\p{N}&&[1-4]]{2}",
    ],
)
def test_pattern_syntax(check, tables, pattern):
    check(split_by(tables, pre.Split(Regex(pattern), "isolated")), v.random_text(2, 2000))


@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_steps_before_and_after_byte_level(check, tables, behavior):
    steps = [pre.Punctuation(behavior), pre.ByteLevel(add_prefix_space=True), pre.Digits(False)]
    check(with_steps(tables, *steps), v.random_text(3, 2000))


@pytest.mark.parametrize("forms", ["", "NFC", "NFD", "NFKC", "NFKD", "NFKD NFC", "NFC NFD"])
def test_normalizers(check, tables, forms):
    tokenizer = v.assemble(models.BPE(*tables), "gpt-2")
    tokenizer.normalizer = normalizers.Sequence([getattr(normalizers, f)() for f in forms.split()])
    check(tokenizer, v.random_text(4, 4000))


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("option", ["lstrip", "rstrip", "single_word", "special"])
def test_added_tokens(check, tables, option, normalized):
    tokenizer = v.assemble(models.BPE(*tables), "olmo")
    spellings = ["<a>", "<a><b>", "a><", "fox", "e\u0301", "世界"]
    tokenizer.add_tokens(
        [AddedToken(s, normalized=normalized, **{option: True}) for s in spellings]
    )
    tokenizer.add_tokens([AddedToken(s, normalized=not normalized) for s in ["  ", "   ", "<b>"]])
    check(tokenizer, v.random_text(5, 3000, [*spellings, "<b>", "é", " "] * 5))


@pytest.mark.parametrize("options", [{}, {"unk_token": "!"}, {"unk_token": "!", "fuse_unk": True}])
def test_bytes_missing_from_the_vocabulary(check, tables, options):
    def kept(token):
        return not set(token) & set("eÐŁĺ")

    ids = {token: i for token, i in tables[0].items() if kept(token)}
    merges = [merge for merge in tables[1] if kept("".join(merge))]
    check(v.assemble(models.BPE(ids, merges, **options), "gpt-2"), v.random_text(6, 2000))


def test_the_same_file_written_otherwise(check, tables, tmp_path):
    tokenizer, text = with_added_tokens(tables, "qwen2")
    document = json.loads(tokenizer.to_str())
    document["model"]["merges"] = [" ".join(merge) for merge in document["model"]["merges"]]
    document["model"]["vocab"]["!"] = float(document["model"]["vocab"]["!"])
    written = json.dumps(document, sort_keys=True, indent="\t").replace("\n", "\r\n")
    (tmp_path / "tokenizer.json").write_bytes(written.encode("utf-8-sig"))
    check(tokenizer, text, tmp_path)


@pytest.mark.parametrize("unit", ["the", " ", "\n", "1", "\u0307\u0323"])
def test_long_runs(check, tables, unit):
    check(v.assemble(models.BPE(*tables), "qwen35"), "a" + unit * 60_000 + "b")


def test_empty_text(check, tables):
    assert check(with_steps(tables, pre.ByteLevel(add_prefix_space=True)), "") == []


def test_text_that_is_not_utf8(run, tables, tmp_path):
    v.assemble(models.BPE(*tables), "gpt-2").save(str(tmp_path / "tokenizer.json"))
    result = run(tmp_path, b"caf\xe9 au lait")
    assert (result.returncode, result.stdout) == (1, "")
    assert "UTF-8 at byte 3" in result.stderr


def test_a_gguf_file_may_ask_for_nfc(check, tables, tmp_path):
    tokenizer = v.assemble(models.BPE(*tables), "gpt-2")
    v.write_gguf(tokenizer, "gpt-2", tmp_path / "plain.gguf")
    asked = {"tokenizer.ggml.normalizer.nfc": True}
    model = with_metadata(tmp_path / "plain.gguf", tmp_path / "nfc.gguf", asked)
    tokenizer.normalizer = normalizers.NFC()
    check(tokenizer, "re\u0301sume\u0301 a\u0300", model)


def test_unknown_gguf_pre_tokenizer(run, tables, tmp_path):
    v.write_gguf(v.assemble(models.BPE(*tables), "gpt-2"), "viking", tmp_path / "vocabulary.gguf")
    result = run(tmp_path / "vocabulary.gguf", "hello")
    assert result.returncode == 1
    assert "'viking'" in result.stderr


def check_cases(check, tokenizer, cases, model):
    """llama.cpp's cases, in one run: an added token between them keeps them apart."""
    texts = Path(f"{cases}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{cases}.out").read_text().splitlines()
    between, token = max(tokenizer.get_added_tokens_decoder().items())
    expected = [i for line in lines for i in [*map(int, line.split()), between]]
    text = "".join(text + token.content for text in texts) + v.random_text(7, 10_000)
    assert check(tokenizer, text, model)[: len(expected)] == expected


@needs_shared
def test_olmoe(check):
    folder = MODELS / "OLMoE-1B-7B-0924"
    text = v.random_text(8, 20_000, ["|||IP_ADDRESS|||", "<|endoftext|>", " " * 30])
    check(Tokenizer.from_file(str(folder / "tokenizer.json")), text, folder)


@needs_shared
def test_qwen(check):
    folder = MODELS / "Qwen3-30B-A3B"
    tokenizer = v.rebuild_qwen(folder)
    for model in (None, folder):
        check_cases(check, tokenizer, folder / "ggml-vocab-qwen2.gguf", model)


@needs_shared
@pytest.mark.parametrize(
    "name", ["DeepSeek-V2-Lite/ggml-vocab-deepseek-llm.gguf", "granite-3.x/ggml-vocab-refact.gguf"]
)
def test_real_gguf_vocabularies(check, name):
    tokenizer = v.rebuild_from_gguf(MODELS / name)
    for model in (None, MODELS / name):
        check_cases(check, tokenizer, MODELS / name, model)
