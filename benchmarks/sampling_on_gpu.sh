#!/usr/bin/env bash
# Runs the GPU tests of sampling, times every method for its selector, and runs its suites.
# A second run resumes where the first one stopped.
set -uo pipefail

steps=" ${STEPS:-tests collect suites} "
if (($# < 2)) || [[ ! -f $1 || ! $steps =~ ^(\ +(tests|collect|suites))+\ +$ ]]; then
    echo "usage: [STEPS='tests collect suites'] $0 ACTIVATE FOLDER [options of benchmarks.run]" >&2
    echo "ACTIVATE is a script that, once sourced, makes Python find DGL's CUDA build." >&2
    exit 2
fi
activate=$(realpath "$1")
folder=$(realpath -m "$2")
shift 2
mkdir -p "$folder" || exit
# shellcheck source=benchmarks/on_gpu.sh
source "$(dirname "$0")/on_gpu.sh"
results=$folder/results-sampling.jsonl
dgl_tests=(tests/dgl/test_loaders.py tests/dgl/test_samplers.py)

if [[ $steps == *" tests "* ]]; then
    tests=(tests/sampling tests/pyg/sampling tests/benchmarks/test_sampling_methods.py)
    if has_module dgl; then
        tests+=("${dgl_tests[@]}")
    fi
    run_tests "${tests[@]}"
fi

if [[ $steps == *" collect "* ]]; then
    "$python" -m benchmarks.sampling collect "$folder/sampling.timings" \
        --seconds "${COLLECT_SECONDS:-100}" || status=1
    "$python" -m benchmarks.sampling collect "$folder/sampling.evaluation" --for-evaluation \
        --seconds "${EVALUATE_SECONDS:-30}" || status=1
fi

if [[ $steps == *" tests "* || $steps == *" suites "* ]]; then
    use_cuda_build "$activate"
fi
if [[ $steps == *" tests "* ]]; then
    run_tests "${dgl_tests[@]}"
fi

if [[ $steps == *" suites "* ]]; then
    "$python" -m benchmarks.run sampling --out "$results" "$@" || status=1
    "$python" -m benchmarks.run sampling-accuracy --effort 0.4 --out "$results" "$@" || status=1
    "$python" -m benchmarks.tables "$results" --summary
fi
exit $status
