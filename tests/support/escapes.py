"""What a message function can do with a per-edge tensor beyond element-wise arithmetic.

Each escape takes the tensor and a ``Scene``, and gives a tensor of the same shape.
"""

import copy
import ctypes
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch.utils.dlpack import from_dlpack, to_dlpack


class Scene:
    """What a message leaves for the code after the layer."""

    def __init__(self):
        self.afterwards = []
        """Called once the layer has returned. Each may give a tensor."""
        self.watched = []
        """Their gradients are asked for."""
        self.retained = []

    def results(self, out, leaves):
        """The outputs, and the gradients of the leaves and of the intermediates."""
        outputs = [out, *[t for step in self.afterwards if (t := step()) is not None]]
        loss = sum(t.sin().sum() for t in outputs)
        if not loss.requires_grad:
            return outputs
        watched = [t for t in self.watched if t.requires_grad]
        if watched:
            outputs += torch.autograd.grad(loss, watched, retain_graph=True, allow_unused=True)
        loss.backward()
        outputs += [t.grad for t in (*self.retained, *leaves)]
        for leaf in leaves:
            leaf.grad = None
        return outputs


ESCAPES = {}


def escape(function):
    ESCAPES[function.__name__] = function
    return function


@escape
def dlpack(m, scene):
    return from_dlpack(to_dlpack(m)).clone() + m


@escape
def dlpack_through_native_callers(m, scene):
    (capsule,) = map(partial(to_dlpack), [m])
    return from_dlpack(capsule).clone() * m


@escape
def written_through_dlpack(m, scene):
    own = m + 1
    from_dlpack(to_dlpack(own)).mul_(2)
    return own


@escape
def data_of_another(m, scene):
    other = torch.empty(0)
    other.data = m
    return other.clone() * m


@escape
def assigned_data(m, scene):
    own = m - 1
    earlier = own + 2
    own.data = torch.ones_like(own)
    return own + earlier


@escape
def parameter(m, scene):
    return torch.nn.Parameter(m).detach().clone() + m


def _at(address, like):
    if like.is_cuda:
        return like.detach().clone()
    memory = ctypes.string_at(address, like.numel() * like.itemsize)
    return torch.frombuffer(bytearray(memory), dtype=like.dtype).view(like.shape)


@escape
def pointer(m, scene):
    return _at(m.data_ptr(), m) * m


@escape
def extension(m, scene):
    """A pybind function, which knows nothing of ``__torch_function__``."""
    return _at(torch._C._data_address(m), m) - 2 * m


@escape
def constructors(m, scene):
    return torch.as_tensor(m) + torch.Tensor._make_subclass(torch.Tensor, m).clone()


@escape
def subclass(m, scene):
    class Mine(torch.Tensor):
        pass

    return (m.new_full((), 2).as_subclass(Mine) * m.as_subclass(Mine)).as_subclass(torch.Tensor)


@escape
def without_torch_function(m, scene):
    with torch._C.DisableTorchFunction():
        return m.flip(0) + torch.flip(m, (-1,))


@escape
def array(m, scene):
    return m * torch.tensor(m.detach().cpu().numpy()).to(m.device)


@escape
def pickled(m, scene):
    file = io.BytesIO()
    torch.save(m * 2, file)
    file.seek(0)
    return (pickle.loads(pickle.dumps(m)) + torch.load(file)).detach() + m


@escape
def copied(m, scene):
    with torch.no_grad():
        constant = m * 2
    return copy.copy(m).detach().clone() + copy.deepcopy(constant) + m


@escape
def threads(m, scene):
    with ThreadPoolExecutor(3) as pool:
        tasks = [pool.submit(f, m) for f in (torch.sin, to_dlpack, lambda t: t.view(t.shape) * 2)]
    return tasks[0].result() + from_dlpack(tasks[1].result()).clone() + tasks[2].result()


@escape
def force(m, scene):
    if not m.requires_grad:
        return m
    return torch.autograd.grad((m.sin() * m).sum(), m, create_graph=True)[0]


@escape
def watched(m, scene):
    scene.watched.append(m)
    return m


@escape
def retained_afterwards(m, scene):
    if m.requires_grad:
        scene.afterwards.append(m.retain_grad)
        scene.retained.append(m)
    return m


@escape
def hooked_after_use(m, scene):
    used = m.tanh()
    if m.requires_grad:
        m.register_hook(lambda grad: grad if grad is None else grad * 2)
    return used


@escape
def hooked_afterwards(m, scene):
    def hook():
        m.register_hook(lambda grad: grad if grad is None else grad.tanh())

    if m.requires_grad:
        scene.afterwards.append(hook)
    return m


@escape
def kept(m, scene):
    scene.afterwards.append(lambda: from_dlpack(to_dlpack(m)).clone() + m)
    return m


@escape
def edited_after_use(m, scene):
    own = m + 0.5
    used = own.sin()
    with torch.no_grad():
        shifted = own + 1
    other = m - 0.5
    earlier = other * 2
    other.mul_(3)
    return used + shifted + earlier + other


@escape
def edited_through_a_view(m, scene):
    own = m * 1.5
    view = own.unsqueeze(-1)
    view[::2] += 1
    own[1::2] *= 2
    return own + view.squeeze(-1)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


@escape
def custom_function(m, scene):
    return Cube.apply(m.tanh())


@cache
def _scripted():
    return torch.jit.script(torch.nn.Softsign())


@escape
def scripted(m, scene):
    with torch.jit.optimized_execution(False):  # or a checkpoint's two runs differ, in stock too
        return _scripted()(m)


@cache
def _compiled():
    return torch.compile(torch.nn.Softsign(), backend="eager", fullgraph=True, dynamic=True)


@escape
def compiled(m, scene):
    return _compiled()(m) if m.dim() == 2 else m


@escape
def checkpointed(m, scene):
    return checkpoint(lambda a: a.sin() * a, m, use_reentrant=False)


@escape
def closed_over_by_a_checkpoint(m, scene):
    return checkpoint(lambda: m.cos() * m, use_reentrant=False)


@escape
def reentrant_checkpoint(m, scene):
    return checkpoint(torch.sin, m, use_reentrant=True) if m.requires_grad else m


@escape
def joined(m, scene):
    return torch.cat([m, m - 1], -1).roll(1, -1)[..., ::2] * 1


@escape
def dropout(m, scene):
    return F.dropout(m, 0.3)


@escape
def mapped(m, scene):
    return torch.func.vmap(lambda scale: m * scale)(m.new_ones(2)).sum(0)


@escape
def forward_mode(m, scene):
    with forward_ad.dual_level():
        scale = forward_ad.make_dual(m.new_ones(1), m.new_ones(1))
        value, tangent = forward_ad.unpack_dual((m * scale).sin())
    return value if tangent is None else tangent  # a reentrant checkpoint turns it off


@escape
def traced(m, scene):
    with torch.no_grad():
        constant = m * 2
    scaled = torch.jit.trace(lambda scale: constant * scale, m.new_ones(1), check_trace=False)
    return scaled(m.new_full((1,), 2)) + m


@escape
def recorded(m, scene):
    with torch.no_grad():
        constant = m * 2
    return make_fx(lambda scale: constant * scale)(m.new_ones(1))(m.new_full((1,), 2)) + m


NEED_PLAIN_BACKWARD = {"reentrant_checkpoint"}
"""PyTorch refuses these together with ``autograd.grad``."""
