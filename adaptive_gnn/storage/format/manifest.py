"""The manifest: what a store holds, and from that the shape of each of its tables."""

from __future__ import annotations

import json
import math
import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash

from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.sizes import format_size, parse_size

FORMAT, VERSION = "adaptive-gnn store", 1
MANIFEST = "manifest.json"
TABLE_FILE = re.compile(r"[a-z_]+\.[0-9a-f]{16}\.blocks")
PAGE, PAYLOAD = 4096, 4088
"""A page is its payload and then a checksum."""
_MAX_BLOCK = 2**26
_MAX_MANIFEST = 2**20
CLASS_BYTES = _MAX_MANIFEST - 2**16

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e5m2"),
    )
}


def width_of(largest: int) -> int:
    """The bytes of an unsigned integer that may be so large."""
    return max(-(-max(largest, 0).bit_length() // 8), 1)


def _is_block_size(size: int) -> bool:
    return PAGE <= size <= _MAX_BLOCK and size % PAGE == 0


def block_bytes(block_size: int | str) -> int:
    if not _is_block_size(size := parse_size(block_size, "block_size")):
        most = f"a multiple of {PAGE} bytes up to {format_size(_MAX_BLOCK)}"
        raise ValueError(f"block_size must be {most}, got {block_size!r}")
    return size


@dataclass(frozen=True)
class RowType:
    """The dtype and shape of one node's features or labels."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return DTYPES[self.dtype].itemsize * math.prod(self.shape)


class Extent(NamedTuple):
    rows: int
    row_size: int


@dataclass(frozen=True)
class Manifest:
    id: str
    block_size: int
    num_nodes: int
    num_edges: int
    max_degree: int
    degree_counts: list[int]
    """Entry ``b`` counts the nodes whose in-degree has ``b`` binary digits."""
    features: RowType | None
    labels: RowType | None
    names: str | None
    """``"integers"`` or ``"strings"``."""
    name_bytes: int
    notes: dict[str, Any]
    classes: list[str] | None = None
    """The names that the labels number. The key is written only where there are some."""

    @property
    def node_width(self) -> int:
        return width_of(self.num_nodes - 1)

    @property
    def edge_width(self) -> int:
        return width_of(self.num_edges - 1)

    def tables(self) -> dict[str, Extent]:
        nodes = self.num_nodes
        tables = {
            "stored_ids": Extent(nodes, self.node_width),
            "user_ids": Extent(nodes, self.node_width),
            "offsets": Extent(nodes + 1, width_of(self.num_edges)),
            "edges": Extent(self.num_edges, self.node_width + self.edge_width),
        }
        for name, kind in (("features", self.features), ("labels", self.labels)):
            if kind is not None:
                tables[name] = Extent(nodes, kind.size)
        if self.names == "integers":
            tables["names"] = Extent(nodes, 8)
        elif self.names == "strings":
            tables["names"] = Extent(self.name_bytes, 1)
            tables["name_ends"] = Extent(nodes, 8)
        return tables

    def to_bytes(self) -> bytes:
        content = json.loads(json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}))
        if self.classes is None:
            del content["classes"]
        text = json.dumps(content | {"checksum": _checksum(content)}, indent=1, allow_nan=False)
        if len(text) >= _MAX_MANIFEST:
            raise ValueError(f"a manifest may have {_MAX_MANIFEST} bytes, got {len(text)}")
        return text.encode() + b"\n"


def _checksum(content: dict[str, Any]) -> str:
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return xxhash.xxh64_hexdigest(canonical.encode())


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _are_counts(values: object) -> bool:
    return isinstance(values, list) and all(map(_is_count, values))


def _is_row_type(value: Any) -> bool:
    if not isinstance(value, dict) or set(value) != {"dtype", "shape"}:
        return value is None
    return str(value["dtype"]) in DTYPES and _are_counts(value["shape"])


def _are_classes(value: object) -> bool:
    return value is None or (isinstance(value, list) and all(type(name) is str for name in value))


_RULES = {
    "id": lambda value: isinstance(value, str) and re.fullmatch("[0-9a-f]{16}", value),
    "block_size": lambda value: _is_count(value) and _is_block_size(value),
    "degree_counts": lambda value: _are_counts(value) and len(value) <= 64,
    "features": _is_row_type,
    "labels": _is_row_type,
    "names": lambda value: value in (None, "integers", "strings"),
    "notes": lambda value: isinstance(value, dict),
    "classes": _are_classes,
}


def read_manifest(file: Path) -> Manifest:
    with file.open("rb") as stream:
        text = stream.read(_MAX_MANIFEST)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StoreError(f"{file} is damaged: it is not JSON ({error})") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise StoreError(f"{file} is damaged, or not the manifest of an {FORMAT}")
    version = content.get("version")
    if type(version) is int and version > VERSION:
        raise StoreError(
            f"{file} has format version {version}, and this release reads up to version "
            f"{VERSION}. Upgrade adaptive-gnn."
        )
    if content.pop("checksum", None) != _checksum(content) or version != VERSION:
        raise StoreError(f"{file} is damaged or was edited: its checksum does not match")
    values = {}
    content.setdefault("classes", None)
    for name in (field.name for field in fields(Manifest)):
        if name not in content or not _RULES.get(name, _is_count)(content[name]):
            raise StoreError(f"{file} has no valid {name}: got {content.get(name)!r}")
        values[name] = content[name]
    for name in ("features", "labels"):
        if values[name] is not None:
            values[name] = RowType(values[name]["dtype"], tuple(values[name]["shape"]))
    return Manifest(**values)
