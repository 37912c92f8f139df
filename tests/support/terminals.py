"""The program under a pseudo-terminal."""

import contextlib
import os
import pty
import subprocess
import termios
import tty

from program import TIMEOUT_S


def on_screen(cli, *words, stdin=b"", columns=80):
    """The bytes that a command sends to a terminal which is its standard output and error."""
    screen, line = pty.openpty()
    tty.setraw(line)
    termios.tcsetwinsize(screen, (24, columns))
    command = [cli.program, *map(str, words)]
    streams = {"stdin": subprocess.PIPE, "stdout": line, "stderr": line}
    with subprocess.Popen(command, env=cli.env, **streams) as process, open(screen, "rb", 0) as out:
        os.close(line)
        process.stdin.write(stdin)
        process.stdin.close()
        shown = b""
        with contextlib.suppress(OSError):  # which is how Linux says that the other end has closed
            while part := out.read(4096):
                shown += part
        process.wait(TIMEOUT_S)
    return shown
