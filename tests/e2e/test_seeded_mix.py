"""The same bits under random mixes of threads, chunks, caches, drafts, restores and ranks.

A few models run by default. `MOESTREAM_SEEDS="1 2 3"` runs every fixture, draft head and weight
type once for each seed.
"""

import os
import random
import re

import pytest
from program import DEVICE, ROOT, id_list
from ranks import Ranks, needs_mpi
from tiny_models import ALL, HEADS, Tiny
from type_models import VOCABULARY, gguf_twins, safetensors_twins, schemes

HASHES = ("logits_sha256", "hidden_sha256", "state_sha256")
TYPE_TABLE = (ROOT / "src/quant/types.h").read_text().partition("#define MOE_GGUF_TYPES")[2]
GGUF_TYPES = [*re.findall(r"^ +X\((\w+),", TYPE_TABLE, re.MULTILINE), "F16", "BF16", "F8_E4M3"]
MODELS = [
    *(("fixture", name) for name in ALL),
    *(("head", name) for name in HEADS),
    *(("gguf", name) for name in GGUF_TYPES),
    *(("safetensors", name) for name in schemes()),
]
SEEDS = os.environ.get("MOESTREAM_SEEDS", "").split()
CASES = [(*model, seed) for seed in SEEDS for model in MODELS] or [
    (*model, "0") for model in random.Random(0).sample(MODELS, 6)
]


def make(kind, name, folder):
    """The model's path, the ids that it takes, and the experts that a token picks in a layer."""
    if kind in ("gguf", "safetensors"):
        twins = gguf_twins if kind == "gguf" else safetensors_twins
        return twins(folder, [name])[0], range(VOCABULARY), 2
    tiny = Tiny(name)
    if kind == "head":
        return tiny.with_head(folder), tiny.ids, tiny.picks and tiny.picks + 1  # as DSpark does
    return tiny.path, tiny.ids, tiny.picks


def arrangement(dice, picks):
    choices = {
        "--threads": [1, 2, 3, 5],
        "--chunk": [None, 1, dice.randint(2, 16), dice.randint(17, 130)],
        "--expert-cache": [None, picks, picks + dice.randint(1, 12)] if picks else [None],
        "--stream-layers": [None, None, 1, 2],
        "--look-ahead": [None, "off"],
        "--io": [None, "pread", "buffered"],
        "--memory": [None, "2G"] if DEVICE == "cpu" else [None],
    }
    chosen = {option: dice.choice(values) for option, values in choices.items()}
    return [word for option, value in chosen.items() if value for word in (option, value)]


def cluster(dice, cli, model):
    """The program on one rank or several, and the options that go with it."""
    if DEVICE != "cpu" or needs_mpi.args[0] or dice.random() < 0.7:
        return cli, []
    layers = cli.json("verify", model)["layers"]
    cuts = [1] if "loop" in str(model) else range(1, layers)  # a loop stays on one rank
    cuts = sorted(dice.sample(cuts, min(len(cuts), dice.randint(1, 2))))
    ranges = zip([0, *cuts], [*cuts, layers], strict=True)
    split = ",".join(f"{first}-{end - 1}" for first, end in ranges)
    return Ranks(cli.home, len(cuts) + 1), ["--split", split]


@pytest.mark.parametrize(("kind", "name", "seed"), CASES)
def test_a_mix_gives_the_bits_of_a_plain_run(cli, tmp_path, kind, name, seed):
    dice = random.Random(f"{kind} {name} {seed}")
    (folder := tmp_path / name).mkdir()
    model, ids, picks = make(kind, name, folder)
    # Few distinct tokens, so that lookup finds something to draft.
    prompt = dice.choices(dice.sample(ids, dice.choice([4, 16])), k=dice.randint(2, 200))
    numerics = ["--precision", dice.choice(["fast", "fast", "f32"])]
    numerics += ["--kv-bits", dice.choice([16, 16, 8])]
    sampling = ["--temperature", dice.choice([0, 0.7]), "--seed", dice.randrange(1000)]
    plain = [*numerics, "--threads", 1, "--draft", "off"]

    def generate(program, *options):
        return program.generate(model, prompt, 24, *sampling, "--ignore-eos", *options)["ids"]

    def score(program, text, *options):
        result = program.json("score", model, "--ids", id_list(text), *options)
        return [result[key] for key in HASHES], result["stats"]["cached_tokens"]

    reply = generate(cli, *plain)
    # A model may pick the token that stands for an image, which a text may not hold.
    text = prompt + [token if token in ids or token < 256 else prompt[0] for token in reply]
    expected, _ = score(cli, text, *plain)

    # The draft head and the split are part of the prompt cache's key, so all the runs share them.
    program, shared = cluster(dice, cli, model)
    shared += [*numerics, "--cache-dir", tmp_path / "cache"]
    shared += ["--draft", "mtp" if kind == "head" else dice.choice(["lookup", "auto"])]
    shared += ["--draft-tokens", dice.randint(1, 9)]
    part = dice.randint(dice.choice([1, len(prompt)]), len(text) - 1)
    assert generate(program, *shared, *arrangement(dice, picks)) == reply
    # The first score adds hidden states to the pages that the reply left. The second restores both.
    score(program, text[:part], *shared, *arrangement(dice, picks))
    assert score(program, text, *shared, *arrangement(dice, picks)) == (expected, part)
    assert generate(program, *shared, *arrangement(dice, picks)) == reply
