#!/usr/bin/env python3
"""What drafts cost and what they gain. Other options go to moestream.

verify:  the time of a step with 3 drafts, all in RAM, over what its bytes or arithmetic require
edit:    a copy-and-edit task on a real model, with --draft against --draft off
sample:  a sampled reply to random tokens, where drafts are worthless, likewise
"""

import argparse
import json
import random
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

Program = Callable[..., Any]
DRAFTS = 3

EDIT = """Rename the variable `total` to `amount` in this code. Reply with the whole code only.

def summarize(orders, tax_rate, discounts):
    total = 0.0
    skipped = []
    for order in orders:
        if order.status == "cancelled":
            skipped.append(order.identifier)
            continue
        price = order.quantity * order.unit_price
        if order.customer in discounts:
            price -= price * discounts[order.customer]
        total += price
    if skipped:
        print("Skipped orders:", ", ".join(skipped))
    return round(total * (1 + tax_rate), 2)
"""


def _random_prompt(count: int) -> list[str]:
    return ["--ids", ",".join(map(str, random.Random(1).sample(range(1000, 9000), count)))]


def _verify(program: Program, runs: int, tokens: int) -> None:
    plan = program("plan", "--preload", "--draft", "off")
    bench = program("bench", "--preload", "--prompt-tokens", 16, "-n", 24)
    # Only tokens of the prompt are sampled, so lookup always has a match, and the rows still vary.
    sampling = ["--repetition-penalty", 0.001, "--temperature", 1000, "--top-k", 32]
    drafting = ["--draft", "lookup", "--draft-tokens", DRAFTS, "--preload", "--ignore-eos"]
    ratios = []
    for seed in range(runs):
        reply = program(
            "run", *_random_prompt(128), "-n", tokens, "--seed", seed, *sampling, *drafting
        )
        stats = reply["stats"]
        steps = stats["generated_tokens"] - 1 - stats["accepted"]
        rows = 1 + stats["drafted"] / steps
        experts = (stats["decode_expert_hits"] + stats["decode_expert_misses"]) / steps
        touched = plan["ram"]["weight_bytes"] + experts * plan["expert_bytes"] / plan["experts"]
        reading = touched / bench["ceilings"]["memory_bytes_s"]
        multiplying = rows / bench["prefill"]["ceiling_tok_s"]
        seconds = (stats["generated_tokens"] - 1) / stats["decode_tok_s"] / steps
        ratios.append(seconds / max(reading, multiplying))
        print(
            f"{rows:.2f} rows a step: {seconds * 1e3:.1f} ms; bytes need {reading * 1e3:.1f} ms "
            f"and arithmetic {multiplying * 1e3:.1f} ms"
        )
    print(f"median: {statistics.median(ratios):.2f} times what is required")
    plain = bench["decode"]["ceiling_tok_s"] / bench["decode"]["tok_s"]
    print(f"a step without drafts: {plain:.2f} times what it requires")


def _compare(program: Program, runs: int, draft: str, *request: Any) -> None:
    rates: dict[str, list[float]] = {"off": [], draft: []}
    replies = set()
    for run in range(runs):
        for mode in sorted(rates, reverse=run % 2 == 1):
            reply = program("run", *request, "--draft", mode)
            stats = reply["stats"]
            replies.add(tuple(reply["ids"]))
            rates[mode].append(stats["decode_tok_s"])
            print(
                f"{mode}: {stats['generated_tokens']} tokens at {stats['decode_tok_s']:.2f} tok/s, "
                f"{stats['accepted']} of {stats['drafted']} drafts accepted, "
                f"{stats['decode_bytes_read'] / 1e9:.2f} GB read"
            )
    if len(replies) != 1:
        raise SystemExit("the replies differ")
    plain, drafted = (statistics.median(rates[mode]) for mode in ("off", draft))
    print(f"medians: {drafted:.2f} against {plain:.2f} tok/s, {drafted / plain:.3f} times")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=("verify", "edit", "sample"))
    parser.add_argument("model")
    parser.add_argument("--draft", default="auto", choices=("auto", "mtp", "lookup"))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=128, help="in each reply, at most")
    parser.add_argument("--moestream", default=Path(__file__).parents[1] / "build/moestream")
    args, others = parser.parse_known_args()

    def program(command: str, *options: Any) -> Any:
        words = [args.moestream, command, args.model, "--json", *options, *others]
        return json.loads(subprocess.check_output([str(word) for word in words]))

    if args.task == "verify":
        _verify(program, args.runs, args.tokens)
        return
    sampled = [*_random_prompt(16), "--temperature", 1, "--top-k", 0, "--top-p", 1, "--ignore-eos"]
    request = ["-p", EDIT, "--temperature", 0] if args.task == "edit" else sampled
    _compare(program, args.runs, args.draft, *request, "--seed", 1, "-n", args.tokens)


if __name__ == "__main__":
    main()
