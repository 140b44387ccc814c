// Passes over the result of a max or min and the edges that won it.

struct Args {
  Value* values;
  Index* winners;     // anything but an edge's id means that no edge won
  const Index* ends;  // per edge
  Real* totals;
  i64 count, width, num_edges;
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

// Adds each value to its own column of the row that its winner leads to.
KERNEL route(const Args args) {
  const i64 at = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (at >= args.count) return;
  const i64 edge = args.winners[at];
  const Real value = args.values[at];
  if (u64(edge) >= u64(args.num_edges) || value == 0) return;
  atomic_add(args.totals + args.ends[edge] * args.width + at % args.width, value);
}
