"""PyG's searches, and the models on them, without an extension and beside one."""

from functools import partial

import pytest
import torch
from torch.nn import Linear
from torch_geometric import nn, transforms, typing
from torch_geometric.data import Batch, Data

import adaptive_gnn as ag
from adaptive_gnn.capture import dispatcher
from adaptive_gnn.device import devices
from adaptive_gnn.graph import records
from adaptive_gnn_pyg.search import functions
from adaptive_gnn_pyg.search.enabling import IS_OURS_ALONE, SUPPLIED, USES_OPERATORS
from adaptive_gnn_pyg.search.operators import Operators
from tests.support.clouds import all_pairs, awkward, batch_of, farthest_first, highest_first

pytestmark = pytest.mark.skipif(not IS_OURS_ALONE, reason="a real extension is installed")


def operators_run():
    return {row["operator"] for row in ag.report().to_dict()["operators"]}


def test_functions(device):
    x, batch = awkward("far", 50), batch_of([30, 20])
    y, of_y = x[:25:4], batch[:25:4]  # it lacks the last cloud
    on_x, on_y, on_batch, on_of_y = (tensor.to(device) for tensor in (x, y, batch, of_y))
    ag.patch(strict=True)
    loops = (6, "skipped") if USES_OPERATORS else (7, "dropped")
    for found, expected in (
        (nn.knn(on_x, on_y, 3, on_batch, on_of_y), all_pairs(x, y, 3, None, batch, of_y)),
        (nn.radius(on_x, on_y, r=5, num_workers=2, batch_size=1), all_pairs(x, y, 32, 5)),
        (
            nn.knn_graph(on_x, 3, on_batch, True, "target_to_source", False, 1, 2),
            all_pairs(x, x, 3, None, batch, batch),
        ),
        (
            nn.radius_graph(on_x, 6.0, on_batch, max_num_neighbors=6),
            all_pairs(x, x, loops[0], 6.0, batch, batch, loops[1]).flip(0),
        ),
        (nn.nearest(on_x, on_y), all_pairs(y, x, 1)[1]),
        (nn.fps(on_x, ratio=0.1, random_start=False), torch.tensor(farthest_first(x, 5))),
        (nn.voxel_grid(on_x, 100.0, on_batch), batch),
        (nn.graclus(on_batch.new_tensor([[2, 1], [1, 2]])), torch.tensor([0, 1, 1])),
    ):
        assert found.device == on_x.device and torch.equal(found.cpu(), expected)
    assert operators_run() >= {"knn", "radius", "fps", "grid_cluster", "graclus"}


@pytest.fixture
def not_yet_needed():
    SUPPLIED.switch(False)
    SUPPLIED.is_needed = False
    SUPPLIED.switch(False)


def test_unpatch_takes_them_away(not_yet_needed):
    def flags():
        return {name: value for name, value in vars(typing).items() if name.startswith("WITH_")}

    before = flags()
    with ag.patch():
        assert not (typing.WITH_PYG_LIB or getattr(typing, "WITH_TORCH_CLUSTER", False))
    assert flags() == before
    with pytest.raises(ImportError):
        nn.knn_graph(torch.rand(4, 3), 2)


@pytest.mark.parametrize("name", ["layer", "model", "triplets", "search"])
def test_what_was_built_or_run_outlasts_the_patch(not_yet_needed, name):
    x, z = torch.rand(9, 3), torch.ones(9, dtype=torch.long)
    with ag.patch():
        if name == "layer":
            run = partial(nn.DynamicEdgeConv(Linear(6, 2), 3), x)
        elif name == "model":
            run = partial(nn.SchNet(4, 4, 1, 4), z, x)
        elif name == "triplets":
            run = partial(nn.GNNFF(4, 4, 1), z, x)
        else:
            (run := partial(nn.fps, x, random_start=False))()
    found = run()
    with ag.patch():
        torch.testing.assert_close(found, run())


def test_forked_workers_inherit_the_kernels_of_a_transform():
    functions._load_kernels.cache_clear()
    ag.patch()
    data, transform = Data(pos=awkward("plain", 200)), transforms.KNNGraph(4, loop=True)
    assert operators_run() == {"knn"}
    (found,) = torch.utils.data.DataLoader(
        [data], None, num_workers=1, collate_fn=transform, multiprocessing_context="fork"
    )
    assert torch.equal(found.edge_index, all_pairs(data.pos, data.pos, 4).flip(0))


def test_transforms():
    pos = awkward("plain", 30)
    ag.patch(strict=True)
    found = transforms.KNNGraph(4, loop=True)(Data(pos=pos)).edge_index
    assert torch.equal(found, all_pairs(pos, pos, 4).flip(0))
    found = transforms.RadiusGraph(4.0, loop=True)(Data(pos=pos)).edge_index
    assert torch.equal(found, all_pairs(pos, pos, 32, 4.0).flip(0))
    torch.testing.assert_close(transforms.GridSampling(50.0)(Data(pos=pos)).pos[0], pos.mean(0))


def test_dynamic_edge_conv_needs_no_survey(backend, monkeypatch):
    x, batch = awkward("plain", 40), batch_of([25, 15])
    inner = Linear(6, 4).to(backend)
    edges = all_pairs(x, x, 5, None, batch, batch).flip(0).to(backend)
    x, batch = x.to(backend), batch.to(backend)
    ag.patch(strict=True)
    dynamic, static = nn.DynamicEdgeConv(inner, 5), nn.EdgeConv(inner)
    expected = static(x, edges)
    if not devices.is_on_host(x):
        monkeypatch.setattr(records, "survey", None)
    torch.testing.assert_close(dynamic(x, batch), expected)


def test_a_bad_batch_reaches_no_kernel(device):
    x, batch = torch.rand(8, 3, device=device), batch_of([4, 4]).to(device)
    ag.patch()
    for call in (
        lambda batch: nn.knn_graph(x, 2, batch),
        lambda batch: nn.fps(x, batch),
        lambda batch: nn.DynamicEdgeConv(Linear(6, 2), 2).to(device)(x, batch),
        lambda batch: nn.GravNetConv(3, 2, 2, 2, 2).to(device)(x, batch),
        lambda batch: nn.XConv(3, 4, 3, 2, 2).to(device)(x, x, batch),
    ):
        assert len(call(batch))
        for bad, message in ((batch.flip(0), "sorted"), (batch - 5, "negative")):
            with pytest.raises(ValueError, match=message):
                call(bad)


class Dgcnn(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            nn.DynamicEdgeConv(nn.MLP([2 * width, 16, 16]), 6) for width in (3, 16)
        )
        self.head = Linear(16, 1)

    def forward(self, z, x, batch):
        for conv in self.convs:
            x = conv(x, batch)
        return self.head(nn.global_max_pool(x, batch))


class PointNet2(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.PointNetConv(nn.MLP([3, 16, 16]), None, False), Linear(16, 1)

    def forward(self, z, pos, batch):
        picks = nn.fps(pos, batch, 0.5, False)
        row, col = nn.radius(pos, pos[picks], 1.5, batch, batch[picks], 16)
        x = self.conv((None, None), (pos, pos[picks]), torch.stack([col, row]))
        x = nn.knn_interpolate(x, pos[picks], pos, batch[picks], batch)
        return self.head(nn.global_mean_pool(x, batch))


MODELS = {
    "DGCNN": Dgcnn,
    "PointNet++": PointNet2,
    "SchNet": partial(nn.SchNet, 16, 16, 2, 10, 2.0),
    "DimeNet++": partial(nn.DimeNetPlusPlus, 16, 1, 1, 8, 4, 8, 2, 3, 2.0, 6),
}


def clouds_and_sizes(device):
    """Shaken lattices, since DimeNet's bases grow without bound for atoms that nearly meet."""
    sizes, lattice = torch.linspace(0.5, 2, 6), torch.ones(2, 3, 3).nonzero()
    points = [(lattice + torch.rand(18, 3) / 4) * (1 + size) / 2 for size in sizes]
    clouds = [Data(z=torch.ones(18, dtype=torch.long), pos=pos) for pos in points]
    return Batch.from_data_list(clouds).to(device), (sizes - 1)[:, None].to(device)


@pytest.mark.parametrize("name", MODELS)
def test_models_get_the_gradients_that_pytorch_gives_on_the_cpu(device, name):
    def step(model, device):
        out = model.to(device)(data.z.to(device), data.pos.to(device), data.batch.to(device))
        grads = torch.autograd.grad(out.square().sum(), [*model.parameters()], allow_unused=True)
        return [tensor.cpu() for tensor in (out, *grads) if tensor is not None]

    ag.patch()
    data, model = clouds_and_sizes("cpu")[0], MODELS[name]().double()
    data.pos = data.pos.double()
    for weights in model.parameters():  # some start as zeros
        weights.data += torch.randn_like(weights) / 10
    expected = step(model, "cpu")
    assert operators_run() <= {"knn", "radius", "fps", "collate"}
    ag.patch(strict=True)
    torch.testing.assert_close(step(model, device), expected)
    assert operators_run() - {"knn", "radius", "fps"}


@pytest.mark.parametrize("name", MODELS)
def test_models_train(device, name):
    data, target = clouds_and_sizes(device)
    ag.patch()
    model, losses = MODELS[name]().to(device), []
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(25):
        optimiser.zero_grad()
        losses.append((model(data.z, data.pos, data.batch) - target).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 2 and operators_run() & {"knn", "radius"}


def test_a_compiled_layer_has_one_graph(device):
    ag.patch()
    conv, x = nn.DynamicEdgeConv(Linear(6, 4), 3).to(device), torch.rand(12, 3, device=device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        found = torch.compile(conv, fullgraph=True, backend="aot_eager")(x)
    assert "knn" in operators_run()
    torch.testing.assert_close(found, conv(x))


def test_a_real_operator_keeps_its_results(no_bypass, monkeypatch):
    def knn(x, y, ptr_x=None, ptr_y=None, k=1, *_):
        asked.append(len(y))
        batches = [] if ptr_x is None else [ptr.diff().tolist() for ptr in (ptr_x, ptr_y)]
        return highest_first(x, y, k, *map(batch_of, batches))

    library, asked = torch.library.Library("like_pyg", "FRAGMENT"), []
    points = "Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None"
    library.define(f"knn({points}, int k=1, bool cosine=False, int num_workers=1) -> Tensor")
    library.define("fps(Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True) -> Tensor")
    library.impl("knn", knn, "CPU")
    library.impl("fps", lambda *_: torch.tensor([7]), "CPU")
    x, ptr = torch.rand(30, 3), torch.tensor([0, 12, 12, 30])
    x[20] = x[21]
    operators, real = Operators("like_pyg"), torch.ops.like_pyg
    expected = real.knn(x, x, ptr, ptr, 3), real.knn(x, x)
    operators.switch(True)
    assert all(map(torch.equal, (real.knn(x, x, ptr, ptr, 3), real.knn(x, x)), expected))
    assert asked[2] <= 18 and asked[3] == 2
    assert real.fps(x, ptr[::3]).tolist() == farthest_first(x, 15, 7)
    assert real.fps(x / 0, ptr[::3]).tolist() == [7] and ag.report().fallbacks == 1
    for is_alone in (False, True):  # another thread may be calling our kernel
        monkeypatch.setattr(dispatcher, "is_removal_safe", is_alone.__bool__)
        operators.switch(False)
        assert real.fps(x, ptr[::3]).tolist() == [7]
        assert ("BackendSelect" in torch._C._dispatch_dump("like_pyg::fps")) != is_alone
