"""Which graphs, models or operators, and widths each suite covers."""

from dataclasses import replace
from functools import partial

from adaptive_gnn.tools.datasets import SYNTHETIC_GRAPHS
from adaptive_gnn.tools.workloads.framework import MODELS
from adaptive_gnn_pyg.workloads import FRAMEWORK as PYG
from benchmarks.case import Suite
from benchmarks.loops import COURSES, LOOPS
from benchmarks.models import MODELS as WRITTEN
from benchmarks.models import graphs

from . import accuracy, dgl_peer, loops, loops_accuracy, models, operators, sampling, steps

_CITATIONS = ("cora", "citeseer", "pubmed")
_SMALL = (*_CITATIONS, "amazon-photo", "PROTEINS_full", "as-caida")
_LARGE = ("artist", "cnr-2000", "REDDIT-BINARY", "road-NY", "COLLAB", *SYNTHETIC_GRAPHS)
_WIDTHS = (64, 256)

SUITES = {
    "operators": Suite(
        _LARGE,
        operators.OPERATORS,
        (16, 64, 256),
        operators.measure,
        seconds_per_case=0.2,
        fixed_widths=(("edge-softmax", operators.HEADS),),
    ),
    "large": Suite(
        _LARGE, MODELS, _WIDTHS, steps.with_sides(steps.measure_large), 1.2, takes_sides=True
    ),
    "small": Suite(
        _SMALL, MODELS, _WIDTHS, steps.with_sides(steps.measure_small), 1.2, takes_sides=True
    ),
    "minibatch": Suite(
        ("NCI1", "synthetic-products"),
        MODELS,
        _WIDTHS,
        partial(steps.measure_minibatch, PYG),
        seconds_per_case=1.8,
    ),
    "models": Suite(
        tuple(dict.fromkeys(model.graph for model in WRITTEN.values())),
        tuple(WRITTEN),
        (),
        models.measure,
        seconds_per_case=1.5,
        takes_sides=True,
        fixed_widths=tuple((name, model.width) for name, model in WRITTEN.items()),
        fixed_graphs=tuple((name, model.graph) for name, model in WRITTEN.items()),
        load=graphs.load,
    ),
    "loops": Suite(
        tuple(dict.fromkeys(kind.graph for kind in LOOPS.values())),
        tuple(LOOPS),
        (),
        loops.measure,
        seconds_per_case=10,
        fixed_widths=tuple((name, kind.width) for name, kind in LOOPS.items()),
        fixed_graphs=tuple((name, kind.graph) for name, kind in LOOPS.items()),
    ),
    "loops-accuracy": Suite(
        tuple(course.graph for course in COURSES.values()),
        tuple(COURSES),
        (),
        loops_accuracy.measure,
        seconds_per_case=30,
        fixed_widths=tuple((name, course.width) for name, course in COURSES.items()),
        fixed_graphs=tuple((name, course.graph) for name, course in COURSES.items()),
    ),
    "accuracy": Suite(
        _CITATIONS,
        ("gcn", "gat", "sage-mean"),
        (64,),
        partial(accuracy.measure, PYG),
        seconds_per_case=4,
    ),
    "cpu": Suite(
        ("artist",),
        ("gcn", "gat"),
        _WIDTHS,
        partial(steps.measure_cpu, PYG),
        seconds_per_case=20,
        cpu_only=True,
    ),
}

SUITES |= {
    "dgl-operators": replace(SUITES["operators"], measure=dgl_peer.measure_operator),
    "dgl-large": Suite(_LARGE, MODELS, _WIDTHS, dgl_peer.timed(steps.measure_large), 1.2),
    "dgl-small": Suite(_SMALL, MODELS, _WIDTHS, dgl_peer.timed(steps.measure_small), 1.2),
    "dgl-minibatch": replace(SUITES["minibatch"], measure=dgl_peer.timed(steps.measure_minibatch)),
    "dgl-accuracy": Suite(
        _CITATIONS, ("gcn", "gat"), (64,), dgl_peer.measure_accuracy, seconds_per_case=12
    ),
    "dgl-cpu": replace(SUITES["cpu"], subjects=MODELS, measure=dgl_peer.timed(steps.measure_small)),
}

SUITES |= {
    "sampling": Suite(
        _LARGE,
        sampling.SUBJECTS,
        (1024,),
        partial(sampling.measure, 0.5),
        seconds_per_case=2,
        fixed_widths=tuple((subject, 80) for subject in sampling.WALKS),
    ),
    "sampling-others": Suite(
        ("artist", "REDDIT-BINARY", "COLLAB"),
        sampling.OTHERS,
        (1024,),
        partial(sampling.measure, 0.2),
        seconds_per_case=0.6,
    ),
    "sampling-cpu": Suite(
        (*_LARGE[:5], "synthetic-arxiv"),
        sampling.EPOCHS,
        (1024,),
        partial(sampling.measure, 5),
        seconds_per_case=8,
        cpu_only=True,
    ),
    "sampling-accuracy": Suite(
        ("pubmed", "amazon-photo"),
        ("pyg-loader", "dgl-loader", "block-loader"),
        (64,),
        sampling.measure_accuracy,
        seconds_per_case=30,
    ),
}
