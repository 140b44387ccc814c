// Turns the infinite results of a max or min into zeros that no edge won.

struct Args {
  Value* values;
  Index* winners;  // anything but an edge's id means that no edge won
  i64 count;
};

// RUN elements a thread, since one load each would not keep the memory busy. `winners` may be null.
KERNEL drop_infinite(const Args args) {
  const i64 first = i64(blockIdx.x) * BLOCK * RUN + threadIdx.x;
  Real values[RUN];
#pragma unroll
  for (int i = 0; i < RUN; ++i) values[i] = args.values[smaller(first + i * BLOCK, args.count - 1)];
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    const i64 at = first + i * BLOCK;
    if (at >= args.count || larger(values[i], -values[i]) != from_bits(0x7f800000)) continue;
    args.values[at] = Value(0.0f);
    if (args.winners) args.winners[at] = -1;
  }
}
