#!/usr/bin/env bash
# With no arguments, runs the GPU tests. Otherwise runs the given command with the bundle's
# binaries on PATH, as in: ./run python3 tests/bench/NAME.py
# The machine needs Python with NumPy, SciPy, pytest and Hypothesis, gcc, OpenBLAS and CUDA.
set -euo pipefail
top=$(cd "$(dirname "$0")" && pwd)

# The machine's own libraries come first: only those that it lacks are supplied.
installed=$(PATH=$PATH:/sbin ldconfig -p)
system_copy() { awk -v name="$1" '$1 == name { print $NF; exit }' <<<"$installed"; }
supply() { [[ -z $2 || -n $(system_copy "$1") ]] || ln -sf "$2" "$top/supplied/$1"; }
mkdir -p "$top/supplied"
for library in "$top"/lib/*; do supply "${library##*/}" "$library"; done
for name in libblas.so.3 liblapack.so.3; do supply $name "$(system_copy libopenblas.so.0)"; done

export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$top/supplied
export PATH=$top/bin:$PATH
export PYTHONPATH=$top/tests:$top/tracer/python${PYTHONPATH:+:$PYTHONPATH}
export GPU_OFFLOAD_BIN_DIR=$top/bin
export GPU_OFFLOAD_LAPACK_TESTS=$top/lapack-tests

if (($# == 0)); then
    cd "$top"
    mapfile -t files <gpu-tests
    set -- python3 -m pytest -m gpu "${files[@]}"
fi
exec "$@"
