"""Every kernel family compiles with NVRTC, which needs no GPU."""

import pytest

from cupy_kernels import runtime
from cupy_kernels.computation import Computation, Input
from cupy_kernels.schedule import Schedule, vector_length
from cupy_kernels.source import (
    SAMPLING_KERNELS,
    SamplingSettings,
    Source,
    columns_source,
    drop_infinite_source,
    ids_source,
    operator_source,
    sampling_source,
    unprepared_source,
)

if reason := runtime.missing_requirement():
    pytest.skip(reason, allow_module_level=True)

from cupy_kernels.compiler import compile_source

X, W, ZERO = ("load", 0), ("load", 1), ("lit", 0.0)
SMOOTH = ("div", ("exp", ("neg", X)), ("sigmoid", ("sub", W, ("const", 0))))
CHOICES = ("select", ("gt", X, ZERO), ("float16", X), ("select", ("le", W, X), ("bfloat16", W), X))
EVERY_NODE = ("select", ("eq", X, W), ("add", SMOOTH, X), ("mul", CHOICES, W))


TYPES = [("float32", "int32"), ("float64", "int64"), ("float16", "int64"), ("bfloat16", "int32")]
REDUCTIONS = [
    ("edge", "sum", "none"),
    ("edge", "max", "share"),
    ("edge", "min", "first"),
    ("edge", "none", "none"),
    ("edge", "dot", "none"),
    ("row", "mean", "none"),
    ("row", "max", "first"),
    ("row", "min", "share"),
    ("row", "prod", "none"),
    ("row", "max+min+sum+mean+squares", "share"),
]


def operator_variants():
    """Without a GPU the targets take turns, except at the atomic sum, where their code differs."""
    for i, reduction in enumerate(REDUCTIONS):
        for j, types in enumerate(TYPES):
            for k, capability in enumerate((80, 90)):
                marks = pytest.mark.gpu if i and (i + j + k) % 2 else ()
                yield pytest.param(capability, *types, *reduction, marks=marks)


@pytest.mark.parametrize(
    ("capability", "dtype", "index", "form", "reduce", "ties"), list(operator_variants())
)
def test_operator_kernel(capability, dtype, index, form, reduce, ties):
    inputs = (Input("col", "full", dtype), Input("edge", "head", dtype))
    real = dtype if dtype == "float64" else "float32"
    computation = Computation(EVERY_NODE, inputs, 1, reduce, ties, dtype, real)
    schedule, vector = Schedule(form, 4, 2, unroll=1), vector_length(computation, 16, 16)
    source = operator_source(computation, schedule, vector, index, form == "row")
    binary = compile_source(source, capability)
    assert binary.startswith(b"\x7fELF")
    assert source.name.encode() in binary


@pytest.mark.parametrize(
    ("form", "reduce", "index"),
    [
        ("row", "sum", "int32"),
        ("row", "max", "int64"),
        ("edge", "sum", "int64"),
        ("edge", "heads", "int32"),
        ("edge", "grid", "int32"),
    ],
)
def test_third_index_slices_masks_and_mixed_types(form, reduce, index):
    expr = ("mul", ("float32", ("add", X, W)), ("load", 2))
    inputs = Input("col", "full", "float64"), Input("third", "depth", "float32")
    inputs += (Input("edge", "full", "bool"),)
    computation = Computation(expr, inputs, 0, reduce, "none", "float32", "float64")
    schedule = Schedule(form, 4, unroll=2)
    source = operator_source(computation, schedule, 4, index, form == "row", pitched=True)
    assert compile_source(source, 90).startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", ["survey_ids", "bound_ids", "digest_ids", "spread_labels"])
def test_ids_kernel(capability, dtype, name):
    assert compile_source(ids_source(name, dtype), capability).startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", ["count_edges", "place_edges"])
def test_buckets_kernel(capability, name):
    assert compile_source(ids_source(name, "int32"), capability).startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("types", [("bfloat16", "int32"), ("float64", "int64")], ids=str)
def test_drop_infinite_kernel(capability, types):
    assert compile_source(drop_infinite_source(*types), capability).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("capability", "dtype", "vector"), [(80, "bfloat16", 8), (90, "float64", 1)]
)
def test_columns_kernel(capability, dtype, vector):
    assert compile_source(columns_source(dtype, vector, 8), capability).startswith(b"\x7fELF")


@pytest.mark.parametrize(("capability", "dtype"), [(80, "float64"), (90, "float32")])
def test_unprepared_kernel(capability, dtype):
    assert b"out of bounds" in compile_source(unprepared_source(dtype), capability)


def sampling_variants(name):
    narrow, wide = ("int32", "float32"), ("int64", "float64")
    if name not in ("pick_edges", "walk"):
        return [narrow, wide]
    teams = [(1,), (32,), (128,)] if name == "pick_edges" else [(1, False, False), (1, True, True)]
    return [
        (*(wide if (i + j) % 2 else narrow), algorithm, *team)
        for i, algorithm in enumerate(["floyd", "alias", "inverse", "rejection", "reservoir"])
        for j, team in enumerate(teams)
    ]


@pytest.mark.parametrize("turn", [0, pytest.param(1, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", SAMPLING_KERNELS)
def test_sampling_kernel(turn, name):
    for number, variant in enumerate(sampling_variants(name)):
        capability = (80, 90)[(number + turn) % 2]
        binary = compile_source(sampling_source(name, SamplingSettings(*variant)), capability)
        assert binary.startswith(b"\x7fELF")
        assert name.encode() in binary


def test_a_device_newer_than_the_compiler_gets_ptx():
    assert b".entry survey_ids" in compile_source(ids_source("survey_ids", "int64"), 990)


def test_a_failure_carries_the_compilers_log():
    with pytest.raises(RuntimeError, match="no_such_type"):
        compile_source(Source("broken", "no_such_type x;"), 90)
