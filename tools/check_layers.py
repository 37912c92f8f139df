"""Checks that includes point one way, and that families, back ends and systems stay in place."""

import re
import sys
from pathlib import Path

ROWS = [
    ["base"],
    ["quant"],
    ["format", "io", "text", "template", "grammar", "hub", "image"],
    ["ops", "chat"],
    ["backends", "kv", "experts", "tables"],
    ["nn"],
    ["models"],
    ["runtime", "speculative", "prompt_cache", "pack", "catalog", "cluster"],
    ["api"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}
INCLUDE = re.compile(r'^#include "(\w+)/', re.MULTILINE)

STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
FLAG = re.compile(r'[ ("]--([a-z][a-z-]+)')
# Docker's flags, and the command that resumes an unfinished folder.
QUOTES_COMMANDS = {"src/api/advice.c", "src/pack/journal.c"}

NAMES_FAMILIES = re.compile(r"src/(models/|chat/formats/|text/presets\.c)")
# Programs, and not the family.
LLAMA_PROGRAMS = re.compile(r"ollama|llama[.\-_](cpp|server|infill)", re.IGNORECASE)

PLATFORM_LAYER = re.compile(r"/platform/|^src/io/uring_|^src/base/cgroup\.")
# What Linux or glibc has and macOS lacks, and the tests for either system.
NOT_PORTABLE = re.compile(
    r"""<(linux/\w+|asm/\w+|malloc|endian|byteswap|threads|uchar|numa|liburing
        |sys/(auxv|epoll|eventfd|inotify|prctl|sendfile|signalfd|statfs|sysinfo|timerfd|vfs))\.h>
    | "/(proc|sys|dev/shm)/
    | \b(__linux__|__APPLE__|__GLIBC__|O_(DIRECT|TMPFILE|NOATIME|PATH)|POLLRDHUP|MSG_MORE
        |MAP_(POPULATE|HUGETLB|STACK|LOCKED)|SOCK_(CLOEXEC|NONBLOCK)|F_[GS]ETPIPE_SZ
        |TCP_(CORK|QUICKACK|KEEPIDLE|USER_TIMEOUT)|CLOCK_(BOOTTIME|\w+_COARSE)|RUSAGE_THREAD
        |_SC_(AVPHYS_PAGES|LEVEL\w+)|st_[amc]tim|cpu_set_t|pthread_(barrier|spin)\w+)\b
    | (?<![\w.>])(accept4|clock_nanosleep|copy_file_range|dup3|explicit_bzero|fallocate|fdatasync
        |get_nprocs|getrandom|gettid|madvise|mempcpy|memrchr|memfd_create|mremap|pipe2|ppoll
        |posix_fa\w+|p(read|write)v2|pthread_\w+_np|pthread_condattr_setclock|qsort_r
        |pthread_(cond_clockwait|mutex_timedlock)|readahead|reallocarray|renameat2
        |sched_([gs]etaffinity|getcpu)|secure_getenv|sem_(init|timedwait)|sigtimedwait|statx
        |strchrnul|sync_file_range|syncfs|syscall)\(""",
    re.VERBOSE,
)


def system_calls(root: Path) -> list[str]:
    found = []
    for path in sorted([*root.glob("src/**/*.[ch]"), *root.glob("app/**/*.[ch]")]):
        name = path.relative_to(root).as_posix()
        code = "" if PLATFORM_LAYER.search(name) else re.sub(r"//.*", "", path.read_text())
        for match in NOT_PORTABLE.finditer(code):
            found.append(f"{name} uses {match[0].rstrip('(')}; move that to the platform layer")
    return found


def late_includes(root: Path) -> list[str]:
    found = []
    for path in sorted(root.glob("src/*/**/*.[ch]*")):
        folder = path.relative_to(root).parts[1]
        for included in INCLUDE.findall(path.read_text()):
            if included != "moestream" and ROW_OF[included] > ROW_OF[folder]:
                found.append(f"{path.relative_to(root)} includes {included}/, which comes later")
    return found


def family_names(root: Path) -> list[str]:
    listed = (root / "src/models/families.def").read_text()
    # The letters that begin a name, such as "qwen"; a short one needs its next part.
    stems = set(re.findall(r"^MOE_FAMILY\((glm|[a-z]{4,}|[a-z]+_[a-z]+)", listed, re.MULTILINE))
    named = re.compile(rf"(?<![a-z])({'|'.join(stems).replace('_', '.')})", re.IGNORECASE)
    return [
        f"{name} names {match}; only the families, chat formats and tokenizer presets may"
        for folder in ("src", "app", "include")
        for path in sorted(root.glob(f"{folder}/**/*.[ch]*"))
        if not NAMES_FAMILIES.match(name := path.relative_to(root).as_posix())
        for match in sorted(set(named.findall(LLAMA_PROGRAMS.sub("", path.read_text()))))
    ]


def program_includes(root: Path) -> list[str]:
    return [
        f"{path.relative_to(root)} includes {included}/; use the public header, or base/"
        for path in sorted(root.glob("app/**/*.[ch]"))
        for included in INCLUDE.findall(path.read_text())
        if ROW_OF.get(included, 0)
    ]


def flags_in_messages(root: Path) -> list[str]:
    """An embedder has no flags. The program shows moe_options.cache_dir as --cache-dir."""
    return [
        f"{path.relative_to(root)} names --{flag} in a message; write moe_options.FIELD, or "
        "moe_options.FIELD = VALUE, which app/flag_names.c turns into the flag"
        for path in sorted(root.glob("src/**/*.[ch]*"))
        for text in STRING.findall(re.sub(r"(?m)^ *//.*", "", path.read_text()))
        for flag in FLAG.findall(text)
        if path.relative_to(root).as_posix() not in QUOTES_COMMANDS
    ]


def back_end_names(root: Path) -> list[str]:
    """The rest of the library reaches a device only through backends/registry.h.

    A header that a device's compiler also reads may test that compiler's own macros.
    """
    devices = [
        folder.name
        for folder in sorted((root / "src/backends").iterdir())
        if folder.is_dir() and folder.name != "cpu"
    ]
    return [
        f"{path.relative_to(root)} names {device}; only src/backends may"
        for path in sorted(root.glob("src/**/*.[ch]"))
        if path.relative_to(root).parts[1] != "backends"
        for device in devices
        if re.search(
            rf"(?<!__)(?<![a-z]){device}(?![a-z])",
            re.sub(r"//.*", "", path.read_text()),
            re.IGNORECASE,
        )
    ]


if __name__ == "__main__":
    tree = Path(__file__).resolve().parent.parent
    checks = (
        back_end_names,
        family_names,
        late_includes,
        program_includes,
        flags_in_messages,
        system_calls,
    )
    sys.exit("\n".join(line for check in checks for line in check(tree)) or None)
