"""A second device for machines without one: host tensors that claim to be on ``cuda:N``.

Their storage carries a mark, which results inherit. As on a real device, mixing them with host
tensors raises, and so does handing their memory to NumPy or to DGL. Operators on them run on the
CPU kernels. Waits for the device and copies to it are counted.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import dlpack

from adaptive_gnn.backends.cpu.plan import CpuPlan
from adaptive_gnn.capture.lazy.tensor import Lazy
from adaptive_gnn.device import availability, devices

CPU = torch.device("cpu")
COUNT = 2
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}
WAITS |= {"equal", "allclose", "bincount", "masked_select"}
CROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "__deepcopy__"}
CONVERSIONS = {"to", "cuda", "cpu", "type_as"}


def holders(tensor):
    """Views share the mark on the storage; that on the tensor survives pickling."""
    has_storage = type(tensor) is not Lazy and tensor.layout is torch.strided
    return [tensor.untyped_storage(), tensor] if has_storage else [tensor]


def mark_of(tensor):
    return next(filter(None, (vars(holder).get("simulated") for holder in holders(tensor))), None)


def mark(tensor, device):
    for holder in holders(tensor):
        holder.simulated = device


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def resolve(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return None
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= COUNT:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return torch.device("cuda", index)


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.uploads = [], 0
        self.backward_on = None
        """Autograd makes gradients out of sight, so while it runs all floats count as marked."""

    def place(self, tensor):
        device = mark_of(tensor) or (self.backward_on if tensor.is_floating_point() else None)
        return None if device == CPU else device

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if Lazy in types and torch._C._is_torch_function_enabled():
            with self:
                return Lazy.__torch_function__(func, types, args, kwargs)
        if name == "__get__":
            return self.read(func, args[0])
        if name in CONVERSIONS:
            return self.convert(name, args[0], args[1:], kwargs)
        if func is torch.device and args and isinstance(args[0], int):
            return resolve(args[0])
        if name == "record_stream":
            return None
        inputs = list(tensors_in([*args, *kwargs.values()]))
        device = self.common_device(name, inputs)
        if name in ("numpy", "__array__") and device:
            raise TypeError(f"can't convert {device} device type tensor to numpy")
        if device and self.waits_for(name, args, kwargs):
            self.waits.append(name)
        if kwargs.get("device") is not None:
            source, device, kwargs["device"] = device, resolve(kwargs["device"]), CPU
            if name in ("as_tensor", "tensor") and source != device:
                self.uploads += device is not None
                return self.marked(func(*args, **kwargs).clone(), device)
        kwargs.pop("pin_memory", None)
        if name in ("backward", "grad"):
            with self.running_backward(device):
                return self.marked(func(*args, **kwargs), device)
        result = func(*args, **kwargs)
        return result if name in ("copy_", "__set__") else self.marked(result, device)

    def marked(self, result, device):
        if device is not None:
            for tensor in tensors_in([result]):
                mark(tensor, device)
        return result

    def read(self, getter, tensor):
        name, device = getattr(getter.__self__, "__name__", ""), self.place(tensor)
        if device and name in ("device", "is_cuda", "is_cpu"):
            return {"device": device, "is_cuda": True, "is_cpu": False}[name]
        return self.marked(getter(tensor), device)

    def convert(self, name, tensor, args, kwargs):
        source, dtype = self.place(tensor), kwargs.get("dtype")
        target = {"cuda": resolve("cuda"), "cpu": None}.get(name, source)
        for argument in (*args, kwargs.get("device")):
            if isinstance(argument, Tensor):
                target, dtype = self.place(argument), argument.dtype
            elif isinstance(argument, torch.dtype):
                dtype = argument
            elif argument is not None and not isinstance(argument, bool):
                target = resolve(argument)
        if target != source:
            self.uploads += target is not None
            self.waits += ["download"] * (target is None)
        copy = target != source or kwargs.get("copy", False)
        return self.marked(tensor.to(dtype or tensor.dtype, copy=copy), target or (source and CPU))

    def common_device(self, name, inputs):
        if name in ("__getitem__", "__setitem__") and self.place(inputs[0]):
            return self.place(inputs[0])  # ids may be on the host
        places = {self.place(t) for t in inputs if t.dim() or self.place(t)}
        if len(places) > 1 and name not in CROSS_DEVICES:
            raise RuntimeError(f"{name}: expected all tensors on the same device, got {places}")
        return next((place for place in places if place), None)

    def waits_for(self, name, args, kwargs):
        if name == "repeat_interleave":
            return "output_size" not in kwargs and not isinstance(args[-1], int)
        if name == "__getitem__":
            return any(index.dtype == torch.bool for index in tensors_in(args[1:]))
        return name in WAITS

    @contextmanager
    def running_backward(self, device):
        engine, before = torch.autograd._engine_run_backward, self.backward_on

        def run(*args, **kwargs):
            with self:
                return engine(*args, **kwargs)

        torch.autograd._engine_run_backward, self.backward_on = run, device
        try:
            yield
        finally:
            torch.autograd._engine_run_backward, self.backward_on = engine, before


@contextmanager
def simulated_gpu():
    gpu, export, run_plan = SimulatedGpu(), dlpack.to_dlpack, CpuPlan.run

    def to_dlpack(tensor):
        assert not tensor.is_cuda, "device memory was handed to a library without CUDA"
        return export(tensor)

    def run(plan, tensors, constants):
        places = {tensor.device for tensor in tensors}
        assert len(places) == 1, f"a kernel got operands on {places}"
        with torch._C.DisableTorchFunction():
            return gpu.marked(run_plan(plan, tensors, constants), resolve(places.pop()))

    def make_lazy(cell, shape, dtype, device, make=Lazy.make):
        return gpu.marked(make(cell, shape, dtype, CPU), resolve(device))

    stream, selected = SimpleNamespace(cuda_stream=0), [0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dlpack, "to_dlpack", to_dlpack)
        patch.setattr(CpuPlan, "run", run)
        patch.setattr(Lazy, "make", staticmethod(make_lazy))
        patch.setattr(devices, "KERNEL_DEVICE", "none")
        patch.setattr(devices, "current_stream", lambda device: 0)
        patch.setattr(devices, "is_on_host", lambda tensor: True)
        patch.setattr(availability, "obstacle", lambda device_type: None)
        patch.setattr(torch.cuda, "current_device", lambda: selected[-1])
        patch.setattr(torch.cuda, "set_device", selected.append)
        patch.setattr(torch.cuda, "current_stream", lambda device=None: stream)
        patch.setattr(torch.cuda, "stream", lambda stream: nullcontext())
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        with gpu:
            yield gpu
