#!/usr/bin/env python3
"""Sets plan's forecasts beside runs of those lengths. Other options go to both commands."""

import argparse
import json
import random
import subprocess
from typing import Any


def call(program: str, *words: object) -> Any:
    command = [program, *map(str, words), "--json"]
    return json.loads(subprocess.check_output(command, text=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--program", default="build/moestream")
    parser.add_argument("--longest", type=int, default=16000, help="prompt that is run")
    parser.add_argument("--tokens", type=int, default=32, help="to decode")
    args, options = parser.parse_known_args()
    options += ["--draft", "off"]
    plan = call(args.program, "plan", args.model, *options)
    for at in plan["forecast"]["contexts"]:
        count = min(at["tokens"], plan["context"] - args.tokens)
        if count > args.longest:
            break
        ids = ",".join(map(str, random.Random(1).choices(range(1000, 9999), k=count)))
        sampling = ("-n", args.tokens, "--temperature", 1, "--top-k", 0, "--ignore-eos")
        stats = call(args.program, "run", args.model, "--ids", ids, *sampling, *options)["stats"]
        print(f"{count:6} tokens:", end="")
        for key in ("ttft_s", "decode_tok_s"):
            error = at[key] / stats[key] - 1
            print(f"  {key} {stats[key]:.3g}, forecast {at[key]:.3g} ({error:+.0%})", end="")
        read = stats["bytes_read"] - stats["decode_bytes_read"]
        print(f"  {read / 1e9:.2f} GB read, peak {stats['peak_memory_bytes'] / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
