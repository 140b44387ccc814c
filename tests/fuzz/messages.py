"""Runs seeded random ``message()`` bodies as stock and patched, and compares all their results.

    python -m tests.fuzz.messages --count 2000
    python -m tests.fuzz.messages --first 17 --count 1 --show

Batches of seeds run in forked processes, so a crash is reported with its seed.
"""

import argparse
import multiprocessing
import sys
import traceback
import warnings
from collections import Counter
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import MessagePassing

import adaptive_gnn as ag
from adaptive_gnn.backends.cpu import compile_budget
from adaptive_gnn.planning import policy
from tests.fuzz import programs
from tests.support.escapes import ESCAPES, Scene

NODES, EDGES = 19, 70
BATCH = 100
LEAST_FUSED = 0.3


class Layer(MessagePassing):
    def forward(self, x, edge_index, body, route):
        if route == "edge_updater":
            return self.edge_updater(edge_index, x=x, body=body)
        return self.propagate(edge_index, x=x, body=body)

    def message(self, x_i, x_j, body):
        return body(x_i, x_j)

    def edge_update(self, x_i, x_j, body):
        return body(x_i, x_j)


def _inputs(program):
    shapes = {"x": (NODES, 6), "heads": (EDGES, 2), "matrix": (6, 12), "weight": (EDGES, 1)}
    shapes |= {"attr": (EDGES, 6), "vector": (6,), "number": ()}
    return {
        name: torch.randn(shape, dtype=torch.float64).requires_grad_(name not in program.constants)
        for name, shape in shapes.items()
    }


def _call(program, layer, message, edges, call):
    leaves, scene, mask = _inputs(program), Scene(), torch.rand(EDGES, 1) < 0.8

    def forward(x, *operands):
        body = lambda x_i, x_j: message(x_i, x_j, *operands, mask, call, scene)  # noqa: E731
        return layer(x, edges, body, program.route)

    inputs = [leaf * 1 for leaf in leaves.values()]
    if program.checkpoint:
        out = checkpoint(forward, *inputs, use_reentrant=program.checkpoint == "reentrant")
    else:
        out = forward(*inputs)
    if program.reuses_inputs:
        for tensor in inputs[:1] if call else inputs:
            tensor.zero_()
    return scene.results(out, list(leaves.values()))


def _calls(seed, program, calls):
    names = {"torch": torch, "F": torch.nn.functional, **ESCAPES}
    exec(program.source, names)
    layer = Layer(program.aggregation, node_dim=0)
    torch.manual_seed(seed)
    edges = torch.randint(NODES - 2, (2, EDGES))
    for call in calls:
        torch.manual_seed(seed * programs.CALLS + call)
        yield call, partial(_call, program, layer, names["message"], edges, call)


def compare(seed):
    """``fused``, ``built``, or ``refused`` if stock code raises in every call."""
    program, expected = programs.write(seed), {}
    if "compiled" in program.escapes:  # or the versions for earlier seeds reach its limit
        torch.compiler.reset()
    for call, run in _calls(seed, program, range(programs.CALLS)):
        try:
            expected[call] = run()
        except RuntimeError:  # such as for an edit of what its backward needs
            continue
    if not expected:
        return "refused"
    ag.reset_report()
    with ag.patch():
        for call, run in _calls(seed, program, expected):
            torch.testing.assert_close(run(), expected[call], rtol=1e-7, atol=1e-7, equal_nan=True)
    assert ag.report().accelerated > 0
    return "built" if ag.report().fallbacks else "fused"


def _work(seeds, pipe):
    for seed in seeds:
        try:
            pipe.send((compare(seed), ""))
        except Exception:  # noqa: BLE001
            pipe.send(("failed", traceback.format_exc(-4)))


def outcomes(seeds):
    """Each seed, how it ended, and the details of a failure."""
    context, left = multiprocessing.get_context("fork"), list(seeds)
    while left:
        batch, (receiver, sender) = left[:BATCH], context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(batch, sender))
        worker.start()
        sender.close()
        for _ in batch:
            try:
                yield left[0], *receiver.recv()
            except EOFError:
                worker.join()
                yield left[0], "crashed", f"exit code {worker.exitcode}"
                break
            finally:
                del left[0]
        worker.join()


@policy.every_size()  # the graphs are tiny
def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.messages", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--show", action="store_true", help="print each program")
    options = parser.parse_args(argv)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    compile_budget.KERNELS_ON_TRUST = compile_budget.SHAPES_ON_TRUST = sys.maxsize
    with ag.patch():  # so that each worker finds the compiler loaded
        Layer()(torch.ones(1, 6), torch.zeros(2, 4).long(), torch.mul, "propagate")
    counts = Counter()
    for seed, outcome, details in outcomes(range(options.first, options.first + options.count)):
        counts[outcome] += 1
        if details or options.show:
            program = programs.write(seed)
            setting = {name: value for name, value in vars(program).items() if name != "source"}
            print(f"seed {seed}: {outcome}\n{setting}\n{program.source}{details}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    is_sound = not (counts["failed"] or counts["crashed"])
    is_fused = options.show or counts["fused"] >= LEAST_FUSED * options.count
    return int(not (is_sound and is_fused))


if __name__ == "__main__":
    sys.exit(main())
