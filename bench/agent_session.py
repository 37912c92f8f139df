#!/usr/bin/env python3
"""Times what a coding agent waits for: its first prompt, its next turn, and the reply to that.

The server starts cold, in a memory cgroup if a limit is given. Other options go to serve.
"""

import argparse
import json
import random
import time
from pathlib import Path

from capped import cgroup, make_cold, parse_size
from client import Client, listening

# Sampled from the whole vocabulary, so that a random model's routing is close to uniform.
_SAMPLING = {"temperature": 1, "top_k": 0, "top_p": 1, "seed": 1, "ignore_eos": True}


def _complete(client: Client, prompt: list[int], tokens: int) -> tuple[float, float, int]:
    """The seconds, the gigabytes read, and the tokens that were cached."""
    read, start = client.metrics()["bytes_read_total"], time.monotonic()
    reply = client.ask("/v1/completions", {"prompt": prompt, "max_tokens": tokens, **_SAMPLING})
    seconds = time.monotonic() - start
    cached = json.loads(reply)["usage"]["prompt_tokens_details"]["cached_tokens"]
    return seconds, (client.metrics()["bytes_read_total"] - read) / 1e9, cached


def _session(client: Client, ids: list[int], args: argparse.Namespace) -> None:
    loaded = client.metrics()["bytes_read_total"] / 1e9
    seconds, read, _ = _complete(client, ids[: args.prompt], 1)
    print(f"First token: {seconds:.2f} s; {read:.2f} GB read, after {loaded:.2f} to load")
    seconds, read, cached = _complete(client, ids, 1)
    print(f"Next turn: {seconds:.2f} s; {read:.2f} GB read; {cached} tokens were cached")
    seconds, read, _ = _complete(client, ids, args.tokens)
    print(f"Decode: {args.tokens / seconds:.2f} tok/s; {read / seconds:.2f} GB/s read")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--limit", type=parse_size, help="of a cgroup; default: none")
    parser.add_argument("--prompt", type=int, default=12000, help="tokens of the first turn")
    parser.add_argument("--turn", type=int, default=300, help="tokens that the next one adds")
    parser.add_argument("--tokens", type=int, default=64, help="to decode")
    parser.add_argument("--moestream", default=Path(__file__).parents[1] / "build/moestream")
    args, others = parser.parse_known_args()
    ids = random.Random(1).choices(range(1000, 30000), k=args.prompt + args.turn)
    command = [str(args.moestream), "serve", str(args.model), "--draft", "off", *others]
    make_cold(args.model)
    if not args.limit:
        with listening([*command, "--prompt-cache", "ram"]) as client:
            _session(client, ids, args)
        return
    with cgroup(args.limit) as group, listening(command, group.start) as client:
        _session(client, ids, args)
        print(f"cgroup peak {group.peak() / 2**20:.0f} MiB of {args.limit / 2**20:.0f}")


if __name__ == "__main__":
    main()
