"""One capture for calls whose sizes change: buffers have room to spare, and sizes lie on the GPU.

Each changing length is captured at a capacity that is a prime and divides no other number of the
step. So a dimension is padded exactly if its length is a multiple of a capacity, and no tensor
needs a label. The real rows come first. The others may hold anything, and are kept out of whatever
mixes rows.
"""
