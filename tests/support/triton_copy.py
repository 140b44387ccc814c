import triton
import triton.language as tl


@triton.jit
def copy(target, source):
    position = tl.program_id(0)
    tl.store(target + position, tl.load(source + position))
