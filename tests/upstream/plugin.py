"""A pytest plugin that runs PyG's or DGL's own tests under the patch: ``make test-upstream``.

Their graphs are tiny, so every size is given to our kernels. A run that accelerates nothing proves
nothing, and fails. The counts are those of one process, so it cannot be spread with ``-n``.
"""

import configparser
import fnmatch
import importlib.util
import inspect
import os
import re
import sys
from contextlib import ExitStack
from importlib.util import module_from_spec
from pathlib import Path

import pytest

import adaptive_gnn as ag
from adaptive_gnn.patching import EXTENSIONS
from adaptive_gnn.planning.policy import every_size

_EXTENSION = re.compile(
    r"withPackage\(.*(pyg_lib|torch_(scatter|sparse|cluster|spline))"
    r"|onlyNeighborSampler|withMETIS|WITH_TORCH_SPARSE"
)
_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
_CONTACTS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LIBRARIES = ("torch_geometric.", "adaptive_gnn")


def _stay_offline(event, arguments):
    """Outside a test it acts as a network that is down, for which PyG's ``onlyOnline`` probes.

    An address that is no tuple is a Unix socket's, such as those of ``multiprocessing``.
    """
    if event in _LOOK_UPS or (event in _CONTACTS and isinstance(arguments[1], tuple)):
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip("it would contact the network")
        raise OSError("upstream's tests run offline")


def _show_extensions_to_tests():
    """PyG's flags are true for its tests and their helpers. Its own code takes the same paths."""
    importlib.import_module("torch_sparse")

    def is_read_by_test(_):
        reader = sys._getframe(1)
        is_called_by_tests_alone = reader.f_code.co_name == "_torch_sparse_spmm"
        return is_called_by_tests_alone or not reader.f_globals["__name__"].startswith(_LIBRARIES)

    flag = property(is_read_by_test, lambda _, value: None)
    typing = importlib.import_module("torch_geometric.typing")
    typing.__class__ = type("Typing", (type(typing),), {"WITH_TORCH_SPARSE": flag})
    for name in ("asserts", "decorators"):
        helpers = importlib.import_module(f"torch_geometric.testing.{name}")
        helpers.WITH_TORCH_SPARSE = helpers.WITH_METIS = True
    has_package = helpers.has_package
    helpers.has_package = lambda name: name.startswith("pyg_lib") or has_package(name)


def _needs_extension(item):
    return bool(_EXTENSION.search(inspect.getsource(item.function)))


def pytest_addoption(parser):
    parser.addoption(
        "--extensions",
        action="store_true",
        help="run only those of PyG's tests that skip, or leave parts out, without an extension",
    )
    parser.addoption("--stock", action="store_true", help="see what fails without the patch too")
    parser.addoption(
        "--known-failures",
        type=Path,
        default=Path(__file__).with_name("known_failures.ini"),
        help="the tests that are expected to fail, with reasons",
    )


def _load_test_helpers(checkout):
    """An extension keeps them inside its package, which is not built there and so fails to load."""
    for name in EXTENSIONS:
        if (path := checkout / name / "testing.py").exists():
            importlib.import_module(name)
            spec = importlib.util.spec_from_file_location(f"{name}.testing", path)
            spec.loader.exec_module(sys.modules.setdefault(spec.name, module_from_spec(spec)))


def pytest_configure(config):
    sys.addaudithook(_stay_offline)
    os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL writes its choice to the home folder
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(ag.patch())
    stack.enter_context(every_size())
    _load_test_helpers(config.rootpath)
    if config.option.extensions:
        _show_extensions_to_tests()


def pytest_collection_modifyitems(config, items):
    if config.option.extensions:
        items[:] = filter(_needs_extension, items)
    if config.option.stock:
        ag.unpatch()  # only now, since on a current PyTorch DGL imports only under the patch
        return
    known = configparser.ConfigParser(interpolation=None)
    known.read_string(config.option.known_failures.read_text())
    for title in known.sections():
        reason = " ".join(known[title]["reason"].split())
        for pattern in known[title]["tests"].split():
            for item in items:
                if fnmatch.fnmatchcase(item.nodeid, pattern.replace("[", "[[]")):
                    item.add_marker(pytest.mark.xfail(reason=reason))


def _is_vacuous(config):
    return not (config.option.stock or config.option.collectonly or ag.report().accelerated)


def pytest_sessionfinish(session):
    if session.exitstatus == pytest.ExitCode.OK and _is_vacuous(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.line(str(ag.report()).partition("\n")[0])
    if _is_vacuous(config):
        terminalreporter.line("FAILED: no call ran on our kernels", red=True)
