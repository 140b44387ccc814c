"""Tells what a framework's function computes, by its syntax tree and those of what it calls.

Comments, docstrings, annotations, layout and the wording of errors make no difference, and nor
does the version of Python.
"""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterable, Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
import xxhash

from adaptive_gnn.capture.ownership import home

_IGNORED_FIELDS = frozenset(
    ("annotation", "returns", "type_comment", "type_params", "ctx", "kind", "simple", "msg")
)
_GENERATED = ("_propagate", "_edge_updater")
"""Ends the name of a module that PyG writes for a layer, from templates."""


class NoSource(Exception):
    """A function cannot be read, as in a program that ships only bytecode."""


class _Reading(NamedTuple):
    digest: str
    """Of all but the names in ``mentions``."""
    mentions: tuple[tuple[str, str], ...]
    """Each name in order, as ``global`` (which it may be), ``self`` or ``super``."""


def _definition(code: CodeType, lines: list[str]) -> ast.AST:
    """Parses only the function's own lines, which is many times quicker than its file."""
    first = code.co_firstlineno - 1
    if first < len(lines):
        indent = len(lines[first]) - len(lines[first].lstrip())
        last = max((line for *_, line in code.co_lines() if line), default=first + 1)
        for end in range(last, len(lines) + 1):
            after = lines[end] if end < len(lines) else "end"
            if after[: indent + 1].strip()[:1] not in ("", "#", ")"):
                try:
                    return ast.parse("if 1:\n" * bool(indent) + "".join(lines[first:end]))
                except SyntaxError:  # the line is in a string or in brackets
                    continue
    raise NoSource(f"the source of {code.co_name} is not there to be read")


def _is_idle(node: Any) -> bool:
    """A docstring, a bare annotation or ``pass``."""
    kind = type(node)
    return (
        (kind is ast.Expr and type(node.value) is ast.Constant)
        or (kind is ast.AnnAssign and node.value is None)
        or kind is ast.Pass
    )


@cache
def _read(code: CodeType, file: str) -> _Reading:
    tree: Any = _definition(code, linecache.getlines(file))
    words: list[str] = []
    mentions: list[tuple[str, str]] = []

    def visit(node: Any) -> None:
        kind = type(node)
        if kind is list:
            words.append("[")
            for item in node:
                if not _is_idle(item):
                    visit(item)
            words.append("]")
        elif kind is ast.Name:
            words.append("$")
            mentions.append(("global", node.id))
        elif kind is ast.Attribute and (holder := _holder(node.value)):
            words.append("$")
            mentions.append((holder, node.attr))
        elif kind is ast.Raise and type(node.exc) is ast.Call:
            words.append("raise")
            visit(node.exc.func)
        elif kind is ast.AnnAssign:
            visit(ast.Assign([node.target], node.value))
        elif kind is ast.JoinedStr:  # Python 3.12 leaves empty strings in these
            visit([part for part in node.values if getattr(part, "value", None) != ""])
        elif isinstance(node, ast.AST):
            words.append(kind.__name__)
            for field in node._fields:
                if field not in _IGNORED_FIELDS:
                    visit(getattr(node, field))
        else:
            words.append(ascii(node))

    while type(tree) is ast.Module or type(tree) is ast.If:
        tree = tree.body[0]
    tree.name = ""
    visit(tree)
    return _Reading(xxhash.xxh64_hexdigest(" ".join(words).encode()), tuple(mentions))


def _holder(node: ast.AST) -> str | None:
    if type(node) is ast.Name:
        return "self" if node.id in ("self", "cls") else None
    return "super" if type(node) is ast.Call and getattr(node.func, "id", "") == "super" else None


def _layers(function: Any) -> Iterator[Any]:
    """A decorated function, from the outside in."""
    while function is not None:
        yield function
        function = vars(function).get("__wrapped__") if type(function) is FunctionType else None


class _Walk:
    def __init__(self, framework: str) -> None:
        self.words: list[str] = []
        self._prefix = f"{framework}."
        self._numbers: dict[tuple[int, type | None], int] = {}

    def _is_own(self, module: str) -> bool:
        return f"{module}.".startswith(self._prefix)

    def _methods(self, owner: type, name: str) -> list[Any]:
        """The framework's definitions of an attribute, in the order in which Python tries them."""
        found = []
        for kind in owner.__mro__:
            value = vars(kind).get(name) if self._is_own(kind.__module__) else None
            if isinstance(value, (staticmethod, classmethod, property)):
                value = value.fget if isinstance(value, property) else value.__func__
            if callable(value) and not home(value).endswith(_GENERATED):
                found.append(value)
        return found

    def attribute(self, owner: Any, name: str) -> None:
        if isinstance(owner, type):
            for method in self._methods(owner, name)[:1]:
                self._function(method, owner)
        else:
            self._function(getattr(owner, name), None)

    def _function(self, function: Any, owner: type | None) -> None:
        if (key := (id(function), owner)) in self._numbers:
            self.words.append(f"#{self._numbers[key]}")
            return
        self._numbers[key] = len(self._numbers)
        for layer in _layers(function):
            if self._is_own(home(layer)):
                self._body(layer, owner)
            elif not home(layer).startswith("torch."):  # its decorators show in the source
                self.words.append("foreign")

    def _body(self, function: FunctionType, owner: type | None) -> None:
        code = function.__code__
        linecache.lazycache(code.co_filename, function.__globals__)
        reading, own = _read(code, code.co_filename), {*code.co_varnames, *code.co_cellvars}
        self.words.append(reading.digest)
        for scope, name in reading.mentions:
            callees = []
            if scope == "global":
                value = None if name in own else function.__globals__.get(name)
                if type(value) is FunctionType and any(
                    map(self._is_own, map(home, _layers(value)))
                ):
                    callees = [value]
            elif owner is not None:
                callees = self._methods(owner, name)[: 1 if scope == "self" else None]
            # We call no private method of a layer, so it may go by any name.
            is_layer = scope != "global" and owner and issubclass(owner, torch.nn.Module)
            self.words.append(scope if callees and is_layer and name[0] == "_" else scope + name)
            for callee in callees:
                self._function(callee, None if scope == "global" else owner)
        self.words.append("end")


def fingerprint(framework: str, code: Iterable[tuple[Any, str] | str]) -> str:
    """Of attributes of classes or modules, and of all of the framework's code that they name.

    A string among them is the text of a template.
    """
    walk = _Walk(framework)
    for part in code:
        if isinstance(part, str):
            walk.words += part.split()
        else:
            walk.attribute(*part)
    return xxhash.xxh64_hexdigest(" ".join(walk.words).encode())
