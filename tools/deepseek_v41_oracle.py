"""Runs DeepSeek V4.1 in float32 through the MLX reference runtime, on well-chosen tokens.

Rounding to FP8 or FP4 and every top-k are step functions, so two sound implementations part ways
wherever a number lies on a step. A token is therefore drawn again until none of its does.
"""

import copy
import importlib.util
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

_ROUNDING_MARGIN = 2e-5  # as a share of the vector's rms
_PICK_MARGIN = 1e-3


class _TooCloseError(Exception):
    pass


class Oracle:
    def __init__(self, runtime: Path, folder: Path) -> None:
        spec = importlib.util.spec_from_file_location("runtime", runtime)
        if not spec or not spec.loader:
            raise ImportError(runtime)
        module: Any = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        self._round, module.quantize_cache = module.quantize_cache, self._round_if_clear
        module.mx = self
        self._model = module.TextRuntime(folder, max_tokens=4096, execution_mode="deferred")
        weights = self._model.w
        for name in weights.entries:
            value = weights.read(name)
            widen = value.dtype == mx.bfloat16
            weights.resident[name] = value.astype(mx.float32) if widen else value
        self.logits: list[np.ndarray] = []
        self.taps: list[np.ndarray] = []  # what the draft head takes

    def __getattr__(self, name: str) -> Any:
        """The runtime sees this object as `mlx.core`, which lets it watch every top-k."""
        return getattr(mx, name)

    def argsort(self, scores: mx.array, **options: Any) -> mx.array:
        config, ranked = self._model.c, np.sort(np.array(scores).ravel())[::-1]
        blocks = ranked[0] == np.inf  # the newest is always kept
        key = "candidate_topk_blocks" if blocks else "index_topk"
        kept = config["num_experts_per_tok" if scores.ndim == 2 else key]
        if len(ranked) > kept and not ranked[kept - 1] > ranked[kept] + _PICK_MARGIN:
            raise _TooCloseError
        return mx.argsort(scores, **options)

    def _round_if_clear(self, x: mx.array, *grid: Any) -> Any:
        rounded, nudge = self._round(x, *grid), _ROUNDING_MARGIN * mx.sqrt(mx.mean(x * x))
        for moved in (x - nudge, x + nudge):
            if mx.max(mx.abs(self._round(moved, *grid) - rounded)) > 4 * nudge:
                raise _TooCloseError
        return rounded

    def mark(self) -> Any:
        model = self._model
        states = {
            layer: {k: copy.copy(v) for k, v in s.items()} for layer, s in model.states.items()
        }
        return model.position, states

    def rewind(self, mark: Any) -> None:
        self._model.position, self._model.states = mark
        del self._model.hash.history[mark[0] :], self.logits[mark[0] :], self.taps[mark[0] :]

    def accepts(self, token: int) -> bool:
        """Takes the token if its step is clear, and otherwise changes nothing."""
        before = self.mark()
        try:
            logits, taps = self._model.step(token)
        except _TooCloseError:
            self.rewind(before)
            return False
        self.logits.append(np.array(logits)[0])
        self.taps.append(np.array(taps)[0])
        return True

    def continue_greedily(self, count: int, stops: list[int]) -> list[int]:
        """As many of `count` tokens as are clear."""
        tokens: list[int] = []
        while len(tokens) < count:
            second, best = np.argsort(self.logits[-1])[-2:].tolist()
            if best in stops or self.logits[-1][best] < self.logits[-1][second] + 0.01:
                break
            tokens.append(best)
            if not self.accepts(best):
                break
        return tokens
