"""Times patched steps for ``benchmarks.revisions``. Each checkout runs its own copy.

It reads a JSON line, a case to get ready or ``null`` for one round of timing, and answers each.
"""

from __future__ import annotations

import gc
import json
import os
import statistics
import sys

import torch

import adaptive_gnn as ag
from adaptive_gnn.tools.workloads.comparison import STEPS_TO_SETTLE
from adaptive_gnn.tools.workloads.contender import Contender
from adaptive_gnn.tools.workloads.task import node_task
from adaptive_gnn_pyg.workloads import FRAMEWORK
from benchmarks import dgl_build, environment
from benchmarks.case import Workbench
from benchmarks.minibatches import minibatches


def main() -> None:
    device, scale, seconds = torch.device(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
    if device.type == "cuda":  # cores differ in speed, so both checkouts get the same ones
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    environment.prepare(device)
    ag.patch()
    benches: dict[str, Workbench] = {}
    contenders: list[Contender] = []
    for line in sys.stdin:
        answer = {}
        if (case := json.loads(line)) is None:
            contenders[0].run_round(seconds, warm_up=1)
            for step in ("train", "infer"):
                answer[step] = 1e3 * statistics.median(getattr(contenders[0], step).rounds[-1])
        else:
            suite, graph, model, width = case
            contenders.clear()
            benches = {graph: benches.get(graph) or Workbench.open(graph, device, scale)}
            gc.collect()
            torch.cuda.empty_cache()
            is_new, derived = suite.endswith("minibatch"), benches[graph].derived
            tasks = derived(minibatches) if is_new else [derived(node_task)]
            framework = dgl_build.framework() if suite.startswith("dgl-") else FRAMEWORK
            contenders.append(Contender(framework, model, width, tasks, is_new))
            contenders[0].run_round(0, warm_up=STEPS_TO_SETTLE)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
