"""What a user can do about each reason for which a call runs as stock."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

_NOTHING = "Nothing to do"


class Advice(NamedTuple):
    reason: str
    remedy: str

    @property
    def is_actionable(self) -> bool:
        return not self.remedy.startswith(_NOTHING)


REMEDIES: dict[tuple[str, ...], str] = {
    # Stock code is faster.
    ("small input",): (
        f"{_NOTHING}: stock code is faster at this size. Larger graphs or batches gain more."
    ),
    (
        "few points*",
        "few picks",
        "few elements for the size of the result",
        "many equally near points",
        "wide points",
        "wide rows",
    ): f"{_NOTHING}: stock code is faster on this input.",
    (
        "DGL is faster on the CPU",
        "DGL's CUDA build is faster",
        "DGL calls cuBLAS itself",
        "a loader's worker, *",
    ): f"{_NOTHING}: stock code is faster here.",
    ("messages are built for several reductions",): (
        f"{_NOTHING}: on the CPU, storing them is faster than computing them again."
    ),
    ("* is installed, and samples on the host",): (
        f"{_NOTHING} on the CPU. With a GPU, patch(sample_on='cuda') samples there."
    ),
    ("the graph is pinned",): f"{_NOTHING}: DGL's CUDA build samples it from the GPU.",
    # Only stock code gives stock's answer.
    (
        "stock code has another rule for ties*",
        "on the CPU, the extension has its own order and ties",
        "it counts the picks in the type of the ratio, or of the points",
        "distances that overflow, or clouds that the extension passes over",
        "points or arguments that only the extension takes",
        "operands that DGL accepts only because there are no edges",
    ): f"{_NOTHING}: our kernels would give another result.",
    (
        "the graph is a block",
        "over 2³¹ nodes and fewer edges",
        "a norm that is not Euclidean",
        "an index for each feature",
        "reduce=*",
    ): f"{_NOTHING}: we have no kernel for this.",
    ("a release with another rule for the cap",): (
        "Install a torch_cluster that docs/extensions.md lists, or none: the patch stands in."
    ),
    # Messages.
    ("messages are built for a hook",): (
        "Remove the hooks on its messages, its aggregation and the modules in it while you train."
    ),
    ("messages are built for a compiled function",): (
        "Compile the whole layer or model, not a part that is given the messages."
    ),
    ("messages are built for * by a fourth index",): (
        "One kernel follows three indices. Reduce by one that the message already gathers by."
    ),
    ("messages are built for *",): (
        "This step needs a tensor of edges x features. Apply it to the nodes, before the gather "
        "or after the reduction, or write it with the operations in docs/messages.md. On the CPU, "
        "a long expression of those is stored too, because that is faster."
    ),
    ("this PyTorch would read lazy messages unseen",): (
        "Use a release of PyTorch that docs/compatibility.md lists."
    ),
    # Modes.
    ("torch.func or *", "batched gradients"): (
        "Transforms, tracing and vectorised gradients need PyTorch's own operations. Where speed "
        "matters, use an ordinary call and backward() or torch.autograd.grad()."
    ),
    ("a dispatch mode",): (
        "A TorchDispatchMode, such as a FLOP counter, must see each operation. Train outside it."
    ),
    (
        "CUDA graph capture",
    ): "Capture the step with adaptive_gnn.replay(), which keeps our kernels.",
    ("autocast",): "Make this product under torch.autocast(..., enabled=False), in one dtype.",
    ("an index that changes between replays", "a matrix that changes between replays"): (
        "Build it once, outside the replayed step, or gather with index_select() by ids that are "
        "on the GPU."
    ),
    ("a replayed step",): "Inside a replayed step, write the product as torch.sparse.mm().",
    ("an index for each feature, in a replayed step",): (
        "Use index_select() or index_add_() with the 1-D index, instead of a repeated one."
    ),
    ("padded ids for a table of fixed size",): (
        f"{_NOTHING}: the step is still replayed, with PyTorch's kernel for this call."
    ),
    # Devices.
    ("CuPy is not installed", "CuPy does not import *", "CuPy cannot load NVRTC *", "no kernels"): (
        "Run `adaptive-gnn doctor`, which names the CuPy to install for your PyTorch."
    ),
    ("the kernel * does not compile or load *", "NVRTC * does not compile for this GPU *"): (
        "Run `adaptive-gnn doctor`, which names the cause and its fix."
    ),
    ("the kernels need sm_*",): "Use a newer GPU. CUDA_VISIBLE_DEVICES can hide this one.",
    ("no kernels for this * device",): "Use an NVIDIA GPU or the CPU.",
    ("the features are on * and the index is on *",): "Move both to one device.",
    # Arguments.
    ("the index is not a dense *", "idx_b holds floats"): (
        "Pass the ids as a dense int64 or int32 tensor, without further dimensions."
    ),
    ("negative ids",): "Count the ids from the start: index % len(table).",
    ("the table is transposed",): "Call contiguous() on the table before you gather from it.",
    ("the features are torch.*",): (
        "Convert the values to float32, float64, float16 or bfloat16, if they need not stay exact."
    ),
    ("the extension rounds distances to *", "the points are no plain matrix of floats"): (
        "Pass the points as a plain float32 matrix."
    ),
    ("* is torch.*",): f"{_NOTHING}: the tensor is empty.",
    ("coordinates that are not finite",): "Remove the points with NaN or infinite coordinates.",
    ("the algorithm *",): "Leave `algorithm` at its default, for an exact search.",
    ("the features are not dense",): "Call to_dense() on them, if they fit in memory.",
    ("a has more than two dimensions",): "Flatten `a` to a matrix, and reshape the result.",
    ("ptr along a dimension other than the first",): (
        "Pass `index` instead of `ptr`, or move that dimension to the front."
    ),
    ("ptr does not cover the input",): "Slice the input to the rows from ptr[0] to ptr[-1].",
    (
        "out differs from the result in type or shape",
        "the source differs from the result in type or width",
        "the values differ from the index in shape, or from the features in dtype",
    ): "Give the operands one dtype, and shapes that need no broadcasting.",
    (
        "the input has no dimension *",
        "the features are no tensor with a dimension *",
        "the index and the input differ in length",
        "the shapes are not those of a matrix product",
    ): "Check the shapes and `dim`: our kernels take one id a row, and no batch of matrices.",
    # Loaders.
    ("sampled on the host: the sampler is a *", "sampled on the host: * is overridden"): (
        "Your code may expect host tensors. To sample on the GPU, use PyG's own loader and "
        "sampler, and do your part in `transform`."
    ),
    ("sampled on the host: *",): "Run `adaptive-gnn doctor`, which says why the GPU is not used.",
    ("* on the host: it needs a gradient",): (
        "Keep trainable features on the GPU, as in an nn.Embedding, and index them by the batch."
    ),
    ("* on the host: *", "they are copied to the GPU: *"): (
        "Pass a dense CPU tensor with memory of its own, as clone() gives, or move it to the GPU."
    ),
    # Types.
    ("the graph is a *",): "Pass a DGLGraph.",
    ("the features are a *", "the points are a *", "* is a *"): (
        "Pass a plain torch.Tensor: a subclass may change what an operation means."
    ),
    ("",): f"{_NOTHING}: these are rare reasons, merged to keep the report small.",
}
"""By the patterns of reasons, in which ``*`` is any text. The first match counts."""

UNKNOWN = "No advice is known for this. The result is stock's."


@lru_cache(maxsize=1024)
def on(where: str, reason: str) -> Advice:
    """A step that is not replayed gives its own remedy, after a semicolon."""
    if where.startswith("replay(") and "; " in reason:
        cause, _, remedy = reason.rpartition("; ")
        return Advice(cause, f"{remedy[:1].upper()}{remedy[1:]}.")
    for patterns, remedy in REMEDIES.items():
        if any(fnmatchcase(reason, pattern) for pattern in patterns):
            return Advice(reason, remedy)
    return Advice(reason, UNKNOWN)
