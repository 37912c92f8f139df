#!/usr/bin/env python3
"""Times a server as its client sees it: `moestream serve` or `llama-server`, with any options.

Prefill lasts until the first token of a streamed completion, and decode from there to the last.
Every prompt is new, and a short one goes first to warm the server up.
"""

import argparse
import http.client
import json
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from client import Client, listening

# Sampled, because a random model that repeats one token would flatter any expert cache.
_SAMPLING = {"temperature": 1, "top_k": 40, "top_p": 1, "min_p": 0, "ignore_eos": True}
_WARM_UP, _SHORT = 4096, 16
_random = random.Random(1)


def _request(length: int, tokens: int) -> dict[str, object]:
    prompt = _random.choices(range(1000, 30000), k=length)
    return {"prompt": prompt, "max_tokens": tokens, "seed": prompt[0], "stream": True, **_SAMPLING}


def _complete(client: Client, request: dict[str, object]) -> tuple[float, float]:
    """The seconds to the first token, and from there to the last."""
    start = time.monotonic()
    with client.sent("/v1/completions", request) as connection:
        response = connection.getresponse()
        if response.status != http.client.OK:
            raise SystemExit(response.read().decode())
        events = [(time.monotonic(), line) for line in response if line.startswith(b"data: {")]
    last = json.loads(events[-1][1].removeprefix(b"data: "))
    if "choices" not in last or last["choices"][0]["finish_reason"] != "length":
        raise SystemExit(f"the reply ended early: {last}")
    return events[0][0] - start, events[-1][0] - events[0][0]


def _together(client: Client, count: int, tokens: int) -> float:
    """Over the whole of the requests' time, their short prompts included."""
    requests = [_request(_SHORT, tokens) for _ in range(count)]
    start = time.monotonic()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda request: _complete(client, request), requests))
    return count * tokens / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", type=int, action="append", help="tokens in; may be repeated")
    parser.add_argument("--tokens", type=int, default=128, help="tokens out")
    parser.add_argument("--requests", type=int, action="append", help="at once; may be repeated")
    parser.add_argument("--runs", type=int, default=1, help="of each, for a median")
    parser.add_argument("command", nargs="+", help="after --, and without --port")
    args = parser.parse_args()
    lengths = args.prompt or []
    with listening(args.command) as client:
        _complete(client, _request(min(_WARM_UP, *lengths or [_SHORT]), _SHORT))
        for length in lengths:
            runs = [_complete(client, _request(length, args.tokens)) for _ in range(args.runs)]
            first, rest = map(statistics.median, zip(*runs, strict=True))
            speeds = f"{length / first:.0f} / {(args.tokens - 1) / rest:.1f} tok/s"
            print(f"Prompt of {length}: {speeds}", flush=True)
        for count in args.requests or []:
            rates = [_together(client, count, args.tokens) for _ in range(args.runs)]
            print(f"{count} at once: {statistics.median(rates):.1f} tok/s in all", flush=True)


if __name__ == "__main__":
    main()
