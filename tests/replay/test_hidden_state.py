"""State outside the user's own objects is compared too, or else the step runs eagerly."""

import argparse
import array
import builtins
import collections
import contextvars
import ctypes
import dataclasses
import enum
import functools
import io
import itertools
import logging
import math
import mmap
import operator
import os
import queue
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric
from torch import nn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import SAGEConv

from adaptive_gnn.replaying import mentions
from adaptive_gnn.replaying.contents import MAX_COMPARED_BYTES
from tests.replay.twins import CALLS, assert_twins, counts, repeat

COMPARED, EAGER = {}, {}
"""Each case gives a function that reads a number, and one that changes it."""


def compared(case):
    COMPARED[case.__name__] = case


def eager(reason):
    return lambda case: EAGER.update({case.__name__: (case, reason)})


def setter(owner, name):
    return functools.partial(setattr, owner, name)


def item_setter(owner, key):
    return functools.partial(operator.setitem, owner, key)


@compared
def thread_local(patch, folder):
    local = threading.local()
    return lambda: local.scale, setter(local, "scale")


@compared
def thread_local_with_a_default(patch, folder):
    class Local(threading.local):
        scale = 1

    local = Local()
    return lambda: local.scale, lambda value: value > 1 and setattr(local, "scale", value)


@compared
def context_variable(patch, folder):
    variable = contextvars.ContextVar("scale")
    return variable.get, variable.set


@compared
def list_in_a_context_variable(patch, folder):
    scales = [0]
    variable = contextvars.ContextVar("scales", default=scales)
    return lambda: variable.get()[0], item_setter(scales, 0)


@compared
def large_array(patch, folder):
    values = np.ones(10_000)
    return lambda: float(values[-1]), item_setter(values, -1)


@compared
def array_in_a_data_object(patch, folder):
    data = Data(scales=np.ones((200, 200)).T[::2])
    return lambda: float(data.scales.max()), item_setter(data.scales, (3, 3))


@compared
def array_of_objects(patch, folder):
    values = np.array([[0], None], dtype=object)
    return lambda: values[0][0], item_setter(values[0], 0)


@compared
def masked_array(patch, folder):
    values = np.ma.array([1.0, 2.0], mask=[False, True])
    return lambda: float(values.sum()), lambda value: values.mask.__setitem__(1, value == 1)


@compared
def array_over_a_tensor(patch, folder):
    tensor = torch.ones(3)
    values = tensor.numpy()
    return lambda: float(values[0]), tensor.fill_


@compared
def mapped_array(patch, folder):
    values = np.memmap(folder / "values", np.uint8, "w+", shape=4)
    other = np.memmap(folder / "values", np.uint8, "r+")
    return lambda: int(values[0]), other.fill


for name, make in {
    "array_module": lambda: array.array("d", [0]),
    "bytearray": lambda: bytearray(100_000),
    "memoryview": lambda: memoryview(bytearray(4)),
    "mmap": lambda: mmap.mmap(-1, 16),
    "ctypes_array": lambda: (ctypes.c_int * 2)(),
    "deque": lambda: collections.deque([0], maxlen=1),
    "chain_map": lambda: collections.ChainMap({}, {0: 0}),
    "user_list": lambda: collections.UserList([0]),
}.items():
    COMPARED[name] = lambda *_, make=make: ((lambda: held[0]), item_setter(held := make(), 0))


@compared
def ctypes_value(patch, folder):
    number = ctypes.c_double()
    return lambda: number.value, setter(number, "value")


@compared
def environment(patch, folder):
    return lambda: float(os.environ["SCALE"]), lambda value: patch.setenv("SCALE", str(value))


@compared
def variable_that_appears(patch, folder):
    return lambda: float(os.getenv("SCALE", 1)), lambda v: v > 1 and patch.setenv("SCALE", str(v))


@compared
def cached_function(patch, folder):
    source = [0]
    cached = functools.cache(lambda: source[0])
    return cached, lambda value: (source.insert(0, value), cached.cache_clear(), cached())


@compared
def object_from_a_bounded_cache(patch, folder):
    settings = functools.lru_cache(maxsize=2)(lambda name: types.SimpleNamespace())
    return lambda: settings("a").scale, setter(settings("a"), "scale")


@compared
def cached_property(patch, folder):
    class Settings:
        @functools.cached_property
        def scale(self):
            return self.source

    settings = Settings()

    def write(value):
        vars(settings).clear()
        settings.source = value
        assert settings.scale == value

    return lambda: settings.scale, write


@compared
def descriptor(patch, folder):
    class Field:
        def __get__(self, instance, owner):
            return self.value

    class Settings:
        scale = Field()

    return lambda: Settings().scale, setter(vars(Settings)["scale"], "value")


@compared
def method_that_a_subclass_gains(patch, folder):
    class Base:
        def __float__(self):
            return 1.0

    class Derived(Base):
        pass

    held = Derived()
    return lambda: float(held), lambda v: v > 1 and setattr(Derived, "__float__", lambda _: v + 0.0)


@compared
def class_of_an_object(patch, folder):
    classes = {value: type("Settings", (), {"scale": value}) for value in (1, 3)}
    held = classes[1]()
    return lambda: held.scale, lambda value: setattr(held, "__class__", classes[value])


@compared
def dict_of_an_object(patch, folder):
    held = type("Settings", (), {})()
    return lambda: held.scale, lambda value: setattr(held, "__dict__", {"scale": value})


@compared
def setting_that_no_kernel_reads(patch, folder):
    patch.setattr(torch.backends.mkldnn, "enabled", True)
    return (
        lambda: 1 + torch.backends.mkldnn.enabled,
        lambda value: setattr(torch.backends.mkldnn, "enabled", value > 1),
    )


@compared
def member_of_an_enum(patch, folder):
    member = enum.Enum("Mode", "FAST").FAST
    return lambda: member.scale, setter(member, "scale")


@compared
def attribute_of_a_tensor(patch, folder):
    held = torch.ones(1)
    return lambda: getattr(held, "scale", 1), lambda v: v > 1 and setattr(held, "scale", v)


@compared
def default_argument(patch, folder):
    def scale(value=0):
        return value

    return scale, lambda value: setattr(scale, "__defaults__", (value,))


@compared
def reloaded_code(patch, folder):
    def scale():
        return 1

    return scale, lambda value: value > 1 and setattr(scale, "__code__", (lambda: 3).__code__)


for name, make in {
    "computed_slot": lambda: type("Slots", (), {"__slots__": ("scale_a",)})(),
    "computed_class_attribute": lambda: type("Settings", (), {}),
    "computed_module_attribute": lambda: types.ModuleType("settings"),
    "computed_thread_local": threading.local,
}.items():
    COMPARED[name] = lambda *_, make=make, key="a": (
        lambda: getattr(held, "scale_" + key),
        setter(held := make(), "scale_a"),
    )


@compared
def computed_array_of_a_layer(patch, folder):
    layer, key = nn.Identity(), "a"
    layer.scales_a = np.ones(10_000)
    return lambda: float(getattr(layer, "scales_" + key)[0]), layer.scales_a.fill


@compared
def single_dispatch(patch, folder):
    scale = functools.singledispatch(lambda value: 1)
    return lambda: scale(0), lambda value: value > 1 and scale.register(int, lambda _: 3)


@compared
def computed_global(patch, folder):
    fields = {"__name__": "script"}
    return eval("lambda key='a': globals()['scale_' + key]", fields), item_setter(fields, "scale_a")


@compared
def mapping_proxy(patch, folder):
    table = {}
    proxy = types.MappingProxyType(table)
    return lambda: proxy["scale"], item_setter(table, "scale")


@compared
def order_of_a_dict(patch, folder):
    table = collections.OrderedDict({1: None, 3: None})
    return lambda: next(reversed(table)), table.move_to_end


@compared
def event(patch, folder):
    flag = threading.Event()
    return lambda: 1 + flag.is_set(), lambda value: value > 1 and flag.set()


@compared
def level_of_a_logger(patch, folder):
    logger = logging.Logger("step")
    return lambda: 1 + logger.isEnabledFor(2), lambda v: (logger._cache.clear(), logger.setLevel(v))


for owner in (torch, math, sys, builtins, np, torch_geometric.typing, nn.Linear):
    COMPARED[f"attribute_of_{owner.__name__}"] = lambda patch, _, owner=owner: (
        lambda: owner.scale,
        lambda value: patch.setattr(owner, "scale", value, raising=False),
    )


@compared
def arguments_of_the_program(patch, folder):
    patch.setattr(sys, "argv", ["script", ""])
    return lambda: sys.argv[1], item_setter(sys.argv, 1)


@compared
def debug_mode_of_pyg(patch, folder):
    patch.setitem(flags := sys.modules["torch_geometric.debug"].__debug_flag__, "enabled", False)
    return (
        lambda: 1 + torch_geometric.is_debug_enabled(),
        lambda value: flags.update(enabled=value > 1),
    )


@compared
def result_that_took_an_evicted_ones_place(patch, folder):
    source = [0]
    cached = functools.lru_cache(maxsize=1)(lambda key: source[0])
    return lambda: cached(0), lambda value: (source.insert(0, value), cached(1), cached(0))


for name, make in {
    "partial": lambda: functools.partial(int),
    "cached_function": lambda: functools.cache(int),
}.items():
    COMPARED[f"attribute_of_a_{name}"] = lambda *_, make=make: (
        lambda: held.scale,
        setter(held := make(), "scale"),
    )


@compared
def name_of_a_function(patch, folder):
    def function():
        pass

    return lambda: int(function.__name__), lambda value: setattr(function, "__name__", str(value))


@compared
def base_of_an_array(patch, folder):
    values = np.zeros(4)
    head = values[:1]
    return lambda: float(head.base[3]), values[3:].fill


@compared
def configuration_of_the_compiler(patch, folder):
    config = torch._dynamo.config
    return lambda: 1 + config.verbose, lambda value: setattr(config, "verbose", value == 1)


@compared
def fields_that_argparse_lists(patch, folder):
    options = argparse.Namespace()
    return lambda: len(str(options)), lambda value: setattr(options, "scale", 10**value)


@compared
def fields_that_dataclasses_lists(patch, folder):
    options, listed = dataclasses.make_dataclass("Options", ["scale"])(0), dataclasses.astuple
    return lambda: listed(options)[0], setter(options, "scale")


class Options(types.SimpleNamespace):
    pass


for name, read in {
    "equality": lambda held, other: 1 + (held == other),
    "membership": lambda held, other: 1 + (held in [other]),
    "repr": lambda held, other: len(repr(held)),
    "str": lambda held, other: len(str([held])),
    "f_string": lambda held, other: len(f"{held}"),
    "percent": lambda held, other: len("%s" % held),  # noqa: UP031
}.items():
    for kind in (types.SimpleNamespace, Options):
        COMPARED[f"{name}_of_{kind.__name__}"] = lambda *_, read=read, kind=kind: (
            functools.partial(read, held := kind(), kind(scale=10)),
            lambda value: setattr(held, "scale", 10**value),
        )


@compared
def field_that_is_renamed(patch, folder):
    held = types.SimpleNamespace()
    return lambda: len(repr(held)), lambda v: (vars(held).clear(), setattr(held, "x" * v, 0))


@compared
def list_in_a_nested_namespace(patch, folder):
    scales = []
    held = types.SimpleNamespace(inner=types.SimpleNamespace(scales=scales))
    return lambda: len(repr(held)), scales.append


for name, read in {
    "reduce_ex": lambda held: held.__reduce_ex__(2)[2],
    "reduce": lambda held: held.__reduce__()[2],
    "literal": lambda held: getattr(held, "__dict__"),  # noqa: B009
    "template": lambda held: "{0.__dict__}".format(held),  # noqa: UP030, UP032
}.items():

    def listed_by_object(patch, folder, read=read):
        held = type("Settings", (), {})()
        return lambda: len(str(read(held))), lambda value: setattr(held, "scale", 10**value)

    COMPARED[f"fields_that_object_lists_by_{name}"] = listed_by_object


@eager("cannot be watched")
def iterator_in_a_namespace(patch, folder):
    held = types.SimpleNamespace(position=itertools.count(9))
    return lambda: len(repr(held)), lambda value: value > 1 and next(held.position)


@compared
def field_of_a_format_string(patch, folder):
    options, template = argparse.Namespace(), "{0.scale}"
    return lambda: int(template.format(options)), setter(options, "scale")


for name, read in {
    "key": lambda data, key: data[key],
    "iteration": lambda data, key: max(values for _, values in data),
    "dict": lambda data, key: data.to_dict()[key],
    "callback": lambda data, key: (found := [], data.apply(lambda a: found.append(a) or a))[0][0],
}.items():
    COMPARED[f"array_of_a_data_object_by_{name}"] = lambda *_, read=read, key="scales": (
        lambda: float(read(data, key)[0]),
        (data := Data(scales=np.ones(10_000))).scales.fill,
    )


@eager("cannot be compared")
def getattr_under_another_name(patch, folder):
    options = argparse.Namespace()
    read = functools.partial(getattr, options, "scale")
    return lambda: read(), setter(options, "scale")


@eager("get_state")
def position_of_numpys_generator(patch, folder):
    return lambda: int(np.random.get_state()[1][0]), np.random.seed


@eager("more than is worth comparing")
def huge_array(patch, folder):
    values = np.ones(MAX_COMPARED_BYTES + 1, np.uint8)
    return lambda: int(values[0]), values.fill


@eager("() at test_hidden_state.py")
def text_file(patch, folder):
    path = folder / "scale"
    return lambda: float(path.read_text()), lambda value: path.write_text(str(value))


@eager("open() at test_hidden_state.py")
def file_of_numpy(patch, folder):
    path = str(folder / "scale.npy")
    return lambda: float(np.load(path)), functools.partial(np.save, path)


@eager("stat() at test_hidden_state.py")
def whether_a_file_exists(patch, folder):
    path = str(folder / "flag")
    return lambda: 1 + (os.stat(path).st_size > 1), lambda v: (folder / "flag").write_text("x" * v)


@eager("getvalue()")
def open_stream(patch, folder):
    stream = io.BytesIO()
    return lambda: len(stream.getvalue()), lambda value: stream.write(bytes(value))


@eager("cannot be compared")
def pandas_frame(patch, folder):
    frame = pytest.importorskip("pandas").DataFrame({"scale": [0]})
    return lambda: int(frame["scale"].iloc[0]), item_setter(frame.loc, (0, "scale"))


@eager("cannot be compared")
def simple_queue(patch, folder):
    waiting = queue.SimpleQueue()
    return waiting.qsize, waiting.put


@eager("cannot be compared")
def locked_queue(patch, folder):
    waiting = queue.Queue()
    return waiting.qsize, waiting.put


@eager("cannot be compared")
def ctypes_pointer(patch, folder):
    number = ctypes.c_int()
    pointer = ctypes.pointer(number)
    return lambda: pointer[0], setter(number, "value")


@eager("cannot be compared")
def ctypes_function(patch, folder):
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    return lambda: int(getenv(b"SCALE")), lambda value: patch.setenv("SCALE", str(value))


@eager("cannot be compared")
def weak_reference(patch, folder):
    holder = [type("Thing", (), {})()]
    reference = weakref.ref(holder[0])
    return lambda: 1 + (reference() is None), lambda value: value > 1 and holder.clear()


@eager("cannot be compared")
def clock_in_a_partial(patch, folder):
    clock, scale = functools.partial(time.time), [0]
    return lambda: scale[0] + 0 * clock(), item_setter(scale, 0)


@eager("cannot be watched")
def counter_behind_its_method(patch, folder):
    advance = itertools.count().__next__
    return lambda: advance() // CALLS, lambda value: None


@eager("getrecursionlimit()")
def setting_of_the_interpreter(patch, folder):
    limit = sys.getrecursionlimit()  # which the second write brings back
    return lambda: sys.getrecursionlimit() - limit, lambda v: sys.setrecursionlimit(limit + v % 3)


def reading(case, place, folder):
    def scenario(wrap):
        with pytest.MonkeyPatch.context() as patch:
            (read, write), x = case(patch, folder), torch.ones(2, device=place)
            step = wrap(lambda: x * read())
            write(1)
            before = repeat(step)
            write(3)
            after = repeat(step)
        assert not torch.equal(before[-1], after[0])
        return before, after

    return scenario


@pytest.mark.parametrize("name", COMPARED)
def test_what_can_be_compared_is_captured_again(place, name, tmp_path):
    assert_twins(reading(COMPARED[name], place, tmp_path), captures=2)


@pytest.mark.parametrize("name", EAGER)
def test_what_cannot_be_compared_runs_eagerly(place, name, tmp_path):
    case, reason = EAGER[name]
    assert_twins(reading(case, place, tmp_path), 0, reason)


def test_what_the_step_does_not_mention_is_no_obstacle(place, monkeypatch):
    def scenario(wrap):
        layer, x = nn.Linear(2, 2).to(place).requires_grad_(False), torch.ones(2, device=place)
        layer.history, layer.mutex = np.zeros(MAX_COMPARED_BYTES), threading.Lock()
        logger = logging.Logger("quiet", logging.ERROR)

        @wrap
        def step():
            logger.debug("a step")
            if os.environ.get("VERBOSE"):
                print(time.time(), np.random.rand(), file=sys.__stderr__)
            return layer(x) * math.sqrt(np.prod(x.shape)) * getattr(layer, "scale", 1)

        for i in range(CALLS):
            layer.history[0] = i
            monkeypatch.setenv("UNRELATED", str(i))
            monkeypatch.setattr(torch, "unrelated", i, raising=False)
            yield step()

    assert_twins(scenario)


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("kind", [Data, HeteroData, Batch])
def test_a_data_object_may_carry_arrays_that_the_step_leaves_alone(place, kind, is_argument):
    def scenario(wrap):
        fields = {"x": torch.ones(2, device=place), "texts": np.zeros(MAX_COMPARED_BYTES)}
        data = HeteroData(paper=fields) if kind is HeteroData else Data(**fields)
        data = Batch.from_data_list([data]) if kind is Batch else data

        def step(graph):
            return (graph.x_dict["paper"] if kind is HeteroData else graph.x) * graph.num_nodes

        return repeat(wrap(step), data) if is_argument else repeat(wrap(lambda: step(data)))

    assert_twins(scenario)


@pytest.mark.parametrize("way", ["name", "key", "itself"])
def test_an_array_in_an_argument_is_compared(place, way):
    def scenario(wrap):
        data, key = Data(x=torch.ones(2, device=place), scales=np.ones(10_000)), "scales"
        step = {
            "name": lambda data: data.x * float(data.scales[0]),
            "key": lambda data: data.x * float(data[key][0]),
            "itself": lambda data, values: data.x * float(values[0]),
        }[way]
        step, arguments = wrap(step), (data, data.scales)[: 1 + (way == "itself")]
        for value in (1, 3):
            data.scales.fill(value)
            yield repeat(step, *arguments)

    assert_twins(scenario, captures=2)


def test_a_computed_name_makes_no_obstacle_of_a_logger(place):
    def scenario(wrap):
        layer, x, activation = nn.Identity(), torch.ones(2, device=place), "relu"
        layer.logger = logging.Logger("model")
        layer.logger.addHandler(logging.StreamHandler())
        return repeat(wrap(lambda: getattr(F, activation)(layer(x))))

    assert_twins(scenario)


def test_seeding_numpy_happens_on_every_call(place):
    def scenario(wrap):
        x = torch.ones(2, device=place)
        step = wrap(lambda: (np.random.seed(0), x + 1)[1])
        repeat(step)
        return [(step(), np.random.rand()) for _ in range(3)]

    assert_twins(scenario, 0, "seed")


def test_each_thread_has_its_own_locals_and_context(place):
    def scenario(wrap):
        local, variable = threading.local(), contextvars.ContextVar("offset")
        x = torch.ones(2, device=place)
        step = wrap(lambda: x * local.scale + variable.get())

        def work(scale, offset):
            local.scale = scale
            variable.set(offset)
            return repeat(step)

        for values in ((1, 1), (2, 1), (2, 2), (1, 1)):
            with ThreadPoolExecutor(1) as pool:
                yield pool.submit(work, *values).result()

    assert_twins(scenario, captures=3)


def doubled(function):
    return lambda *args, **kwargs: 2 * function(*args, **kwargs)


REPLACED = {
    "a function of PyTorch": (F, "relu"),
    "a C function": (torch, "relu"),
    "a method of tensors": (torch.Tensor, "tanh"),
    "a module's forward": (nn.ReLU, "forward"),
    "a layer's message": (SAGEConv, "message"),
    "an inherited method": (SAGEConv, "update"),
    "a function that PyG has imported": (torch_geometric.nn.aggr.base, "scatter"),
}


@pytest.mark.parametrize("name", REPLACED)
def test_a_replaced_function_of_a_library(place, name):
    def scenario(wrap):
        layer, relu = SAGEConv(2, 8).to(place).requires_grad_(False), nn.ReLU()
        x, edges = torch.randn(3, 2).to(place), torch.tensor([[0, 1], [1, 2]], device=place)
        step = wrap(lambda: relu(layer(x, edges).tanh()))
        yield repeat(step)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*REPLACED[name], doubled(getattr(*REPLACED[name])))
            yield repeat(step)
        yield step()

    assert_twins(scenario, captures=None)
    assert counts()["captured"] >= 2


def test_the_variables_of_a_function_that_replaces_a_librarys(place, monkeypatch):
    def scenario(wrap):
        monkeypatch.setattr(F, "relu", lambda x, inplace: x * scale)
        step, x = wrap(nn.ReLU()), torch.ones(2, device=place)
        for scale in (1, 2):  # noqa: B007
            yield repeat(step, x)

    assert_twins(scenario, captures=2)


@pytest.mark.parametrize("setting", ["attention", "cudnn", "reduction", "precision"])
def test_the_settings_of_back_ends(place, setting):
    backends = torch.backends
    get, put = {
        "attention": (backends.cuda.flash_sdp_enabled, backends.cuda.enable_flash_sdp),
        "cudnn": (torch._C._get_cudnn_benchmark, torch._C._set_cudnn_benchmark),
        "reduction": (
            lambda: backends.cuda.matmul.allow_fp16_reduced_precision_reduction,
            setter(backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
        ),
        "precision": (
            lambda: backends.cuda.matmul.allow_tf32,
            setter(backends.cuda.matmul, "allow_tf32"),
        ),
    }[setting]

    def scenario(wrap):
        x, usual = torch.ones(2, device=place), get()
        step = wrap(lambda: x + 1)
        try:
            for value in (usual, not usual):
                put(value)
                yield repeat(step)
        finally:
            put(usual)

    assert_twins(scenario, captures=2)


@pytest.mark.parametrize(
    "target", ["array", "huge array", "buffer", "local", "context", "environment", "library"]
)
@pytest.mark.parametrize("is_reset", [False, True])
def test_writes_happen_on_every_call(place, target, is_reset, monkeypatch):
    def scenario(wrap):
        values = np.zeros(MAX_COMPARED_BYTES if target == "huge array" else 10_000)
        number, local = ctypes.c_int(), threading.local()
        variable, x = contextvars.ContextVar("calls"), torch.ones(2, device=place)
        monkeypatch.setenv("CALLS", "0")
        monkeypatch.setattr(math, "calls", 0, raising=False)
        read, write = {
            "buffer": (lambda: number.value, lambda n: setattr(number, "value", n)),
            "local": (lambda: local.calls, lambda n: setattr(local, "calls", n)),
            "context": (variable.get, variable.set),
            "environment": (
                lambda: int(os.getenv("CALLS")),
                lambda n: os.environ.update(CALLS=str(n)),
            ),
            "library": (lambda: math.calls, lambda n: setattr(math, "calls", n)),
        }.get(target, (lambda: int(values[-1]), lambda n: values.__setitem__(-1, n)))
        step = wrap(lambda: (write(read() + 1), x + 1)[1])
        for i in range(CALLS + 4):
            if is_reset or not i:
                write(0)
            yield step(), read()

    assert_twins(scenario, captures=int(is_reset and target == "local"))


def test_an_operator_of_an_extension_runs_eagerly(place):
    library = torch.library.Library("extension", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")

    def scenario(wrap):
        return repeat(wrap(lambda x: torch.ops.extension.twice(x)), torch.ones(2, device=place))

    try:
        assert_twins(scenario, 0, "twice() at test_hidden_state.py")
    finally:
        library._destroy()


def test_an_address_for_a_foreign_kernel_runs_eagerly(place):
    def scenario(wrap):
        return repeat(wrap(lambda x: x + x.data_ptr() % 2), torch.ones(2, device=place))

    assert_twins(scenario, 0, "data_ptr()")


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_scripted_module_keeps_its_attributes_in_c(place):
    def scenario(wrap):
        layer, x = torch.jit.script(nn.Dropout(1.0)), torch.ones(2, device=place)
        step = wrap(lambda: layer(x) + 1)
        yield repeat(step)
        layer.eval()
        yield step()

    assert_twins(scenario, 0, "cannot be compared")


@pytest.mark.parametrize(
    ("source", "is_computed"),
    [
        ("getattr(a, 'x')", False),
        ("hasattr(a.b, 'x') and getattr(a, 'x', b)", False),
        ("getattr(a, b)", True),
        ("getattr(a, b, 'x')", True),
        ("getattr(a, 'x' + b)", True),
        ("getattr(a('x'), b)", True),
        ("getattr(a, 'x' if a else b)", True),
        ("map(getattr, a, b)", True),
        ("vars(a)[b]", True),
    ],
)
def test_only_a_computed_name_brings_in_every_attribute(source, is_computed):
    assert mentions.of(eval(f"lambda a, b: {source}").__code__).computes_attributes == is_computed
