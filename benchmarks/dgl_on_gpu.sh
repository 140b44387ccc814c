#!/usr/bin/env bash
# Runs DGL's GPU tests and takes all of its GPU figures, with both builds of DGL.
# A second run resumes where the first one stopped.
set -uo pipefail

if (($# < 2)) || [[ ! -f $1 ]]; then
    echo "usage: $0 ACTIVATE RESULTS [options of benchmarks.run]" >&2
    echo "ACTIVATE is a script that, once sourced, makes Python find DGL's CUDA build." >&2
    exit 2
fi
activate=$(realpath "$1")
results=$(realpath -m "$2")
shift 2
# shellcheck source=benchmarks/on_gpu.sh
source "$(dirname "$0")/on_gpu.sh"

expect_build False "PyPI's DGL"
run_tests tests/dgl
"$python" -m benchmarks.run dgl-accuracy --out "$results" "$@" || status=1

use_cuda_build "$activate"
run_tests tests/dgl
"$python" -m benchmarks.run dgl-operators dgl-large dgl-small dgl-minibatch \
    --out "$results" "$@" || status=1

"$python" -m benchmarks.tables "$results" --summary
exit $status
