#!/usr/bin/env bash
# Takes the GPU figures, step by step. benchmarks/README.md describes the steps.
set -uo pipefail

all="large operators small minibatch models loops loops-accuracy census accuracy dgl dgl-accuracy sampling samplers collect tests"
usage() {
    echo "usage: [BUDGET=SECONDS] $0 ACTIVATE FOLDER STEP... [-- options of benchmarks.run]" >&2
    echo "ACTIVATE is a script that, once sourced, makes Python find DGL's CUDA build." >&2
    echo "The steps are: $all" >&2
    exit 2
}

(($# >= 3)) && [[ -f $1 && ${BUDGET:-1} =~ ^[0-9]+$ ]] || usage
activate=$(realpath "$1")
folder=$(realpath -m "$2")
shift 2
steps=()
while (($#)) && [[ $1 != -- ]]; do
    [[ " $all " == *" $1 "* ]] || usage
    steps+=("$1")
    shift
done
((${#steps[@]})) || usage
options=("${@:2}")

cd "$(dirname "$0")/.." && mkdir -p "$folder" || exit
export PYTHONPATH=$PWD:$PWD/integrations${PYTHONPATH:+:$PYTHONPATH} DGLBACKEND=pytorch PYTHONUNBUFFERED=1
python=${PYTHON:-python3}
commit=(${COMMIT:+--commit "$COMMIT"})
read -ra sides <<<"${SIDES-compiled pyg-compile pyg-compile-static pyg-csr dgl}"
status=0

for name in results results-dgl results-sampling; do
    [[ -e $folder/$name.jsonl ]] || cp "benchmarks/$name.jsonl" "$folder" || exit
done

has_module() {
    "$python" -c "import importlib.util as u, sys; sys.exit(u.find_spec('$1') is None)"
}

with_cuda_build() (
    set +u
    # shellcheck disable=SC1090
    source "$activate"
    "$@"
)

run_suites() { # RESULTS SUITE... [OPTION...]
    local budget=()
    [[ -z ${BUDGET:-} ]] || budget=(--budget $((BUDGET > SECONDS ? BUDGET - SECONDS : 1)))
    "$python" -m benchmarks.run "${@:2}" --out "$folder/$1.jsonl" --device cuda --compact \
        "${commit[@]}" "${budget[@]}" "${options[@]}"
}

# A run that aborts or crashes in a case has recorded that as a failure, and goes on after it.
suites() {
    local code again=() before
    while before=$(cksum <"$folder/$1.jsonl"); do
        run_suites "$@" "${again[@]}"
        code=$?
        [[ $code =~ ^(134|135|136|139)$ && $(cksum <"$folder/$1.jsonl") != "$before" ]] || return $code
        echo "the process crashed; continuing in a new one"
        again=(--keep-failed)
    done
}

run_tests() {
    local parallel=()
    ! has_module xdist || parallel=(-n auto --maxprocesses 8)
    "$python" -m pytest -q -m gpu -p no:benchmark "${parallel[@]}" "$@"
}

step_large() { with_cuda_build suites results large --effort 0.5 ${sides:+--with "${sides[@]}"}; }
step_small() { suites results small --effort 0.5 --with replay; }
step_minibatch() { suites results minibatch --effort 0.5; }
step_models() { with_cuda_build suites results models --with replay "${sides[@]}"; }
step_loops() { with_cuda_build suites results loops; }
step_loops-accuracy() { suites results loops-accuracy; }
step_accuracy() { suites results accuracy; }
step_census() { "$python" -m benchmarks.census --out "$folder/results.jsonl" "${commit[@]}"; }
step_dgl() { with_cuda_build suites results-dgl dgl-large dgl-small dgl-minibatch --effort 0.5; }
step_dgl-accuracy() { suites results-dgl dgl-accuracy --effort 0.6; }
step_samplers() { with_cuda_build suites results-sampling sampling-others; }

step_operators() {
    local failed=0
    suites results operators || failed=1
    with_cuda_build suites results-dgl dgl-operators || failed=1
    return $failed
}

step_sampling() {
    local failed=0
    with_cuda_build suites results-sampling sampling || failed=1
    with_cuda_build suites results-sampling sampling-accuracy --effort 0.4 || failed=1
    return $failed
}

step_collect() {
    "$python" -m benchmarks.sampling collect "$folder/sampling.timings" \
        --seconds "${COLLECT_SECONDS:-100}" &&
        "$python" -m benchmarks.sampling collect "$folder/sampling.evaluation" --for-evaluation \
            --seconds "${EVALUATE_SECONDS:-30}"
}

step_tests() {
    "$python" -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no GPU')" || return
    local failed=0
    run_tests tests || failed=1
    with_cuda_build run_tests tests/dgl || failed=1
    return $failed
}

for step in "${steps[@]}"; do
    if ((SECONDS >= ${BUDGET:-SECONDS + 1})); then
        echo "== $step: not started, the budget is spent"
        continue
    fi
    started=$SECONDS
    "step_$step" || status=1
    echo "== $step: $((SECONDS - started))s"
done
exit $status
