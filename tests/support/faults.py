"""Drives moestream_faulty, the program linked with tests/faults/inject.c."""

import errno
import os
import subprocess

from program import PROGRAM

FAULTY = PROGRAM.with_name("moestream_faulty")
# 1 fails each call site once. More tells a site's callers apart too, and takes far longer.
DEPTH = int(os.environ.get("MOESTREAM_FAULT_DEPTH", "1"))


class Injector:
    """One place fails only once, however many processes share the injector."""

    def __init__(self, folder, depth=DEPTH):
        self.log, self.trigger = folder / "tried", folder / "trigger"
        self.env = {
            "FAULT_LOG": str(self.log),
            "FAULT_TRIGGER": str(self.trigger),
            "FAULT_DEPTH": str(depth),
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

    def _latest(self):
        return self.log.read_text().splitlines()[-1].split()

    def _place(self):
        _, function, _, *addresses = self._latest()
        command = ["addr2line", "-fsp", "-e", FAULTY, *addresses[:5]]
        return " < ".join([function, *subprocess.check_output(command, text=True).splitlines()])
