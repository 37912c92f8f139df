"""The trained model in models/demo, against what tools/train_oracle.py recorded."""

import json
from collections import Counter

import numpy as np
import pytest
from program import ROOT, not_sanitized

MODEL, RECORDS = ROOT / "models/demo", ROOT / "tests/fixtures/demo"
EXPECTED = json.loads((RECORDS / "recorded.json").read_text())
REPLIES = EXPECTED["replies"]
GREEDY = ("--temperature", 0, "--ignore-eos", "--precision", "f32")


def test_logits(cli):
    logits = cli.logits(MODEL, EXPECTED["ids"], "--precision", "f32")
    expected = np.load(RECORDS / "logits.npy")
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3, strict=True)


@not_sanitized
def test_answers_a_question(cli):
    reply = cli.json("run", MODEL, "-p", "What does os.walk do?", *GREEDY, "--max-tokens", 128)
    assert reply["ids"] == REPLIES[0]["greedy"]


def test_stays_under_8_mb():
    assert sum(path.stat().st_size for path in MODEL.iterdir()) < 8_000_000


@pytest.mark.parametrize("drafts", ["1", "3"])
@not_sanitized
def test_acceptance_is_pytorchs(cli, drafts):
    options = (*GREEDY, "--draft", "mtp", "--draft-tokens", drafts)
    ours, theirs = Counter(), Counter()
    for expected in REPLIES[:3]:
        reply = cli.generate(MODEL, expected["ids"], len(expected["greedy"]), *options)
        assert reply["ids"] == expected["greedy"]
        ours.update({name: reply["stats"][name] for name in ("drafted", "accepted")})
        theirs.update(expected["drafts"][drafts])
    rate = theirs["accepted"] / theirs["drafted"]
    assert ours["accepted"] / ours["drafted"] == pytest.approx(rate, abs=0.02)
