"""Records transformers' greedy replies under each logits processor of a generation config."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

FIXTURES = Path(__file__).resolve().parents[1] / "tests/fixtures"
MODEL = FIXTURES / "qwen3"


def main() -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompt = json.loads((MODEL / "expected.json").read_text())["ids"][:20]

    def record(**settings: Any) -> dict[str, Any]:
        config = GenerationConfig(do_sample=False, max_new_tokens=24, **settings)
        ids = model.generate(torch.tensor([prompt]), generation_config=config)
        return {"config": settings, "ids": ids[0, len(prompt) :].tolist()}

    plain = record()["ids"]
    looping = [[[plain[0]], 50.0], [[plain[1]], 40.0]]
    records = [
        record(),
        record(suppress_tokens=[plain[0], plain[3], 99999]),
        record(begin_suppress_tokens=plain[:1], sequence_bias=looping),
        record(bad_words_ids=[plain[2:4], [prompt[-1], plain[0], plain[5]]]),
        record(bad_words_ids=[plain[:1], plain[1:2]], eos_token_id=plain[0]),
        record(sequence_bias=[[[plain[1], 17], 30.0], [[plain[4]], -30.0]]),
        record(no_repeat_ngram_size=3, sequence_bias=looping),
        record(no_repeat_ngram_size=1),
        record(min_new_tokens=3, min_length=99, sequence_bias=looping, eos_token_id=plain[0]),
        record(min_length=25, sequence_bias=looping, eos_token_id=plain[0]),
    ]
    text = json.dumps({"model": MODEL.name, "prompt": prompt, "records": records})
    (FIXTURES / "logits_processors.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
