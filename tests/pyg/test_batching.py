"""A ``DataLoader``'s batches equal stock code's in everything, whatever is done to the dataset."""

import copy
import gc
import pickle
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, random_split
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

import adaptive_gnn as ag
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.batching.snapshots import Snapshot
from tests.support.batches import assert_identical, in_memory, molecule, molecules, ran, typed

STORED, LISTED = "stored tensors", "a list of graphs"


def epochs(dataset, count=2, **options):
    loader = DataLoader(dataset, **{"batch_size": 8, "shuffle": True, **options})
    return [batch for _ in range(count) for batch in loader]


def assert_as_stock(program, routes):
    """``program`` makes its own data, so that neither run sees the other's cache."""
    torch.manual_seed(0)
    expected = program(), torch.get_rng_state()
    torch.manual_seed(0)
    with ag.patch(strict=True):
        found = program(), torch.get_rng_state()
    assert ran("collate") == routes
    assert_identical(found, expected)


def changed(change):
    def make(i):
        graph = molecule(i)
        change(graph, i)
        return graph

    return make


def with_(**makers):
    return changed(lambda g, i: g.update({name: make(g, i) for name, make in makers.items()}))


def without_x(graph, i):
    graph.num_nodes = len(graph.x)
    del graph.x


class Bipartite(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "edge_index":
            return torch.tensor([[len(self.x)], [2 * len(self.x)]])
        return 3 if key in ("rank", "y") else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        own = {"table": None, "wide": 1}
        return own[key] if key in own else super().__cat_dim__(key, value, *args, **kwargs)


def bipartite(i):
    more = {"table": torch.randn(2, 3), "wide": torch.randn(2, i % 3), "rank": i}
    return Bipartite(**molecule(i).to_dict(), **more)


class Counted(Data):
    @property
    def num_nodes(self):
        return 100


GRAPHS = {
    "molecules": (molecule, STORED),
    "typed": (typed, STORED),
    "counted nodes": (changed(without_x), STORED),
    "numbers": (with_(a=lambda g, i: i, b=lambda g, i: i / 2, c=lambda g, i: i > 3), STORED),
    "a number as an index": (with_(root_index=lambda g, i: i % 2), STORED),
    "scalars": (with_(y=lambda g, i: torch.tensor(i), root_index=lambda g, i: g.y[0]), STORED),
    "names": (with_(name=lambda g, i: f"m{i}", array=lambda g, i: np.arange(i)), STORED),
    "faces": (with_(face=lambda g, i: torch.randint(5, (3, i % 4))), STORED),
    "narrow ids": (with_(edge_index=lambda g, i: g.edge_index.int()), STORED),
    "half": (with_(x=lambda g, i: g.x.bfloat16(), mask=lambda g, i: g.x[:, 0] > 0), STORED),
    "a ptr": (with_(ptr=lambda g, i: "skipped"), STORED),
    "byte ids": (with_(edge_index=lambda g, i: g.edge_index.byte()), LISTED),
    "unsigned": (with_(z=lambda g, i: torch.arange(i).to(torch.uint16)), LISTED),
    "a float index": (with_(refractive_index=lambda g, i: torch.rand(1)), LISTED),
    "a batch": (with_(part_batch=lambda g, i: torch.arange(i % 3 + 1)), LISTED),
    "nested": (with_(d=lambda g, i: {"a_index": g.y}, s=lambda g, i: [g.x, g.y]), LISTED),
    "lists": (with_(tags=lambda g, i: [i, i + 1]), LISTED),
    "EdgeIndex": (with_(edge_index=lambda g, i: EdgeIndex(g.edge_index.contiguous())), LISTED),
    "gradients": (with_(x=lambda g, i: g.x.requires_grad_()), LISTED),
    "images": (
        with_(p=lambda g, i: torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last)),
        LISTED,
    ),
    "own rules": (bipartite, LISTED),
    "own count": (lambda i: Counted(**molecule(i).to_dict()), LISTED),
}


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("name", GRAPHS)
def test_kinds_of_graphs(name, is_stored):
    make, route = GRAPHS[name]

    def program():
        graphs = [make(i) for i in range(19)]
        batches = epochs(in_memory(graphs) if is_stored else graphs, follow_batch=["edge_attr"])
        return batches, batches[0].to_data_list(), batches[-1].get_example(2)

    assert_as_stock(program, {route if is_stored else LISTED})


@pytest.mark.parametrize("make", [molecule, typed])
def test_attributes_that_are_gathered_by_many_threads(make, monkeypatch):
    monkeypatch.setattr(policy, "SERIAL_BYTES", 0)
    assert_as_stock(lambda: epochs(in_memory([make(i) for i in range(19)])), {STORED})


def test_loading_leaves_every_tensor_resizable():
    dataset = molecules()
    with ag.patch():
        batch = epochs(dataset, 1)[0]
    assert ran("collate") == {STORED}
    for table in (dataset._data.to_dict(), batch.to_dict(), batch._slice_dict, batch._inc_dict):
        assert all(tensor.untyped_storage().resizable() for tensor in table.values())


def test_a_dataset_whose_memory_has_moved():
    def program():
        dataset = molecules()
        before = epochs(dataset, 1)
        dataset._data.x.share_memory_().add_(1)
        return before, epochs(dataset, 1)

    assert_as_stock(program, {STORED})


def test_a_dispatch_mode_sees_stock_code():
    def program():
        with FlopCounterMode(display=False):
            return epochs(molecules())

    assert_as_stock(program, set())


@pytest.mark.parametrize(
    "select",
    [
        lambda d: d[3:20:2],
        lambda d: d.shuffle()[:0.8],
        lambda d: d[torch.tensor([5, 5, 1, -1, 7, 5])],
        lambda d: d[np.arange(len(d)) % 3 > 0],
        lambda d: random_split(d.shuffle(), [0.7, 0.3])[0],
        lambda d: Subset(Subset(d, torch.arange(2, 20)), np.array([4, -1, 0, 3])),
    ],
)
def test_parts_of_a_dataset(select):
    assert_as_stock(lambda: epochs(select(molecules()), batch_size=6, drop_last=False), {STORED})


@pytest.mark.parametrize("make", [molecule, typed])
@pytest.mark.parametrize(
    "options",
    [
        {"follow_batch": ["x", "edge_index", "y"]},
        {"exclude_keys": ["x", "num_nodes"]},
        {"exclude_keys": ["edge_index"], "follow_batch": ["edge_index"]},
        {"batch_size": 1, "shuffle": False, "batch_sampler": [[3, 3], [0, 6, 0], [1]]},
    ],
)
def test_options(make, options):
    def program():
        graphs = [make(i) for i in range(16)]
        return epochs(in_memory(graphs), **options), epochs(graphs, **options)

    assert_as_stock(program, {STORED, LISTED})


@pytest.mark.parametrize("is_stored", [True, False])
def test_workers(is_stored):
    def program():
        torch.manual_seed(0)
        graphs = [with_(z=lambda g, i: torch.tensor(i))(i) for i in range(16)]
        dataset = in_memory(graphs) if is_stored else graphs
        return epochs(dataset, 1, num_workers=1, worker_init_fn=tell)

    def tell(_):
        """A worker's report stays in the worker."""
        ag.reporting.operator_calls = Relay()

    class Relay(ag.reporting.Counts):
        def __setitem__(self, row, count):
            routes[int(row[1] == STORED)] = True

    routes = torch.zeros(2, dtype=torch.bool).share_memory_()
    expected = program()
    with ag.patch():
        assert_identical(program(), expected)
    assert routes.tolist() == [not is_stored, is_stored]


def jitter(graph):
    graph.x = graph.x + torch.rand(1)
    return graph


def overriding(name):
    dataset = molecules()
    method = getattr(type(dataset), name)
    dataset.__class__ = type("Own", (type(dataset),), {name: lambda d, i: jitter(method(d, i))})
    return dataset


def with_attribute(name, make):
    dataset = molecules()
    setattr(dataset, name, make(dataset))
    return dataset


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_attribute("transform", lambda d: jitter),
        lambda: with_attribute("get", lambda d: lambda i, get=d.get: jitter(get(i))),
        lambda: overriding("get"),
        lambda: overriding("__getitem__"),
        lambda: ConcatDataset([molecules(), molecules()]),
        lambda: [(graph, 1.5) for graph in molecules()],
    ],
)
def test_a_dataset_that_does_more(make):
    assert_as_stock(lambda: epochs(make()), {LISTED})


def test_a_rule_that_is_replaced_in_pyg_itself(monkeypatch):
    ag.patch()
    ag.unpatch()
    monkeypatch.setattr(Data, "__inc__", lambda *_: 1)
    assert_as_stock(lambda: epochs(molecules()), {LISTED})


def set_in_cache(dataset):
    dataset[3]
    dataset._data_list[3].y = torch.tensor([77])


def set_in_whole_cache(dataset):
    for graph in filter(None, dataset._data_list or ()):
        graph.y = graph.y + 1


def shuffle_cache(dataset):
    if dataset._data_list:
        dataset._data_list.reverse()


def through_warning(dataset):
    with pytest.warns(UserWarning):
        dataset.data.x = dataset.data.x + 1


def swap_memory(tensor):
    tensor.data = tensor.data + 1


def move_a_bound(dataset):
    dataset.slices["y"][4] = 3


EDITS = {
    "a copy's attribute": lambda d: setattr(d[3], "x", d[3].x + 1),
    "a graph in place": lambda d: d[3].x.add_(1),
    "a graph's ids in place": lambda d: d[4].edge_index.data.zero_(),
    "a graph's shape": lambda d: d[4].edge_attr.resize_(1, 2),
    "a graph's memory": lambda d: swap_memory(d[3].x),
    "a graph's gradient": lambda d: d[3].x.requires_grad_(),
    "the cache": set_in_cache,
    "all of the cache": set_in_whole_cache,
    "the cache's order": shuffle_cache,
    "a new cache": lambda d: setattr(d, "_data_list", [molecule(i + 1) for i in range(len(d))]),
    "no cache": lambda d: setattr(d, "_data_list", None),
    "the tensors in place": lambda d: d._data.x.numpy().fill(2),
    "a tensor": lambda d: setattr(d._data, "y", d._data.y + 1),
    "some columns": lambda d: setattr(
        d, "data", copy.copy(d._data).update({"x": d._data.x[:, 1:]})
    ),
    "a tensor's memory": lambda d: swap_memory(d._data.x),
    "a tensor's gradient": lambda d: d._data.x.requires_grad_(),
    "a name": lambda d: d._data.name.__setitem__(slice(None), ["new"] * len(d)),
    "a slice": move_a_bound,
    "the data": through_warning,
    "a transform": lambda d: setattr(d, "transform", jitter),
}


@pytest.mark.parametrize("loaded", [0, 8, 24])
@pytest.mark.parametrize("edit", EDITS)
def test_edits_to_a_dataset_of_which_some_graphs_were_loaded(edit, loaded):
    def program():
        dataset = in_memory([with_(name=lambda g, i: str(i))(i) for i in range(24)])
        epochs(molecules(), 1)
        loader = iter(DataLoader(dataset, 8))
        before = [next(loader) for _ in range(loaded // 8)]
        EDITS[edit](dataset)
        return before, epochs(dataset, exclude_keys=["name"] * (edit == "a new cache")), [*dataset]

    torch.manual_seed(0)
    expected = program()
    torch.manual_seed(0)
    with ag.patch():
        assert_identical(program(), expected)
    assert STORED in ran("collate")


def test_edits_to_a_list_and_to_a_batch():
    def program():
        graphs, dataset = list(molecules()), molecules()
        first = epochs(graphs, 1), epochs(dataset, 1)
        graphs[2].x = torch.ones(40, 3)
        graphs[3].y.add_(5)
        graphs[4] = Data(**dict(reversed(graphs[4].to_dict().items())))
        for batch in first[1]:
            batch.apply_(lambda tensor: tensor.zero_())
            batch._slice_dict["x"].add_(1)
        return first, epochs(graphs, 1), epochs(dataset, 1)

    assert_as_stock(program, {STORED, LISTED})


@pytest.mark.parametrize("make", [molecule, typed])
def test_graphs_that_were_only_read_are_compared_once(make, monkeypatch):
    def program():
        dataset = in_memory([make(i) for i in range(24)])
        sizes = [graph.num_nodes for graph in dataset]
        return sizes, dataset[0], epochs(dataset, 3), [*dataset]

    compared, has = [], Snapshot.has
    monkeypatch.setattr(Snapshot, "has", lambda *args: compared.append(args[2]) or has(*args))
    assert_as_stock(program, {STORED})
    assert sorted(compared) == [0, 0, *range(24)]  # the first is still held


def atoms(graph):
    return graph.node_stores[0]


@pytest.mark.parametrize("make", [molecule, typed])
@pytest.mark.parametrize(
    ("hold", "edit"),
    [
        (lambda d: atoms(d[3]).x, swap_memory),
        (lambda d: d[3], lambda graph: swap_memory(atoms(graph).x)),
        (lambda d: d._data_list[3], lambda graph: setattr(graph, "y", graph.y + 1)),
        (lambda d: atoms(d._data_list[3]), lambda store: setattr(store, "x", store.x + 1)),
        (lambda d: atoms(d._data_list[3])._mapping, lambda held: held.update(x=held["x"] + 1)),
    ],
)
def test_an_edit_through_what_was_held_during_an_epoch(make, hold, edit):
    def program():
        dataset = in_memory([make(i) for i in range(24)])
        dataset[3]
        held, before = hold(dataset), epochs(dataset)
        edit(held)
        return before, epochs(dataset)

    assert_as_stock(program, {STORED, LISTED})


def test_graphs_that_keep_being_read_are_joined_as_a_list():
    def program():
        dataset = molecules()
        return [(sum(g.num_nodes for g in dataset), epochs(dataset, 1)) for _ in range(4)]

    assert_as_stock(program, {STORED, LISTED})


def test_many_graphs_that_are_held_are_joined_as_a_list():
    def program():
        dataset = molecules()
        return list(dataset), epochs(dataset)

    assert_as_stock(program, {STORED, LISTED})


@pytest.mark.parametrize("make", [molecule, typed])
@pytest.mark.parametrize(
    "read", [list, copy.deepcopy, lambda cache: pickle.loads(pickle.dumps(cache))]
)
def test_the_cache_outlasts_the_patch(make, read):
    graphs = [make(i) for i in range(16)]
    expected, dataset = in_memory(graphs), in_memory(graphs)
    epochs(expected, 1)
    with ag.patch():
        epochs(dataset, 1)
    assert ran("collate") == {STORED}
    found = read(dataset._data_list)
    assert [g.num_nodes for g in found] == [g.num_nodes for g in graphs]
    assert_identical(found, read(expected._data_list))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_mode_of_a_validation_does_not_cling_to_other_graphs(mode):
    def program():
        dataset = molecules()
        dataset[0]
        with mode():
            epochs(dataset[:8], 1)
        return epochs(dataset, 1), dataset[13].x.mul_(torch.ones(3, requires_grad=True))

    assert_as_stock(program, {STORED})


def test_a_graph_that_is_being_copied_stays_as_it_is():
    """As by another thread's ``dataset[3]``."""
    dataset = molecules()
    dataset[3]
    fields = iter(vars(dataset._data_list[3]))
    names = [next(fields)]
    with ag.patch():
        epochs(dataset)
    assert ran("collate") == {STORED}
    assert [*names, *fields] == list(vars(molecule(3)))


@pytest.mark.parametrize("make", [molecule, typed])
def test_threads_that_load_and_read_one_dataset(make):
    def load(dataset):
        return epochs(dataset, batch_size=4, shuffle=False)

    def read(dataset):
        return [graph.num_nodes for _ in range(2) for graph in dataset]

    graphs, jobs = [make(i) for i in range(8)], [load, read, load, read]
    expected, interval = [job(in_memory(graphs)) for job in jobs], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ag.patch(), ThreadPoolExecutor(4) as pool:
            for _ in range(10):
                dataset = in_memory(graphs)
                runs = [pool.submit(job, dataset) for job in jobs]
                assert_identical([run.result() for run in runs], expected)
    finally:
        sys.setswitchinterval(interval)
    assert STORED in ran("collate")


def test_a_dataset_is_freed():
    dataset = molecules()
    with ag.patch():
        epochs(dataset, 1)
        memory = weakref.ref(dataset._data.x.untyped_storage())
        del dataset
        gc.collect()
        assert ran("collate") == {STORED} and memory() is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda g: delattr(g, "y"),
        lambda g: setattr(g, "x", g.x[:, :2]),
        lambda g: setattr(g, "y", g.y[0]),
        lambda g: setattr(g, "y", "text"),
        lambda g: setattr(g, "edge_index", torch.zeros(3, 1, dtype=torch.long)),
    ],
)
def test_graphs_that_do_not_fit_have_stock_errors(spoil):
    graphs = list(molecules())
    spoil(graphs[5])
    with pytest.raises(Exception) as expected:
        Batch.from_data_list(graphs)
    with ag.patch(), pytest.raises(expected.type) as found:
        Batch.from_data_list(graphs)
    assert str(found.value) == str(expected.value)


def test_a_place_outside_the_dataset():
    with ag.patch(), pytest.raises(IndexError):
        epochs(Subset(molecules(), [1, 2, 3, 99]))


def test_guessed_numbers_of_nodes_warn_as_often():
    def program():
        graphs = [Data(edge_index=molecule(i).edge_index) for i in range(16)]
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always")
            return epochs(in_memory(graphs)), len(told)

    assert_as_stock(program, {LISTED})


def test_mixed_types_and_batches_of_batches():
    def program():
        graphs = list(molecules())
        graphs[3].x, graphs[4].edge_index = graphs[3].x.double(), graphs[4].edge_index.int()
        graphs[6].edge_index = torch.empty(0, dtype=torch.long)
        halves = [Batch.from_data_list(graphs[:9]), Batch.from_data_list(tuple(graphs[9:]))]
        return Batch.from_data_list(halves), halves

    assert_as_stock(program, {LISTED})


def test_a_type_of_nodes_that_one_graph_lacks():
    def program():
        graphs = [typed(i) for i in range(4)]
        graphs[0]["extra"].x = torch.ones(2, 1)
        graphs[1]["other"].x = torch.ones(2, 1)
        return Batch.from_data_list(graphs), Batch.from_data_list(graphs[2:] + graphs[:2])

    assert_as_stock(program, {LISTED})


def test_a_dataset_on_a_device(device):
    def program():
        graphs = [molecule(i).to(device) for i in range(16)]
        stored = in_memory([typed(i) for i in range(16)]).to(device)
        return epochs(graphs, follow_batch=["x"]), epochs(stored, follow_batch=["x"])

    assert_as_stock(program, {STORED, LISTED})


@pytest.mark.parametrize("is_stored", [True, False])
def test_the_operations_do_not_grow_with_the_batch(is_stored):
    def operations(size):
        loader = iter(DataLoader(dataset, size))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            next(loader)
        parents = [getattr(event.cpu_parent, "name", "") for event in profile.events()]
        return sum(not name.startswith("aten::") for name in parents)

    dataset = molecules(64) if is_stored else [molecule(i) for i in range(64)]
    with ag.patch():
        operations(64)
        assert operations(64) == operations(8) < 60
