"""`python -m gpu_offload`, which is `gpu-offload run` with this interpreter."""

from __future__ import annotations

import os
import sys

from ._commands import Error, program

USAGE = """\
Usage: python -m gpu_offload [OPTIONS] (SCRIPT | -m MODULE | -c CODE) [ARGUMENTS]...

Runs it with its large BLAS and LAPACK calls on the GPU, if that pays.
The options are those of `gpu-offload run --help`."""
OPTIONS_WITH_VALUES = ("--level", "--trace", "--report", "--max-gpu-memory")


def main(words: list[str]) -> int:
    """Become the launcher. Returns a status only if there is nothing to launch."""
    options = []
    while words and words[0] != "--" and (words[0].startswith("--") or words[0] in ("-q", "-h")):
        count = 2 if words[0] in OPTIONS_WITH_VALUES else 1
        options += words[:count]
        words = words[count:]
    words = words[1:] if words[:1] == ["--"] else words
    if {"-h", "--help"} & {*options}:
        print(USAGE)
        return 0
    if not words:
        print(USAGE, file=sys.stderr)
        return 2
    # What came before `-m gpu_offload`, such as -u, is the interpreter's. Python 3.9 has no record.
    given = getattr(sys, "orig_argv", [])[1 : -len(sys.argv)]
    flags = given[:-1] if given[-1:] == ["-m"] else []
    try:
        launcher = program("gpu-offload-inject")
        os.execv(launcher, [launcher, "run", *options, "--", sys.executable, *flags, *words])
    except (Error, OSError) as problem:
        print(f"error: {problem}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
