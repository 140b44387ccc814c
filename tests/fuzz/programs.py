"""Writes a random ``message()`` from a seed, with the layer and the calls that go with it."""

import random
from dataclasses import dataclass

from tests.support.escapes import ESCAPES, NEED_PLAIN_BACKWARD

CALLS = 3
UNARY = [
    "-{0}",
    "{0}.abs()",
    "{0}.tanh()",
    "torch.sigmoid({0})",
    "{0}.sin()",
    "torch.cos({0})",
    "{0}.erf()",
    "F.relu({0})",
    "F.leaky_relu({0}, {c})",
    "F.elu({0})",
    "F.gelu({0})",
    "F.silu({0})",
    "F.softplus({0})",
    "{0}.clamp(min={c})",
    "{0}.clamp(-1, 1.5)",
    "{0} * {c}",
    "{c} - {0}",
    "{0} / 3",
    "{0}.clone()",
    "torch.pow({0}.tanh(), 2)",
    "({0}.square() + 1).rsqrt()",
    "({0}.abs() + 1).log()",
    "(-{0} ** 2).exp()",
    "2 / ({0} * {0} + 1)",
    "{0}.sum(-1, keepdim=True) / 4",
]
BINARY = [
    "{0} + {1}",
    "{0} - {1}",
    "{0} * {1}",
    "torch.mul({0}, {1})",
    "{0} / ({1}.abs() + 1)",
    "torch.maximum({0}, {1})",
    "{0}.minimum({1})",
    "{0} * {1}.sigmoid()",
    "({0}.unsqueeze(-1) * {1}.unsqueeze(-2)).sum(-1) / 4",
]
ROWS = [
    "({0}.view(-1, 2, 3) * heads.unsqueeze(-1)).reshape(-1, 6)",
    "F.linear({0}, matrix[:, :6], vector)",
    "{0} @ matrix[:, 6:]",
    "F.linear({0}, matrix[:1, :6]) * {1}",
    "F.linear(torch.cat([{0}, {1}], 1), matrix, vector)",
    "F.linear(torch.cat([{0}, {1}], -1).tanh(), matrix)",
    "F.linear(torch.cat([{0}, weight, {1}[:, :5]], 1), matrix)",
    "F.linear({0}, matrix[:, :6]).relu() + attr",
    "F.linear({0}, matrix[:, :6]).relu_()",
    "torch.cat([{0}[:, 3:], {1}[..., ::2]], 1)",
    "torch.cat([{0}, {1}], 1)[:, 2:8]",
    "torch.cat({0}.chunk(3, 1)[::-1], 1) * vector",
    "torch.cat([{0}, {1}], 1).sum(-1, keepdim=True) * {0} / 4",
    "torch.mul(*{0}.split(3, -1)).repeat(1, 2)",
    "torch.sub(*torch.stack([{0}, {1}], 1).unbind(1))",
    "torch.stack([{0}, {1}], -1).mean(-1)",
    "{0}[:, None].expand(-1, 2, -1).sum(1)",
    "{0}[:, 1, None] * {1}",
    "torch.where({0} > 0.1, {0}, {1} * 2)",
    "torch.where(mask, {0}, 0.5)",
    "{0}.masked_fill(mask, -2.0)",
    "{0}.norm(dim=-1, keepdim=True) + {1}",
    "F.normalize({0} + 0.1, dim=-1)",
    "F.cosine_similarity({0}, {1})[:, None] * {0}",
    "F.layer_norm({0}, (6,), vector)",
    "F.batch_norm({0}, None, None, vector, training=True, eps=0.1)",
    "F.dropout({0}, 0.3)",
    "torch.einsum('ed,ed->e', {0}, {1}).unsqueeze(1).tanh() * {0}",
    "torch.einsum('ehd,eh->ehd', {0}.reshape(-1, 2, 3), heads).flatten(1)",
    "torch.einsum('ed,fd->ef', {0}, matrix[:, 6:])",
    "torch.bmm({0}[:, None], {1}[:, :, None])[:, 0].tanh() + {0}",
]
"""From whole rows to whole rows."""
OPERANDS = {"weight": 1, "attr": 6, "vector": 6, "number": 1, "mask": 1}
"""Those that are not gathered, by their widths."""
_DIFFERENTIATE = {"force", "watched"}


@dataclass(frozen=True)
class Program:
    source: str
    escapes: frozenset[str]
    aggregation: str
    route: str
    """``propagate``, or ``edge_updater``, which returns the messages."""
    checkpoint: str | None
    """Of the whole layer."""
    constants: frozenset[str]
    """The inputs that need no gradient."""
    reuses_inputs: bool
    """Whether they are overwritten between forward and backward."""


def _expression(rng, widths):
    """Over the latest values, mostly, so that a chain grows."""
    first = rng.choice(list(widths)[-2:])
    if widths[first] == 6 and rng.random() < 0.45:
        second = rng.choice([name for name, width in widths.items() if width == 6])
        return rng.choice(ROWS).format(first, second), 6
    if rng.random() < 0.45:
        form = rng.choice(UNARY)
        number = round(rng.uniform(-1, 1), 2)
        return form.format(first, c=number), 1 if "sum" in form else widths[first]
    form, second = rng.choice(BINARY), rng.choice([*widths, *widths, *OPERANDS])
    if second in ("number", "mask"):
        form = "{0} * {1}"
    if "unsqueeze" in form:
        return form.format(first, second), widths[first]
    pair = rng.sample([first, second], 2)
    return form.format(*pair), max(widths[first], (widths | OPERANDS)[second])


def write(seed):
    rng = random.Random(seed)
    checkpoint = rng.choice([None] * 6 + ["reentrant", "non-reentrant"])
    escape_rate = rng.choice([0, 0.3])
    widths, lines, used = {"x_i": 6, "x_j": 6}, [], set()
    for number in range(rng.randint(1, 6)):
        name = f"v{number}"
        expression, width = _expression(rng, widths)
        lines.append(f"{name} = {expression}")
        widths[name] = width
        if rng.random() < escape_rate:
            escape, target = rng.choice(sorted(ESCAPES)), rng.choice(list(widths))
            both = used | {escape}
            if not (both & NEED_PLAIN_BACKWARD and both & _DIFFERENTIATE):
                used = both
                condition = rng.choice(["True", "True", "call == 2", "call != 1"])
                lines.append(f"if {condition}: {target} = {escape}({target}, scene)")
    body = "".join(f"    {line}\n" for line in (*lines, f"return {name}"))
    return Program(
        f"def message(x_i, x_j, heads, matrix, {', '.join(OPERANDS)}, call, scene):\n{body}",
        frozenset(used),
        rng.choice(["sum", "mean", "max", "min"]),
        rng.choice(["propagate"] * 5 + ["edge_updater"]),
        checkpoint,
        frozenset(name for name in ("x", "heads", "matrix", *OPERANDS) if rng.random() < 0.25),
        checkpoint is None and rng.random() < 0.2,
    )
