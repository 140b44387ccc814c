# What the scripts that run on a GPU share. Sourcing it moves to the root of the checkout.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export PYTHONPATH=$PWD:$PWD/integrations${PYTHONPATH:+:$PYTHONPATH} DGLBACKEND=pytorch
python=${PYTHON:-python3}
status=0

has_module() {
    "$python" -c "import importlib.util as u, sys; sys.exit(u.find_spec('$1') is None)"
}

expect_build() {
    "$python" -c "
import sys, torch
from adaptive_gnn_dgl.workloads import FRAMEWORK
torch.cuda.is_available() or sys.exit('PyTorch sees no GPU')
FRAMEWORK.stock_has_gpu == $1 or sys.exit('expected to find ' + sys.argv[1])" "$2" || exit
}

use_cuda_build() {
    set +u
    # shellcheck disable=SC1090
    source "$1"
    expect_build True "DGL's CUDA build"
}

run_tests() {
    [[ -z ${SKIP_TESTS:-} ]] || return 0
    local options=(-q -m gpu)
    if has_module xdist; then
        options+=(-n auto --maxprocesses 8)
    fi
    "$python" -m pytest "${options[@]}" "$@" || status=1
}
