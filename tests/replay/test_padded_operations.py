"""Padding reaches no result and no gradient: an operation is served, or the step stays eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree, scatter, softmax

import adaptive_gnn as ag
from adaptive_gnn.replaying import cuda_graphs
from tests.replay.batches import (
    CLASSES,
    WIDTH,
    assert_eager,
    assert_padded,
    molecules,
    on_rows,
    stream,
    training,
)
from tests.replay.twins import assert_twins, counts, reasons


def put(h, b, accumulate):
    return h.new_zeros(5, WIDTH).index_put((b.kind,), h, accumulate)


def in_columns(h, b, v):
    h = h.clone()
    h[:, :2] = h[:, 2:] * 2
    return h.relu_()


def zeroes_infinities(h, b, v):
    norm, h = degree(b.edge_index[1], h.size(0), h.dtype).pow(-0.5), h.clone()
    norm[norm == float("inf")] = 0
    h[b.kind == 1] = 2
    return h * norm[:, None]


def reduced(how, includes):
    def function(h, b, v):
        ids = b.kind[:, None].expand_as(h)
        return v[:5].scatter_reduce(0, ids, h, how, include_self=includes)

    return function


SERVED = {
    "sum": lambda h, b, v: h.sum() + h.sum(0) + h.sum(1, keepdim=True),
    "mean": lambda h, b, v: h.mean() + h.mean(0, keepdim=True) + h.mean(-1, keepdim=True),
    "extremes": lambda h, b, v: h.max() + h.amin(0) + h.max(1).values[:, None],
    "norms": lambda h, b, v: F.normalize(h) + F.normalize(h, dim=0) + h.norm(p=1),
    "any and all": lambda h, b, v: h * (h < 50).all() + (h != h).any() + (b.kind == 0).sum(),
    "softmax": lambda h, b, v: h.softmax(0) + h.log_softmax(0) + h.softmax(1),
    "products": lambda h, b, v: h @ (h.t() @ h.cos()) / 50 + h[:, 0] @ h[:, 1] + h[:, 0] @ h,
    "attention to all": lambda h, b, v: (h @ h.t()).softmax(-1) @ h,
    "bmm": lambda h, b, v: torch.bmm(h.view(-1, 2, 2), h.view(h.size(0), 2, -1)),
    "einsum": lambda h, b, v: torch.einsum("nf,ng->fg", h, h.tanh()),
    "heads as rows": lambda h, b, v: F.linear(h.view(-1, 2, 2), v[:2, :2], v[2, :2]).flatten(1),
    "cat": lambda h, b, v: torch.cat([h, v[:3], b.edge_attr * v[3], h.cos()]).softmax(0),
    "cat of equals": lambda h, b, v: torch.cat([h.t(), h.t().exp()], -1).mean(1),
    "cat of ids": lambda h, b, v: h[torch.cat([b.edge_index[0], b.batch, b.batch[:2]])],
    "cat of cats": lambda h, b, v: torch.cat([v[:2], torch.cat([b.edge_attr, h]), h]).mean(0),
    "spread of the data": lambda h, b, v: h / b.x.std(0) + sum(torch.var_mean(b.x, correction=0)),
    "an assignment by a mask": zeroes_infinities,
    "flat": lambda h, b, v: h.flatten().exp().mean(),
    "layer norm": lambda h, b, v: F.layer_norm(h, (WIDTH,), v[0], v[1]),
    "batch norm": lambda h, b, v: F.batch_norm(h, None, None, training=True),
    "frozen batch norm": lambda h, b, v: F.batch_norm(h, *v[:2].detach().exp(), v[2], v[3]),
    "rms norm": lambda h, b, v: F.rms_norm(h, (WIDTH,), v[0]),
    "gru": lambda h, b, v: torch.gru_cell(h, h.cos(), v[:12], v[12:24], v[:12, 0], v[:12, 1]),
    "lstm": lambda h, b, v: torch.lstm_cell(h, (h, b.x), v[:16], v[16:32], *v[:16].t()[:2])[0],
    "max and its row": lambda h, b, v: h.max(0).values + h.argmin(0) + h.argmax() + h.logsumexp(0),
    "log-sigmoid": lambda h, b, v: F.logsigmoid(h) * h.relu().count_nonzero(0) + h.sin().abs_(),
    "cross": lambda h, b, v: torch.linalg.cross(h[:, :3], b.x[:, :3]),
    "buckets": lambda h, b, v: h * torch.bucketize(h, v[:, 0].detach().sort().values),
    "prelu": lambda h, b, v: F.prelu(h, v[0]),
    "activations": lambda h, b, v: F.gelu(F.elu(F.silu(F.softplus(F.leaky_relu(h)) - 1))),
    "columns": lambda h, b, v: torch.cat([*h.chunk(2, 1)[::-1], h.flip(1), F.pad(h, (1, 0))], -1),
    "columns in place": in_columns,
    "stack": lambda h, b, v: torch.stack([h, h.cos()]).mean(0),
    "repeat": lambda h, b, v: v[0].repeat(h.size(0), 1) * h + v[1].expand(h.shape),
    "first rows": lambda h, b, v: h[2:7] + h[0],
    "a table's first rows": lambda h, b, v: h * v[: h.size(0)],
    "all rows but the last": lambda h, b, v: h[: h.size(0) - 3].square().mean(0) + h.sum(0),
    "half of the rows": lambda h, b, v: h[: h.size(0) // 2].softmax(0).amax(0) + h,
    "arange": lambda h, b, v: h * torch.arange(b.num_nodes, device=h.device)[:, None].sin(),
    "sizes as numbers": lambda h, b, v: (h / h.size(0) + b.num_edges) * h.shape[0] / h.numel(),
    "cross-entropy": lambda h, b, v: F.cross_entropy(h, b.label, v[0].detach().abs()),
    "smoothed labels": lambda h, b, v: F.cross_entropy(h, b.label, label_smoothing=0.1),
    "soft labels": lambda h, b, v: F.cross_entropy(h, b.x.softmax(1), reduction="sum"),
    "regression": lambda h, b, v: F.mse_loss(h, b.x) + F.l1_loss(h, b.x) + F.huber_loss(h, b.x),
    "each loss": lambda h, b, v: F.smooth_l1_loss(h, b.x, reduction="none"),
    "binary": lambda h, b, v: F.binary_cross_entropy(h.sigmoid(), b.x.sigmoid()),
    "logits": lambda h, b, v: F.binary_cross_entropy_with_logits(h, b.x.sigmoid()),
    "divergence": lambda h, b, v: F.kl_div(h.log_softmax(1), b.x.softmax(1), reduction="batchmean"),
    "subscripts": lambda h, b, v: h[b.edge_index[0]] * v[b.kind][b.edge_index[1]],
    "negative ids": lambda h, b, v: h[b.edge_index[0] - 3] + v[-1 - b.edge_index[1] % 7],
    "both ends": lambda h, b, v: h[b.edge_index].sum(0),
    "gather": lambda h, b, v: h.gather(1, b.label[:, None]),
    "index_put": lambda h, b, v: put(h, b, True),
    "index_add_": lambda h, b, v: v[:5].clone().index_add_(0, b.kind, h, alpha=2),
    "amax": reduced("amax", False),
    "mean with self": reduced("mean", True),
    "degree": lambda h, b, v: h * degree(b.edge_index[1], h.size(0), h.dtype)[:, None],
    "scatter": lambda h, b, v: scatter(
        b.edge_attr @ v[:WIDTH], b.edge_index[1], 0, b.num_nodes, "min"
    ),
    "softmax by graph": lambda h, b, v: softmax(h, b.batch),
    "one-hot": lambda h, b, v: torch.zeros_like(h).scatter_(1, b.label[:, None], 1.0) * h,
}


@pytest.mark.parametrize("name", SERVED)
def test_operations_on_padded_rows(place, name):
    assert_padded(on_rows(place, SERVED[name]))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * (grad.size(0) % 2)


def edits_a_part(h, b, v):
    h = h.clone()
    h[: h.size(0) // 2] *= 2
    return h


def edits_an_argument(h, b, v):
    return h * v[0] + b.edge_attr.mul_(2).sum()


def assigns_a_size(h, b, v):
    h = h.clone()
    h[:, 0] = h.size(0)
    return h


def swallows_an_error(h, b, v):
    try:
        return h * math.ceil(h.size(0) / 20)
    except Exception:  # noqa: BLE001
        return h * 2


@torch.jit.script
def scripted(h):
    return h * float(h.size(0) % 3)


ROWS, NUMBER, INSIDE = "cannot run on padded rows", "needed as a plain number", "calls back"
EAGER = {
    "cumsum": (lambda h, b, v: h.cumsum(0), ROWS),
    "sort": (lambda h, b, v: h.sort(0).values, ROWS),
    "std": (lambda h, b, v: h.std(0), ROWS),
    "flip": (lambda h, b, v: h.flip(0), ROWS),
    "the rest of a cat": (lambda h, b, v: torch.cat([h, b.edge_attr])[h.size(0) :], ROWS),
    "the last row": (lambda h, b, v: h[-1], ROWS),
    "the last rows": (lambda h, b, v: h[-3:], ROWS),
    "all but the first": (lambda h, b, v: h[1:], ROWS),
    "every other": (lambda h, b, v: h[::2], ROWS),
    "rows inside": (lambda h, b, v: h.t().reshape(-1), ROWS),
    "tiled": (lambda h, b, v: h.repeat(2, 1), ROWS),
    "a size as a value": (lambda h, b, v: h.clamp(max=h.size(0)), NUMBER),
    "a size as a row": (lambda h, b, v: h + v[h.size(0)], NUMBER),
    "a size as a tensor": (lambda h, b, v: h / torch.tensor(h.size(0)), NUMBER),
    "a size as a power": (
        lambda h, b, v: h @ v[:4].tanh().div(4).matrix_power(len(v) // h.size(0)),
        None,
    ),
    "a size as a number of parts": (lambda h, b, v: h + v.chunk(b.num_nodes)[0].sum(), NUMBER),
    "an assigned size": (assigns_a_size, NUMBER),
    "a swallowed error": (swallows_an_error, NUMBER),
    "its type": (lambda h, b, v: h * (1 + (type(h.size(0)) is int)), NUMBER),
    "a stride": (lambda h, b, v: h * (b.edge_index.stride(0) % 3), NUMBER),
    "TorchScript": (lambda h, b, v: scripted(h), "TorchScript"),
    "an edit of a part": (edits_a_part, ROWS),
    "len": (lambda h, b, v: h * (len(h) % 2), NUMBER),
    "range": (lambda h, b, v: sum(h for _ in range(h.size(0) // 60 + 1)), NUMBER),
    "root": (lambda h, b, v: h / math.sqrt(b.num_nodes), NUMBER),
    "reciprocal": (lambda h, b, v: h * (1 / h.size(0)), NUMBER),
    "a function's backward": (lambda h, b, v: Doubled.apply(h), INSIDE),
    "checkpoint": (lambda h, b, v: checkpoint(lambda h: h.sin(), h, use_reentrant=False), None),
    "an edit of an argument": (edits_an_argument, "edits an argument"),
}


@pytest.mark.parametrize("name", EAGER)
def test_anything_else_keeps_the_step_eager(place, name):
    function, reason = EAGER[name]
    assert_eager(on_rows(place, function), reason)


QUESTIONS = {
    "a threshold": lambda h, b, v: h * 2 if h.size(0) > 50 else h,
    "a float's threshold": lambda h, b, v: h * 2 if 0.5 * b.num_nodes < 26 else h,
    "parity": lambda h, b, v: h * 2 if b.num_edges % 2 else h,
    "the lesser": lambda h, b, v: h[: min(h.size(0), 48)].sum(0),
    "a type": lambda h, b, v: h * (1 + isinstance(h.size(0) / 2, float)),
    "a step": lambda h, b, v: h * (h.size(0) // 58),
    "a long slice": lambda h, b, v: h[:50].sum(0),
    "a squeeze": lambda h, b, v: h[: h.size(0) // 25].squeeze().sum(0).sum(),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_what_python_asks_of_a_size_is_asked_of_each_call(place, name):
    def forward(model, batch):
        return QUESTIONS[name](model(batch.x), batch, None).sin().sum()

    scenario = training(place, lambda: nn.Linear(WIDTH, WIDTH), forward, lambda d: stream(d, 60))
    assert_twins(scenario, captures=None, tolerance=1e-8)
    assert counts()["replayed"] or "sizes keep changing" in reasons()


def test_a_size_never_becomes_a_constant_of_our_kernels(kernels):
    class Scaled(MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def message(self, x_j, size_i):
            return x_j / size_i

    conv = Scaled()
    scenario = on_rows(kernels, lambda h, b, v: conv(h, b.edge_index))
    assert_twins(scenario, captures=None, patched=True, tolerance=1e-8)
    assert ag.report().to_dict()["accelerated"]


def test_dropout_keeps_its_rate_and_scale_and_draws_anew(place):
    step = ag.replay(lambda x: F.dropout(x, 0.25))
    results = [step(torch.ones(300 + 7 * (i % 11), 50, device=place)) for i in range(30)]
    assert counts()["replayed"] >= 10
    for i, out in enumerate(results):
        assert out.shape == (300 + 7 * (i % 11), 50)
        torch.testing.assert_close(out.unique().cpu(), torch.tensor([0, 4 / 3]))
        assert abs((out == 0).float().mean() - 0.25) < 0.02
    assert not torch.equal(results[-1][:300], results[-2][:300])


def test_a_number_is_returned_and_gradients_are_clipped(place):
    def scenario(wrap):
        model = nn.Linear(WIDTH, CLASSES).double().to(place)
        optimizer = torch.optim.AdamW(model.parameters())
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        @wrap
        def step(x, label, tag):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), label)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            scheduler.step()
            return loss.item(), float(loss), tag.item()

        yield [step(batch.x, batch.label, batch.x[0, 0]) for batch in stream(place)]
        yield model.state_dict()

    assert_padded(scenario)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_counts_do_not_overflow_under_autocast(dtype, monkeypatch):
    monkeypatch.setattr(cuda_graphs.backend, "clock", lambda: 0.0)

    def scenario(wrap):
        model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).cuda()

        @wrap
        def step(x):
            model.zero_grad()
            with torch.autocast("cuda", dtype):
                h = model(x)
            (loss := h.square().mean() * 1024).backward()
            return loss.detach() / 1024, model[1].weight.grad / 1024

        return [step(torch.randn(70_000 + 97 * (i % 13), 8).cuda()) for i in range(24)]

    assert_twins(scenario, tolerance=0.05)


def test_a_capture_that_is_slower_than_eager_calls_is_dropped(place, monkeypatch):
    monkeypatch.setattr(cuda_graphs.backend, "clock", lambda: counts()["replayed"])
    assert_twins(on_rows(place, lambda h, b, v: h), captures=1, reason="took longer")
    assert counts()["replayed"] == 3


def test_sizes_are_returned(place):
    def scenario(wrap):
        step = wrap(lambda data: (data.x.sum(), data.num_nodes, data.x.shape, data.num_edges / 2))
        return map(step, stream(place))

    assert_padded(scenario)


@pytest.mark.parametrize("largest", range(36, 54, 4))
def test_a_largest_id_is_not_taken_for_a_capacity(place, largest):
    def scenario(wrap):
        step = wrap(lambda x, ids: x.new_ones(ids.max().item() + 1) * x.sum())
        for i in range(24):
            ids = torch.full((20 + 5 * i % 11,), largest, device=place)
            yield step(torch.randn(len(ids), dtype=torch.float64, device=place), ids)

    assert_padded(scenario)


def test_a_lasting_change_of_the_largest_id_is_captured_again(place):
    def scenario(wrap):
        step = wrap(lambda ids: ids.new_ones(int(ids.max()) + 1))
        return [step(torch.full((4,), 3 + (i > 9), device=place)) for i in range(30)]

    assert_twins(scenario, captures=2)


VIEWS = {
    "transposed": lambda x: x.t().contiguous().t(),
    "columns": lambda x: x[:, :2],
    "one column": lambda x: x[:, 0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_an_argument_keeps_its_layout(place, view):
    def step(x):
        return x.sum() * (x.is_contiguous() + 2 * x.t().is_contiguous())

    assert_padded(lambda wrap: map(wrap(step), [VIEWS[view](b.x) for b in stream(place)]))


@pytest.mark.parametrize(
    ("lay_out", "view"),
    [
        (lambda x: x, lambda x: x.view(-1)),
        (lambda x: x.t().contiguous(), lambda x: x[:, :2]),
        (lambda x: x[:, :2], lambda x: x[:2]),
    ],
    ids=["of all rows", "of padded columns", "of an argument with gaps"],
)
def test_a_view_that_padding_would_move_keeps_the_step_eager(place, lay_out, view):
    def scenario(wrap):
        step = wrap(lambda x: (x.sum(), view(x)))
        return [step(lay_out(batch.x)) for batch in stream(place)]

    assert_eager(scenario, "cannot be made again")


def test_few_shapes_are_captured_as_they_are(place):
    def scenario(wrap):
        step, batches = wrap(lambda x: x.cumsum(0)), [molecules(place) for _ in range(3)]
        return [step(batch.x) for _ in range(10) for batch in batches]

    assert_twins(scenario, captures=3)
