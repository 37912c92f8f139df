"""Runs mpirun over machines that are network namespaces, joined by a relay that delays packets.

    python namespaces.py DELAY PLACE FOLDER... -- MPIRUN...

Each machine has a host name of its own, and sees its FOLDER at PLACE. SIGUSR1 cuts the last one's
link. Start it under UNSHARE: nothing then reaches the real network, or outlives it.
"""

import collections
import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
ENTER = ["nsenter", "--net", "--uts", "--mount", "--target"]


class Machine:
    def __init__(self, number, folder, place):
        self.address = f"10.77.0.{number + 1}"
        self.link = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self.link, TUNSETIFF, struct.pack("16sH", b"wire", IFF_TUN | IFF_NO_PI))
        # It lasts until its standard input closes, however this process ends.
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; read never"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.holder.stdout.readline()
        subprocess.run(["ip", "link", "set", "wire", "netns", str(self.holder.pid)], check=True)
        setup = f"""hostname node{number}; mount --bind "$1" "$2"; ip link set lo up
            ip address add {self.address}/24 dev wire; ip link set wire mtu 60000 up"""
        subprocess.run(self.inside("sh", "-ec", setup, "-", folder, place), check=True)

    def inside(self, *command):
        return [*ENTER, str(self.holder.pid), *command]


def relay(machines, delay, job):
    links = {socket.inet_aton(machine.address): machine.link for machine in machines}
    cut, under_way = set(), collections.deque()
    signal.signal(signal.SIGUSR1, lambda *_: cut.add(machines[-1].link))
    while job.poll() is None:
        wait = max(under_way[0][0] - time.monotonic(), 0) if under_way else 0.05
        for link in select.select(links.values(), [], [], wait)[0]:
            packet = os.read(link, 65536)
            to = links.get(packet[16:20])
            if to and not cut & {link, to}:
                under_way.append((time.monotonic() + delay, to, packet))
        while under_way and under_way[0][0] <= time.monotonic():
            os.write(*under_way.popleft()[1:])


def main():
    divide = sys.argv.index("--")
    (delay, place, *folders), (mpirun, *words) = sys.argv[1:divide], sys.argv[divide + 1 :]
    machines = [Machine(number, folder, place) for number, folder in enumerate(folders)]
    with tempfile.TemporaryDirectory() as scratch:
        agent = Path(scratch) / "agent"  # in place of ssh
        cases = "".join(f"{m.address}) pid={m.holder.pid};; " for m in machines)
        agent.write_text(
            f'#!/bin/sh\ncase $1 in {cases}esac; shift; exec {" ".join(ENTER)} $pid sh -c "$*"\n'
        )
        agent.chmod(0o700)
        options = ["--host", ",".join(machine.address for machine in machines)]
        options += ["--mca", "plm_rsh_agent", str(agent), "--mca", "btl", "self,tcp"]
        options += ["--mca", "orte_tmpdir_base", scratch]
        job = subprocess.Popen(machines[0].inside(mpirun, *options, *words))
        relay(machines, float(delay), job)
    return job.returncode


if __name__ == "__main__":
    sys.exit(main())
