#!/usr/bin/env python3
"""Tokens a second of several concurrent requests to `moestream serve`, against those of one."""

import argparse
import contextlib
import http.client
import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit


def _generate(address: str, seed: int, tokens: int) -> int:
    # Sampled from the whole vocabulary, so that a random model's routing is close to uniform.
    sampling = {"temperature": 1, "top_k": 0, "top_p": 1, "seed": seed, "ignore_eos": True}
    prompt = random.Random(seed).choices(range(256), k=2)
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        body = {"prompt": prompt, "max_tokens": tokens, **sampling}
        connection.request("POST", "/v1/completions", json.dumps(body))
        reply = json.load(connection.getresponse())
    if "error" in reply:
        raise SystemExit(reply["error"]["message"])
    return reply["usage"]["completion_tokens"]


def _rate(address: str, seeds: range, tokens: int) -> float:
    """Over the whole of the requests' time, their two-token prompts included."""
    start = time.monotonic()
    with ThreadPoolExecutor(len(seeds)) as pool:
        made = sum(pool.map(lambda seed: _generate(address, seed, tokens), seeds))
    return made / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to serve.")
    parser.add_argument("model")
    parser.add_argument("--memory", required=True)
    parser.add_argument("--requests", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=24, help="in each reply")
    parser.add_argument("--moestream", default=Path(__file__).parents[1] / "build/moestream")
    args, others = parser.parse_known_args()
    command = [args.moestream, "serve", args.model, "--port", "0", "--json"]
    command += ["--memory", args.memory, "--parallel", str(args.requests), *others]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            ready = server.stdout and server.stdout.readline()
            if not ready:
                raise SystemExit("the server did not start")
            address = urlsplit(json.loads(ready)["url"]).netloc
            _rate(address, range(1), 16)  # fills the expert cache
            # One alone goes before and after, in case the machine's speed drifts.
            before = _rate(address, range(1, 2), args.tokens)
            together = _rate(address, range(3, 3 + args.requests), args.tokens)
            after = _rate(address, range(2, 3), args.tokens)
        finally:
            server.terminate()
    print(f"1 request: {before:.2f} and {after:.2f} tok/s")
    print(f"{args.requests} requests: {together:.2f} tok/s in all")
    print(f"{2 * together / (before + after):.2f} times as many")


if __name__ == "__main__":
    main()
