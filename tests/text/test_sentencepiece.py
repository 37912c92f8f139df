"""BPE over characters with byte fallback, beside `tokenizers` and `sentencepiece`."""

import io
import json
import re

import gguf
import jsonschema
import pytest
import sentencepiece
import vocabularies as v
from serving import CHAT, COMPLETIONS, serving, simple
from tiny_models import Tiny
from tokenizers import AddedToken, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre
from transformers.tokenization_utils_base import generate_merges

MARKS = ["<s>", "</s>", "<s> ", "▁", "<0x41>"]
TEXTS = ["", " ", "the", " the", "<s>the", v.random_text(1, 3000, MARKS)]


def train(size=1200, lines=None, **options):
    model = io.BytesIO()
    plain = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "split_by_whitespace": False,
        "split_by_unicode_script": False,
        "character_coverage": 0.98,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines or [v.random_text(seed, 8) for seed in range(1000)]),
        model_writer=model,
        vocab_size=size,
        minloglevel=2,
        num_threads=1,
        **plain | options,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.fixture(scope="module")
def trained():
    return train()


def converted(model, normalizer, pre_tokenizer, byte_fallback=True):
    ids = {model.id_to_piece(i): i for i in range(len(model))}
    scores = {piece: model.get_score(i) for piece, i in ids.items()}
    bpe = models.BPE(ids, generate_merges(ids, scores), unk_token="<unk>", fuse_unk=True)
    bpe.byte_fallback = byte_fallback
    tokenizer = Tokenizer(bpe)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokenizer


def assert_same(cli, model, encode, texts=TEXTS):
    for text in texts:
        (cli.home / "text").write_bytes(text.encode())
        assert json.loads(cli.output("tokenize", model, "--file", cli.home / "text")) == encode(
            text
        )


ESCAPE = normalizers.Replace(" ", "▁")
PREPEND = normalizers.Sequence([normalizers.Prepend("▁"), ESCAPE])
PIPELINES = {
    "prepend": (PREPEND, None),
    "replace": (ESCAPE, pre.Split(" ", "merged_with_previous")),
    "first": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "always": (normalizers.NFKC(), pre.Metaspace(prepend_scheme="always", split=True)),
    "never": (None, pre.Metaspace(prepend_scheme="never", split=False)),
    "digits": (None, pre.Sequence([pre.Digits(True), pre.Metaspace(prepend_scheme="first")])),
    "no fallback": (ESCAPE, None, False),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_tokenizer_json(cli, tmp_path, trained, name):
    tokenizer = converted(trained, *PIPELINES[name])
    tokenizer.add_tokens([AddedToken("fox", normalized=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_same(cli, tmp_path, lambda text: tokenizer.encode(text).ids)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_dummy_prefix": False, "user_defined_symbols": ["fox", "▁▁"], "byte_fallback": False},
    ],
)
def test_tokenizer_model(cli, tmp_path, options):
    model = train(**options)
    (tmp_path / "tokenizer.model").write_bytes(model.serialized_model_proto())
    assert_same(cli, tmp_path, model.encode, [*TEXTS[:4], v.random_text(2, 3000, ["▁", "<0x41>"])])


@pytest.mark.parametrize("legacy", [False, True])
def test_added_tokens_of_a_tokenizer_model(cli, tmp_path, trained, legacy):
    (tmp_path / "tokenizer.model").write_bytes(trained.serialized_model_proto())
    added = {1: "<s>", len(trained): "<|end|>"}
    listed = {i: {"content": text, "special": True} for i, text in added.items()}
    config = {"legacy": legacy, "added_tokens_decoder": listed}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    metaspace = pre.Metaspace(prepend_scheme="always" if legacy else "first", split=False)
    tokenizer = converted(trained, None, metaspace)
    tokenizer.add_special_tokens(["<|end|>"])
    assert_same(cli, tmp_path, lambda text: tokenizer.encode(text).ids, ["the<s>fox<|end|>a</s>"])


@pytest.mark.parametrize("kind", ["scores", "merges"])
def test_gguf(cli, tmp_path, trained, kind):
    tokenizer = converted(trained, PREPEND if kind == "scores" else ESCAPE, None)
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    writer.add_token_list([trained.id_to_piece(i) for i in range(len(trained))])
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (len(trained) - len(kinds)))
    writer.add_tokenizer_model("llama" if kind == "scores" else "gemma4")
    if kind == "scores":
        writer.add_token_scores([trained.get_score(i) for i in range(len(trained))])
    else:
        merges = json.loads(tokenizer.to_str())["model"]["merges"]
        writer.add_token_merges([" ".join(merge) for merge in merges])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert_same(cli, tmp_path / "vocabulary.gguf", lambda text: tokenizer.encode(text).ids)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model_type": "unigram", "hard_vocab_limit": False}, "Unigram"),
        ({"remove_extra_whitespaces": True}, "remove_extra_whitespaces"),
    ],
)
def test_other_models_are_refused_by_name(cli, tmp_path, options, named):
    model = train(270, ["abc abd"], **options)
    (tmp_path / "tokenizer.model").write_bytes(model.serialized_model_proto())
    assert named in cli.failure("tokenize", tmp_path, "-p", "a")


def test_a_model_that_is_cut_short(cli, tmp_path, trained):
    (tmp_path / "tokenizer.model").write_bytes(trained.serialized_model_proto()[:5000])
    assert "cut short" in cli.failure("tokenize", tmp_path, "-p", "a")


def test_a_packed_model_decodes_streams_and_keeps_to_a_schema(cli, tmp_path):
    folder = Tiny("qwen3_moe").copy(tmp_path)
    model = train(277, ["the hat", "the other", "that hen", "a tree"])
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(model.serialized_model_proto())
    template = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    cli.output("pack", folder, "-o", tmp_path / "packed")
    text = " the hat\n你好 😀"
    schema = {"type": "array", "items": {"enum": [text, "é"]}, "minItems": 2, "maxItems": 2}
    wanted = {"type": "json_schema", "json_schema": {"name": "form", "schema": schema}}
    with serving(cli, tmp_path / "packed") as server:
        assert server.json("/tokenize", {"content": text})["tokens"] == model.encode(text)
        assert server.json("/detokenize", {"tokens": model.encode(text)})["content"] == text
        for seed in range(4):
            more = {"temperature": 2, "seed": seed, "ignore_eos": False, "response_format": wanted}
            reply = server.text(CHAT, simple(CHAT, tokens=400, stream=seed % 2 == 1, **more))
            jsonschema.validate(json.loads(reply), schema)
        # A chat's answer loses the space before its first word, and a completion keeps it.
        word = next(i for i in range(len(model)) if re.fullmatch("▁.+", model.id_to_piece(i)))
        biased = {"tokens": 2, "logit_bias": {word: 100}}
        assert server.text(CHAT, simple(CHAT, **biased)) == model.decode([word, word])
        assert server.text(COMPLETIONS, simple(COMPLETIONS, **biased)) == " " + model.decode(
            [word, word]
        )
        scored = server.json(COMPLETIONS, simple(COMPLETIONS, logprobs=0, **biased))["choices"][0]
        assert scored["logprobs"]["tokens"] == [model.id_to_piece(word).replace("▁", " ")] * 2
