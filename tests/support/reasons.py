"""Finds in the source every reason that the report can be given for a fallback.

It follows each value backwards from where it is counted: through variables, constants, parameters
and results, all by name. What a format string fills in becomes ``X``.
"""

import ast
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("adaptive_gnn", "cupy_kernels", "integrations")

CARRIERS = {"Declined": 0, "Bypassed": 0, "fall_back": 1, "KernelError": 0}
"""What takes a reason, and at which position."""
STEP_CARRIERS = {"obstruct": 0, "Obstructed": 0}


def _name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _filled(part):
    if isinstance(part, ast.Constant):
        return part.value
    return "torch.int8" if _name(part.value) == "dtype" else "X"


def _flat(target):
    return target.elts if isinstance(target, ast.Tuple) else [target]


class Source:
    def __init__(self, texts):
        self.functions, self.calls = defaultdict(list), defaultdict(list)
        self.constants, self.rows = defaultdict(list), []
        self.lost = set()
        """The expressions that could not be followed."""
        self._followed = set()
        for path, text in texts.items():
            self._index(ast.parse(text), path, ())

    @classmethod
    def of_project(cls):
        paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
        return cls({path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in paths})

    def _index(self, node, path, scopes):
        node.path, node.scopes = path, scopes
        if isinstance(node, ast.FunctionDef):
            self.functions[node.name].append(node)
            scopes = (node, *scopes)
        elif isinstance(node, ast.Call):
            self.calls[_name(node.func)].append(node)
        elif isinstance(node, ast.Subscript) and _name(node.value) == "fallback_calls":
            self.rows.append(node.slice)
        elif not scopes:
            for name, value in self._bindings(node):
                self.constants[name].append(value)
        for child in ast.iter_child_nodes(node):
            self._index(child, path, scopes)

    @staticmethod
    def _bindings(node):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
            for target in getattr(node, "targets", None) or [node.target]:
                names = _flat(target)
                values = _flat(node.value) if len(names) > 1 else [node.value]
                values = values if len(values) == len(names) else [node.value] * len(names)
                yield from zip(map(_name, names), values, strict=True)

    def _variable(self, node):
        for scope in node.scopes:
            found = [v for n in ast.walk(scope) for k, v in self._bindings(n) if k == node.id]
            parameters = [a.arg for a in scope.args.args if a.arg != "self"]
            if node.id in parameters:
                for call in [c for c in self.calls[scope.name] if scope in self._callees(c)]:
                    found += call.args[parameters.index(node.id) :][:1]
                    found += [k.value for k in call.keywords if k.arg == node.id]
            if found or node.id in parameters:
                return found
        return self.constants.get(node.id)

    def _callees(self, call):
        functions = self.functions[_name(call.func)]
        if isinstance(call.func, ast.Name):
            functions = [f for f in functions if f.path == call.path] or functions
        elif isinstance(owner := call.func.value, ast.Name):
            functions = [f for f in functions if Path(f.path).stem == owner.id] or functions
        return functions

    def _results(self, call):
        functions = self._callees(call)
        returns = [n for f in functions for n in ast.walk(f) if isinstance(n, ast.Return)]
        return [n.value for n in returns if n.value] if functions else None

    def _origins(self, node):
        match node:
            case ast.IfExp():
                return [node.body, node.orelse]
            case ast.BoolOp(op=ast.And()):
                return node.values[-1:]
            case ast.BoolOp():
                return node.values
            case ast.NamedExpr() | ast.Starred():
                return [node.value]
            case ast.Name():
                return self._variable(node)
            case ast.Attribute(attr="args" | "reason"):  # of an exception that is a carrier
                return []
            case ast.Attribute():
                return self.constants.get(node.attr) if node.attr.isupper() else None
            case ast.Call(func=ast.Attribute(attr="format")):
                return [node.func.value]
            case ast.Call():
                return self._results(node)
        return None

    def texts(self, node):
        if node in self._followed:
            return
        self._followed.add(node)
        if isinstance(node, ast.Constant):
            if isinstance(node.value, str):
                yield re.sub(r"{\w*}", "X", node.value)
        elif isinstance(node, ast.JoinedStr):
            yield "".join(map(_filled, node.values))
        elif (origins := self._origins(node)) is not None:
            for origin in origins:
                yield from self.texts(origin)
        else:
            self.lost.add(f"{Path(node.path).name}: {ast.unparse(node)}")

    def _passed_to(self, carriers):
        calls = [(call, at) for name, at in carriers.items() for call in self.calls[name]]
        return [call.args[min(at, len(call.args) - 1)] for call, at in calls if call.args]

    def _reasons_in(self, nodes):
        """A row, or what is unpacked into one, ends in its reason."""
        for node in nodes:
            row = node.value if isinstance(node, ast.Starred) else node
            rows = (isinstance(row, ast.Name) and self._variable(row)) or [row]
            pairs = [each for each in rows if isinstance(each, ast.Tuple)]
            for reason in [pair.elts[-1] for pair in pairs] or [node]:
                yield from self.texts(reason)

    def reasons(self):
        """Of calls. A step's are in :meth:`reasons_of_steps`."""
        nodes = self._passed_to(CARRIERS) + self.rows
        return set(self._reasons_in(n for n in nodes if "/replaying/" not in n.path))

    def reasons_of_steps(self):
        listed = [v for vs in self.constants.values() for v in vs if v.path.endswith("/reasons.py")]
        nodes = listed + self._passed_to(STEP_CARRIERS)
        return {text for node in nodes for text in self.texts(node)}
