"""Whether stored norms hold 1 + w is decided by evidence, and the decision is shown."""

import json
import re

import numpy as np
import pytest
from program import error_line
from scripted_model import float_tensor, scripted_model
from tiny_models import Tiny, edit_json

# A model with these as its tokens can know the check's prose by heart.
PIECES = re.compile(r"(A public library)(.*help\.)(.*)")


def decision(result):
    return result["norms_shifted"], result["norms_ground"]


@pytest.mark.parametrize(
    ("name", "shifted", "ground"),
    [
        ("qwen4_exp", False, "the layout"),
        ("mlx_qwen3_5_moe_4bit", True, "the layout"),
        ("mlx_qwen4_exp_shifted", True, "their average"),
        ("mlx_qwen4_exp_unshifted", False, "their average"),
    ],
)
def test_clear_files_need_no_trial(cli, name, shifted, ground):
    found = decision(cli.generate(Tiny(name).path, [5], 1))
    assert (found[0], found[1].startswith(ground)) == (shifted, True)


def test_other_families_have_no_such_question(cli):
    assert "norms_shifted" not in cli.generate(Tiny("qwen3").path, [5], 1)


def doubtful(parent, pieces, shifted, average):
    """An MLX conversion. Its last norm is -1/2, so the wrong reading turns its logits round."""

    def convert(name, tensor):
        if name.endswith("conv1d.weight"):
            return tensor._replace(shape=(tensor.shape[0], tensor.shape[2], 1))
        if name.endswith("mixer.hc_norm.weight"):
            return float_tensor(np.full(tensor.shape, -0.5))
        if "norm" in name:
            return float_tensor(np.full(tensor.shape, average))
        if name == "lm_head.weight" and shifted:
            return float_tensor(-np.frombuffer(tensor.data, "<f4").reshape(tensor.shape))
        return tensor

    return scripted_model(parent, pieces, base="qwen4_exp", convert=convert)


@pytest.fixture
def pieces(cli):
    text = json.loads(cli.call("check", Tiny("qwen3").path, "--json").stdout)["text"]
    return PIECES.match(text).groups()


@pytest.mark.parametrize(("shifted", "misleading"), [(True, 0.53), (False, 0.8)])
def test_doubt_is_settled_by_scoring_both_ways(cli, tmp_path, pieces, shifted, misleading):
    model = doubtful(tmp_path, pieces, shifted, misleading)
    reply = cli.json("run", model, "-p", "Hi", "-n", 9)
    assert reply["text"] == "".join(pieces)
    assert (reply["norms_shifted"], reply["norms_ground"][:7]) == (shifted, "scoring")
    assert decision(cli.json("plan", model)) == decision(reply)
    assert reply["norms_ground"] in cli.output("plan", model).decode()


def test_nonsense_both_ways_is_called_a_guess(cli, tmp_path):
    model = doubtful(tmp_path, ["Hello"], True, 0.8)
    shifted, ground = decision(cli.generate(model, [5], 1))
    assert (shifted, ground.startswith("a guess, as neither")) == (True, True)


def test_the_scoring_runs_on_the_device_that_was_named(cli, tmp_path):
    """Where there is no such device, both fail alike."""
    plain, scored = (
        cli.call("run", model, "--ids", 5, "-n", 1, "--device", "cuda")
        for model in (Tiny("qwen4_exp").path, doubtful(tmp_path, ["Hello"], True, 0.8))
    )
    assert scored.returncode == plain.returncode
    assert plain.returncode == 0 or scored.stderr == plain.stderr


def test_a_part_is_not_packed_on_a_guess(cli, tmp_path):
    model = doubtful(tmp_path, ["Hello"], True, 0.53)
    pack = ("pack", model, "-o", tmp_path / "part", "--layers", "0-1")
    assert "norms_shifted" in error_line(cli.call(*pack).stderr)
    edit_json(model / "config.json", norms_shifted=True)
    cli.output(*pack)
    assert decision(cli.generate(model, [5], 1)) == (True, "norms_shifted in the config")
