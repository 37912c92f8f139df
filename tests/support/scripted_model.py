"""A checkpoint that answers every prompt with the same words, whatever they need to be."""

import json

import numpy as np
from tensor_files import Tensor
from tiny_models import Tiny, edit_json

_END_OF_TURN = 2
# What writes to the residual stream.
_OUTPUTS = (
    "o_proj.weight",
    "out_proj.weight",
    "down_proj.weight",
    "down_proj",
    "value_proj.weight",
)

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


def float_tensor(array):
    return Tensor("F32", array.shape, array.astype("<f4").tobytes())


def scripted_model(
    parent,
    pieces,
    then=None,
    template=_TEMPLATE,
    special=(),
    base="qwen3",
    convert=lambda _, tensor: tensor,
):
    """Each piece becomes a token that the next one follows; any other is followed by the first.

    The last is followed by the end of the turn, or by the piece whose index is `then`.
    `convert` has the last word on each tensor.
    """
    tiny = Tiny(base)
    tokenizer = json.loads((tiny.folder / "tokenizer.json").read_text())
    ids = [len(tokenizer["model"]["vocab"]) + i for i in range(len(pieces))]
    vocabulary = ids[-1] + 1

    def edit(tensors):
        embedding = next(name for name in tensors if name.endswith("embed_tokens.weight"))
        width = tensors[embedding].shape[1]
        state = np.zeros(vocabulary, int)
        state[ids] = range(1, len(ids) + 1)
        head = np.zeros((vocabulary, width))
        head[[*ids, _END_OF_TURN if then is None else ids[then]], range(len(ids) + 1)] = 100
        silent = {
            name: float_tensor(np.zeros(tensor.shape))
            for name, tensor in tensors.items()
            if name.endswith(_OUTPUTS)
        }
        tensors |= silent
        tensors[embedding] = float_tensor(np.eye(width)[state])
        tensors["lm_head.weight"] = float_tensor(head)
        if "model.norm.weight" in tensors:
            tensors["model.norm.weight"] = float_tensor(np.ones(width))
        return {name: convert(name, tensor) for name, tensor in tensors.items()}

    folder = tiny.rewrite(parent, edit)
    added = tokenizer["added_tokens"]
    added += [
        added[0] | {"id": i, "content": p, "special": p in special}
        for i, p in zip(ids, pieces, strict=True)
    ]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config)["vocab_size"] = vocabulary
    edit_json(folder / "config.json", **config)
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return folder


def random_model(parent):
    """Random weights under the same template."""
    folder = Tiny("qwen3_moe").copy(parent)
    edit_json(folder / "tokenizer_config.json", chat_template=_TEMPLATE)
    return folder
