"""A checkpoint that answers every prompt with the same words, whatever they need to be."""

import json

import numpy as np
from tensor_files import Tensor
from tiny_models import Tiny, edit_json

_END_OF_TURN = 2

# Reasoning and tool calls are spelled as Qwen3 spells them.
_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Write calls in <tool_call></tool_call> tags. {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{{ {"name": call.function.name, "arguments": call.function.arguments} | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"""


def _tensor(array):
    return Tensor("F32", array.shape, array.astype("<f4").tobytes())


def scripted_model(parent, pieces, then=None, template=_TEMPLATE):
    """Each piece becomes a token that the next one follows; any other is followed by the first.

    The last is followed by the end of the turn, or by the piece whose index is `then`.
    """
    tiny = Tiny("qwen3")
    tokenizer = json.loads((tiny.folder / "tokenizer.json").read_text())
    ids = [len(tokenizer["model"]["vocab"]) + i for i in range(len(pieces))]
    vocabulary = ids[-1] + 1

    def edit(tensors):
        width = tensors["model.norm.weight"].shape[0]
        state = np.zeros(vocabulary, int)
        state[ids] = range(1, len(ids) + 1)
        head = np.zeros((vocabulary, width))
        head[[*ids, _END_OF_TURN if then is None else ids[then]], range(len(ids) + 1)] = 100
        silent = {
            name: _tensor(np.zeros(tensor.shape))
            for name, tensor in tensors.items()
            if name.endswith(("o_proj.weight", "down_proj.weight"))
        }
        return tensors | {
            **silent,
            "model.embed_tokens.weight": _tensor(np.eye(width)[state]),
            "model.norm.weight": _tensor(np.ones(width)),
            "lm_head.weight": _tensor(head),
        }

    folder = tiny.rewrite(parent, edit)
    added = tokenizer["added_tokens"]
    added += [
        added[0] | {"id": i, "content": p, "special": False}
        for i, p in zip(ids, pieces, strict=True)
    ]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    edit_json(folder / "config.json", vocab_size=vocabulary)
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return folder


def random_model(parent):
    """Random weights under the same template."""
    folder = Tiny("qwen3_moe").copy(parent)
    edit_json(folder / "tokenizer_config.json", chat_template=_TEMPLATE)
    return folder
