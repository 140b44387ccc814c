"""NVRTC compilation, which needs no GPU."""

from __future__ import annotations

import struct

from cupy_backends.cuda.libs import nvrtc

from cupy_kernels import diagnosis, disk_cache
from cupy_kernels.source import Source


def _whole(cubin: bytes) -> bytes:
    """CuPy takes a cubin for a string, and strips its last byte as if that were the terminator.

    The file ends in a table of ELF headers, and that in the top byte of a small 64-bit number.
    """
    segments, sections = struct.unpack_from("<2Q", cubin, 32)
    segment_size, num_segments, section_size, num_sections = struct.unpack_from("<4H", cubin, 54)
    end = max(segments + segment_size * num_segments, sections + section_size * num_sections)
    return cubin.ljust(end, b"\0")


def compile_source(source: Source, capability: int) -> bytes:
    """Machine code for a device, or PTX for the driver to finish if NVRTC predates the device."""
    known = nvrtc.getSupportedArchs()
    diagnosis.check_capability(capability, min(known), nvrtc.getVersion()[0])
    native = capability in known
    target = f"sm_{capability}" if native else f"compute_{max(a for a in known if a < capability)}"
    options = ["--std=c++17", f"--gpu-architecture={target}", *source.options]
    key = repr(("whole", nvrtc.getVersion(), options, source.text))
    if (cached := disk_cache.read(key)) is not None:
        return cached

    program = nvrtc.createProgram(source.text, f"{source.name}.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
        binary: bytes = _whole(nvrtc.getCUBIN(program)) if native else nvrtc.getPTX(program) + b"\0"
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"NVRTC could not compile {source.name} for {target}:\n{log}") from error
    finally:
        nvrtc.destroyProgram(program)
    disk_cache.write(key, binary)
    return binary
