"""Records what transformers computes from the demo model's dequantized weights, in float32.

Usage: train_oracle.py FOLDER OUTPUT

transformers skips MTP heads, so the head is put together here from its layers and norms.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mlx_fixture import dequantized
from torch import Tensor
from train_export import TRUNK_PREFIX, is_shifted_norm
from train_network import Weights, under
from transformers import AutoTokenizer, Qwen3_5MoeForCausalLM, Qwen3_5MoeTextConfig
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe as qwen

_SCORED = "def mean(values):\n    return sum(values) / len(values)\n"
_QUESTIONS = (
    "What does os.walk do?",
    "Write a function: Return the lines of a file, sorted by length.",
)
_OPENINGS = (
    "import os\nimport sys\n\n\nclass Reader:\n",
    "A generator is a function that",
    "def parse_header(line):\n",
    "class QueueTests(unittest.TestCase):\n",
)
_TOKENS = 128
_DRAFT_COUNTS = (1, 3)


def _original_weights(folder: Path) -> Weights:
    arrays = dequantized(folder) | dequantized(folder, "mtp.safetensors")
    stored = {n.removeprefix(TRUNK_PREFIX): torch.from_numpy(a) for n, a in arrays.items()}
    weights = {}
    for name, tensor in stored.items():
        block, _, projection = name.partition(".switch_mlp.")
        if projection == "gate_proj.weight":
            up = stored[name.replace("gate_proj", "up_proj")]
            weights[f"{block}.experts.gate_up_proj"] = torch.cat([tensor, up], 1)
        elif projection == "down_proj.weight":
            weights[f"{block}.experts.down_proj"] = tensor
        elif name.endswith("conv1d.weight"):
            weights[name] = tensor.mT
        elif not projection and not name.endswith((".scales", ".biases")):
            weights[name] = tensor - 1 if is_shifted_norm(name) else tensor
    return weights


class _Head(torch.nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width = config.hidden_size
        self.pre_fc_norm_embedding, self.pre_fc_norm_hidden, self.norm = (
            qwen.Qwen3_5MoeRMSNorm(width, config.rms_norm_eps) for _ in range(3)
        )
        self.fc = torch.nn.Linear(2 * width, width, bias=False)
        layer = qwen.Qwen3_5MoeDecoderLayer(config, config.layer_types.index("full_attention"))
        self.layers = torch.nn.ModuleList([layer])

    def forward(self, trunk: Any, states: Tensor, next_ids: list[int]) -> Tensor:
        """The last position's output, with nothing cached."""
        embedded = self.pre_fc_norm_embedding(trunk.embed_tokens(torch.tensor(next_ids)))
        x = self.fc(torch.cat([embedded, self.pre_fc_norm_hidden(states)], -1))[None]
        count = len(next_ids)
        angles = trunk.rotary_emb(x, torch.arange(count).expand(3, 1, count))
        mask = torch.full((count, count), -torch.inf).triu(1)[None, None]
        return self.norm(self.layers[0](x, angles, attention_mask=mask))[0, -1:]


def _acceptance(model: Any, head: _Head, ids: list[int], known: int, most: int) -> dict[str, int]:
    """Replays the decoding of `ids` from `known` of them on, with `most` drafts a step."""
    trunk_states = model.model(torch.tensor([ids]), use_cache=False).last_hidden_state[0]
    drafted = accepted = 0
    while known < len(ids):
        wanted = min(most, len(ids) - known - 1)  # each step adds a token of the trunk's own
        drafted += wanted
        states = trunk_states[: known - 1]
        for _ in range(wanted):
            state = head(model.model, states, ids[1:known])
            if model.lm_head(state).argmax() != ids[known]:
                break
            states, known, accepted = torch.cat([states, state]), known + 1, accepted + 1
        known += 1
    return {"drafted": drafted, "accepted": accepted}


def _reply(model: Any, head: _Head, prompt: list[int]) -> dict[str, Any]:
    ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=_TOKENS)[
        0
    ].tolist()
    counts = {n: _acceptance(model, head, ids, len(prompt) + 1, n) for n in _DRAFT_COUNTS}
    return {"ids": prompt, "greedy": ids[len(prompt) :], "drafts": counts}


def main(folder: Path, output: Path) -> None:
    torch.set_grad_enabled(False)
    text_config = json.loads((folder / "config.json").read_text())["text_config"]
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    config = Qwen3_5MoeTextConfig(**text_config | eager | {"dtype": "float32"})
    weights = _original_weights(folder)
    model, head = Qwen3_5MoeForCausalLM(config).eval(), _Head(config).eval()
    model.load_state_dict({n: w for n, w in weights.items() if not n.startswith("mtp.")})
    head.load_state_dict(under(weights, "mtp."))

    tokenizer = AutoTokenizer.from_pretrained(folder)
    chats = [
        tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], tokenize=False, add_generation_prompt=True
        )
        for question in _QUESTIONS
    ]
    replies = [
        {"prompt": text} | _reply(model, head, tokenizer.encode(text))
        for text in (*chats, *_OPENINGS)
    ]
    ids = tokenizer.encode(_SCORED)
    output.mkdir(parents=True, exist_ok=True)
    np.save(output / "logits.npy", model(torch.tensor([ids])).logits[0].numpy())
    facts = {"text": _SCORED, "ids": ids, "replies": replies}
    (output / "recorded.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
