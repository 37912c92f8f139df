"""Drives moestream_faulty, the program linked with tests/faults/inject.c."""

import contextlib
import errno
import http.client
import json
import os
import subprocess

import pytest
from packing import MANIFEST, contents
from program import PROGRAM
from serving import ROUTES, events, reply_text

FAULTY = PROGRAM.with_name("moestream_faulty")
# 1 fails each call site once. More tells a site's callers apart too, and takes far longer.
DEPTH = int(os.environ.get("MOESTREAM_FAULT_DEPTH", "1"))
# Unless a depth is asked for, test_features.py tries one place in so many.
SHARE = 1 if "MOESTREAM_FAULT_DEPTH" in os.environ else 4

needs_injector = pytest.mark.skipif(not FAULTY.exists(), reason=f"{FAULTY.name} is not built")
SMALL = ("--threads", 2, "--ctx", 256, "--device", "cpu")
GREEDY = (*SMALL, "--temperature", 0, "--max-tokens", 6)


def without_figures(output):
    """The JSON with only the types of its statistics, which vary from run to run."""
    reply = json.loads(output)
    return reply | {"stats": {name: type(value) for name, value in reply["stats"].items()}}


def packed(folder):
    files = contents(folder)
    return files | {MANIFEST: json.loads(files[MANIFEST])}


def _shape(value):
    """A JSON value without the ids, times and counts that differ between replies."""
    if isinstance(value, dict):
        return {key: _shape(member) for key, member in value.items()}
    return [_shape(item) for item in value] if isinstance(value, list) else type(value)


def exchange(server, route, body):
    with contextlib.suppress(OSError, http.client.HTTPException):  # it may only hang up
        return server.ask(route, body)


def gist(route, data):
    """What stays the same when a request is repeated."""
    return route in ROUTES and reply_text(route, data), _shape(events(data))


class Injector:
    """One place fails only once, however many processes share the injector."""

    def __init__(self, folder, depth=DEPTH, share=1):
        self.log, self.trigger = folder / "tried", folder / "trigger"
        self.env = {
            "FAULT_LOG": str(self.log),
            "FAULT_TRIGGER": str(self.trigger),
            "FAULT_DEPTH": str(depth),
            "FAULT_SHARE": str(share),
        }

    def names_the_cause(self, message):
        number = int(self._latest()[2])
        starved = number in (errno.ENOMEM, errno.EAGAIN) and "memory" in message
        return starved or os.strerror(number) in message

    def sweep(self, attempt, judge):
        """Repeats `attempt` with a new fault each time, and gives each outcome to `judge`."""
        faults, wrong = 0, []
        while True:
            self.trigger.touch()
            try:
                outcome = attempt()
            except subprocess.TimeoutExpired as error:
                place = "no fault" if self.trigger.exists() else self._place()
                raise AssertionError(f"it hung after {place}") from error
            finally:
                unused = self.trigger.exists()
                self.trigger.unlink(missing_ok=True)  # or it would strike in the next test
            if unused:
                break
            faults += 1
            try:
                judge(outcome)
            except AssertionError as error:
                wrong.append(f"{self._place()}\n    {str(error)[:2000]}")
        assert not wrong, "\n".join([f"{len(wrong)} of {faults} faults", *wrong])
        assert self.log.read_text(), "no call was ever made to fail"

    def sweep_request(self, server, route, body, result=gist, prepare=lambda: None):
        """The answer is the usual one or an error, and the same request then succeeds."""

        def attempt():
            self.trigger.unlink()
            prepare()
            self.trigger.touch()
            return exchange(server, route, body)

        def judge(response):
            data = response.data.replace(b'"error":null', b"") if response else b""
            if response and response.status != 200:
                assert response.status in (500, 503), data
                assert self.names_the_cause(data.decode()), data
            elif response and b'"error":' not in data:
                assert result(route, response.data) == expected
            assert result(route, server.raw(route, body)) == expected

        prepare()
        expected = result(route, server.raw(route, body))
        self.sweep(attempt, judge)

    def _latest(self):
        return self.log.read_text().splitlines()[-1].split()

    def _place(self):
        _, function, _, *addresses = self._latest()
        command = ["addr2line", "-fsp", "-e", FAULTY, *addresses[:5]]
        return " < ".join([function, *subprocess.check_output(command, text=True).splitlines()])
