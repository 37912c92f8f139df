"""The demo model's forward pass, in a form that trains quickly: every shape is fixed.

Weights have the names and conventions of transformers' Qwen3_5MoeForCausalLM, plus `mtp.*`.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from train_corpus import VOCABULARY

Weights = dict[str, Tensor]

HIDDEN, LAYERS, ATTENTION_EVERY = 192, 8, 4
HEADS, KV_HEADS, HEAD_WIDTH, ROTATED, THETA = 3, 1, 64, 16, 10000
KEY_HEADS, VALUE_HEADS, STATE_WIDTH, TAPS = 3, 6, 32, 4
EXPERTS, PICKS, EXPERT_WIDTH = 32, 4, 64
EPSILON = 1e-6
GROUP = 64
CHUNK = 64  # of the delta rule; sequences are a multiple of it

LAYER_TYPES = [
    "linear_attention" if (layer + 1) % ATTENTION_EVERY else "full_attention"
    for layer in range(LAYERS)
]
TEXT_CONFIG: dict[str, Any] = {
    "model_type": "qwen3_5_moe_text",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "hidden_act": "silu",
    "rms_norm_eps": EPSILON,
    "num_hidden_layers": LAYERS,
    "full_attention_interval": ATTENTION_EVERY,
    "layer_types": LAYER_TYPES,
    "max_position_embeddings": 4096,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_WIDTH,
    "attn_output_gate": True,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": THETA,
        "partial_rotary_factor": ROTATED / HEAD_WIDTH,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    },
    "linear_num_key_heads": KEY_HEADS,
    "linear_num_value_heads": VALUE_HEADS,
    "linear_key_head_dim": STATE_WIDTH,
    "linear_value_head_dim": STATE_WIDTH,
    "linear_conv_kernel_dim": TAPS,
    "num_experts": EXPERTS,
    "num_experts_per_tok": PICKS,
    "moe_intermediate_size": EXPERT_WIDTH,
    "shared_expert_intermediate_size": EXPERT_WIDTH,
    "mtp_num_hidden_layers": 1,
    "tie_word_embeddings": False,
}


def _random(*shape: int, deviation: float = 0.03) -> Tensor:
    return torch.randn(shape) * deviation


def _initial_layer(prefix: str, kind: str) -> Weights:
    layer = {
        "input_layernorm.weight": torch.zeros(HIDDEN),
        "post_attention_layernorm.weight": torch.zeros(HIDDEN),
        "mlp.gate.weight": _random(EXPERTS, HIDDEN),
        "mlp.experts.gate_up_proj": _random(EXPERTS, 2 * EXPERT_WIDTH, HIDDEN),
        "mlp.experts.down_proj": _random(EXPERTS, HIDDEN, EXPERT_WIDTH),
        "mlp.shared_expert.gate_proj.weight": _random(EXPERT_WIDTH, HIDDEN),
        "mlp.shared_expert.up_proj.weight": _random(EXPERT_WIDTH, HIDDEN),
        "mlp.shared_expert.down_proj.weight": _random(HIDDEN, EXPERT_WIDTH),
        "mlp.shared_expert_gate.weight": _random(1, HIDDEN),
    }
    if kind == "full_attention":
        layer |= {
            "self_attn.q_proj.weight": _random(2 * HEADS * HEAD_WIDTH, HIDDEN),
            "self_attn.k_proj.weight": _random(KV_HEADS * HEAD_WIDTH, HIDDEN),
            "self_attn.v_proj.weight": _random(KV_HEADS * HEAD_WIDTH, HIDDEN),
            "self_attn.o_proj.weight": _random(HIDDEN, HEADS * HEAD_WIDTH, deviation=0.01),
            "self_attn.q_norm.weight": torch.zeros(HEAD_WIDTH),
            "self_attn.k_norm.weight": torch.zeros(HEAD_WIDTH),
        }
    else:
        values = VALUE_HEADS * STATE_WIDTH
        channels = 2 * KEY_HEADS * STATE_WIDTH + values
        layer |= {
            "linear_attn.in_proj_qkv.weight": _random(channels, HIDDEN),
            "linear_attn.in_proj_z.weight": _random(values, HIDDEN),
            "linear_attn.in_proj_a.weight": _random(VALUE_HEADS, HIDDEN),
            "linear_attn.in_proj_b.weight": _random(VALUE_HEADS, HIDDEN),
            "linear_attn.conv1d.weight": _random(channels, 1, TAPS, deviation=0.3),
            "linear_attn.A_log": torch.zeros(VALUE_HEADS),
            "linear_attn.dt_bias": torch.linspace(-5, 0, VALUE_HEADS),  # memories long to short
            "linear_attn.norm.weight": torch.ones(STATE_WIDTH),
            "linear_attn.out_proj.weight": _random(HIDDEN, values, deviation=0.01),
        }
    return {prefix + name: tensor for name, tensor in layer.items()}


def initial_weights() -> Weights:
    weights = {
        "model.embed_tokens.weight": _random(VOCABULARY, HIDDEN, deviation=0.3),
        "lm_head.weight": _random(VOCABULARY, HIDDEN),
        "mtp.fc.weight": _random(HIDDEN, 2 * HIDDEN),
    }
    for norm in ("model.norm", "mtp.norm", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden"):
        weights[f"{norm}.weight"] = torch.zeros(HIDDEN)
    for index, kind in enumerate(LAYER_TYPES):
        weights |= _initial_layer(f"model.layers.{index}.", kind)
    return weights | _initial_layer("mtp.layers.0.", "full_attention")


def stored_bits(name: str, tensor: Tensor) -> int | None:
    """mlx-lm's choice: 8 bits for the routers, 4 for other matrices, and the rest left float."""
    if tensor.ndim < 2 or tensor.shape[-1] % GROUP:
        return None
    return 8 if name.endswith(("mlp.gate.weight", "shared_expert_gate.weight")) else 4


def quantize(matrix: Tensor, bits: int) -> tuple[Tensor, Tensor, Tensor]:
    """Codes [..., groups, GROUP], with a scale and a bias a group that are exact in bfloat16."""
    groups = matrix.bfloat16().float().unflatten(-1, (-1, GROUP))
    bias, top = groups.aminmax(dim=-1, keepdim=True)
    scale = ((top - bias) / (2**bits - 1)).clamp(min=1e-8).bfloat16().float()
    return ((groups - bias) / scale).round().clamp(0, 2**bits - 1), scale, bias


def as_stored(weights: Weights) -> Weights:
    """The values that the model's file will hold, with gradients passing straight through."""
    result = dict(weights)
    for name, tensor in weights.items():
        if bits := stored_bits(name, tensor):
            codes, scale, bias = quantize(tensor.detach(), bits)
            result[name] = (codes * scale + bias).flatten(-2) + (tensor - tensor.detach())
    return result


def under(weights: Weights, prefix: str) -> Weights:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in weights.items()
        if name.startswith(prefix)
    }


def _norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x.float(), weight.shape, 1 + weight, EPSILON)


def _unit(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + EPSILON)


def _rotate(x: Tensor) -> Tensor:
    rates = torch.exp(torch.arange(0, ROTATED, 2, device=x.device) * (-math.log(THETA) / ROTATED))
    angles = torch.arange(x.shape[-2], device=x.device)[:, None] * rates
    cos, sin = angles.cos(), angles.sin()
    a, b, rest = x.split([ROTATED // 2, ROTATED // 2, HEAD_WIDTH - ROTATED], -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)


def _attention(w: Weights, x: Tensor) -> Tensor:
    def heads(name: str, count: int) -> Tensor:
        return F.linear(x, w[f"{name}.weight"]).unflatten(-1, (count, -1)).transpose(1, 2)

    q, gate = heads("q_proj", HEADS).chunk(2, -1)
    v = heads("v_proj", KV_HEADS)
    q = _rotate(_norm(q, w["q_norm.weight"])).to(v.dtype)
    k = _rotate(_norm(heads("k_proj", KV_HEADS), w["k_norm.weight"])).to(v.dtype)
    k, v = (t.repeat_interleave(HEADS // KV_HEADS, 1) for t in (k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True) * gate.sigmoid()
    return F.linear(mixed.transpose(1, 2).flatten(2), w["o_proj.weight"])


class _UnitLowerInverse(torch.autograd.Function):
    """(I + the part of A below its diagonal)^-1, by doubling the size of the inverted blocks."""

    @staticmethod
    def forward(context: Any, a: Tensor) -> Tensor:
        index = torch.arange(CHUNK, device=a.device)

        def corners(size: int) -> Tensor:
            row, column = index[:, None] // size, index // size
            return a * ((row == column + 1) & (row % 2 == 1))

        inverse = (index[:, None] == index).to(a.dtype) - corners(1)
        for level in range(1, CHUNK.bit_length() - 1):
            inverse = inverse - inverse @ corners(2**level) @ inverse
        context.save_for_backward(inverse)
        return inverse

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (inverse,) = context.saved_tensors
        return -(inverse.mT @ gradient @ inverse.mT).tril(-1)


def _delta_rule(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor) -> Tensor:
    """Arguments are [batch, head, chunk, CHUNK, width]; only the chunks are taken in turn."""
    so_far = log_decay.squeeze(-1).cumsum(-1).unsqueeze(-1)
    between = (so_far - so_far.mT).tril().exp().tril()
    written = k * beta
    inverse = _UnitLowerInverse.apply(written @ k.mT * between)
    fresh, recalled = inverse @ (v * beta), inverse @ (written * so_far.exp())
    whole = so_far[..., -1:, :]
    carried = (k * (whole - so_far).exp()).mT
    keep = whole.exp() * torch.eye(STATE_WIDTH, device=q.device) - carried @ recalled
    add = carried @ fresh
    states = [torch.zeros_like(add[:, :, 0])]
    for kept, added in list(zip(keep.unbind(2), add.unbind(2), strict=True))[:-1]:
        states.append(kept @ states[-1] + added)
    state = torch.stack(states, 2)
    return (q * so_far.exp()) @ state + (q @ k.mT * between) @ (fresh - recalled @ state)


def _delta_net(w: Weights, x: Tensor) -> Tensor:
    def chunks(t: Tensor, heads: int) -> Tensor:
        t = t.unflatten(-1, (heads, -1)).transpose(1, 2).float().contiguous()
        return t.unflatten(2, (-1, CHUNK))

    mixed, z, a, b = (F.linear(x, w[f"in_proj_{name}.weight"]) for name in ("qkv", "z", "a", "b"))
    mixed = F.conv1d(F.pad(mixed.mT, (TAPS - 1, 0)), w["conv1d.weight"], groups=mixed.shape[-1])
    widths = [heads * STATE_WIDTH for heads in (KEY_HEADS, KEY_HEADS, VALUE_HEADS)]
    q, k, v = F.silu(mixed).mT.split(widths, -1)
    with torch.autocast(x.device.type, enabled=False):
        q, k = (
            _unit(chunks(t, KEY_HEADS)).repeat_interleave(VALUE_HEADS // KEY_HEADS, 1)
            for t in (q, k)
        )
        log_decay = -w["A_log"].exp() * F.softplus(a.float() + w["dt_bias"])
        rest = (chunks(t, VALUE_HEADS) for t in (v, log_decay, b.float().sigmoid()))
        y = _delta_rule(q * STATE_WIDTH**-0.5, k, *rest).flatten(2, 3).transpose(1, 2)
        y = y * torch.rsqrt(y.square().mean(-1, keepdim=True) + EPSILON) * w["norm.weight"]
    return F.linear(y.flatten(2) * F.silu(z), w["out_proj.weight"])


def _mixture(w: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    """The block's output, and the Switch Transformer's measure of imbalance, 1 when even.

    At this size two products over all the experts cost less than sorting the tokens would.
    """
    with torch.autocast(x.device.type, enabled=False):
        scores = F.linear(x, w["gate.weight"]).softmax(-1)
    best, chosen = scores.topk(PICKS)
    load = torch.zeros_like(scores).scatter_(-1, chosen, 1 / PICKS).mean((0, 1))
    every = F.linear(x, w["experts.gate_up_proj"].flatten(0, 1)).unflatten(-1, (EXPERTS, -1))
    places = chosen[..., None].expand(-1, -1, -1, 2 * EXPERT_WIDTH)
    gate, up = every.gather(2, places).chunk(2, -1)
    active = (F.silu(gate) * up * (best / best.sum(-1, keepdim=True))[..., None]).to(every.dtype)
    spread = active.new_zeros(*x.shape[:2], EXPERTS, EXPERT_WIDTH)
    spread.scatter_(2, places[..., :EXPERT_WIDTH], active)
    routed = spread.flatten(2) @ w["experts.down_proj"].mT.flatten(0, 1)

    gate, up = (F.linear(x, w[f"shared_expert.{name}_proj.weight"]) for name in ("gate", "up"))
    shared = F.linear(F.silu(gate) * up, w["shared_expert.down_proj.weight"])
    output = routed + shared * F.linear(x, w["shared_expert_gate.weight"]).sigmoid()
    return output, EXPERTS * (load * scores.mean((0, 1))).sum()


def _layer(w: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    normed = _norm(x, w["input_layernorm.weight"])
    if attention := under(w, "self_attn."):
        x = x + _attention(attention, normed)
    else:
        x = x + _delta_net(under(w, "linear_attn."), normed)
    output, imbalance = _mixture(under(w, "mlp."), _norm(x, w["post_attention_layernorm.weight"]))
    return x + output, imbalance


def trunk(w: Weights, ids: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The states after the final norm, and each layer's imbalance."""
    x, imbalances = F.embedding(ids, w["model.embed_tokens.weight"]), []
    for index in range(LAYERS):
        x, imbalance = _layer(under(w, f"model.layers.{index}."), x)
        imbalances.append(imbalance)
    return _norm(x, w["model.norm.weight"]), imbalances


def head(w: Weights, states: Tensor, next_ids: Tensor) -> tuple[Tensor, Tensor]:
    """From the state at t and the token at t + 1, the state that predicts the token at t + 2."""
    embedded = F.embedding(next_ids, w["model.embed_tokens.weight"])
    halves = (
        _norm(embedded, w["mtp.pre_fc_norm_embedding.weight"]),
        _norm(states, w["mtp.pre_fc_norm_hidden.weight"]),
    )
    x = F.linear(torch.cat(halves, -1), w["mtp.fc.weight"]).float()
    x, imbalance = _layer(under(w, "mtp.layers.0."), x)
    return _norm(x, w["mtp.norm.weight"]), imbalance
