import ctypes
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cupy_kernels import disk_cache, runtime
from cupy_kernels.source import ids_source


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ADAPTIVE_GNN_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def test_any_damage_is_a_miss(folder):
    disk_cache.write("key", b"machine code")
    assert disk_cache.read("key") == b"machine code"
    (path,) = folder.iterdir()
    sound = path.read_bytes()
    for i in range(len(sound)):
        for damaged in (
            sound[:i],
            sound[:i] + bytes([sound[i] ^ 1]) + sound[i + 1 :],
            sound + b"0",
        ):
            path.write_bytes(damaged)
            assert disk_cache.read("key") is None


def test_an_entry_under_another_name_is_a_miss():
    disk_cache.write("one", b"machine code")
    disk_cache._path("one").rename(disk_cache._path("other"))
    assert disk_cache.read("other") is None


def test_a_cache_that_cannot_be_written(folder):
    folder.write_text("a file in the way")
    disk_cache.write("key", b"machine code")
    assert disk_cache.read("key") is None


def test_writers_at_once_never_show_half_an_entry(folder):
    binary = bytes(range(256)) * 4096

    def write_and_read(_):
        disk_cache.write("key", binary)
        return disk_cache.read("key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(40))) == {binary}
    assert len(list(folder.iterdir())) == 1


def test_the_compiler_uses_the_cache_and_repairs_it(folder):
    if reason := runtime.missing_requirement():
        pytest.skip(reason)
    from cupy_kernels.compiler import compile_source

    binary = compile_source(ids_source("survey_ids", "int32"), 90)
    (path,) = folder.iterdir()
    sound, identity = path.read_bytes(), path.stat().st_ino
    assert compile_source(ids_source("survey_ids", "int32"), 90) == binary
    assert path.stat().st_ino == identity
    path.write_bytes(sound[:100])
    assert compile_source(ids_source("survey_ids", "int32"), 90) == binary
    assert path.read_bytes() == sound


def cubin_from_nvrtc_itself(nvrtc, program):
    path = re.search(r"/\S*libnvrtc\.so\S*", Path("/proc/self/maps").read_text())[0]
    library, size = ctypes.CDLL(path), ctypes.c_size_t()
    assert library.nvrtcGetCUBINSize(ctypes.c_void_p(program), ctypes.byref(size)) == 0
    cubin = ctypes.create_string_buffer(size.value)
    assert library.nvrtcGetCUBIN(ctypes.c_void_p(program), cubin) == 0
    return cubin.raw


@pytest.mark.skipif(sys.platform != "linux", reason="finds NVRTC among the loaded libraries")
@pytest.mark.parametrize("cupy_strips", [True, False])
def test_the_whole_cubin_is_stored(folder, monkeypatch, cupy_strips):
    if reason := runtime.missing_requirement():
        pytest.skip(reason)
    from cupy_kernels.compiler import compile_source, nvrtc

    source, cubins = ids_source("bound_ids", "int32"), []
    options = ["--std=c++17", "--gpu-architecture=sm_90"]
    disk_cache.write(repr((nvrtc.getVersion(), options, source.text)), b"an old, truncated entry")

    def get_cubin(program):
        cubins.append(cubin_from_nvrtc_itself(nvrtc, program))
        return cubins[-1][:-1] if cupy_strips else cubins[-1]

    monkeypatch.setattr(nvrtc, "getCUBIN", get_cubin)
    assert [compile_source(source, 90)] == [compile_source(source, 90)] == cubins
