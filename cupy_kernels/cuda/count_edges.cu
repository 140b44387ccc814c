// Counts the edges of each destination and of each source. What an edge finds in the counter is
// its place within that row, which place_edges.cu then needs no atomics to fill.

struct Args {
  const Id* ids[2];  // the destination and the source of each edge
  Id* counts;        // zeroed: a zero, the destinations, the sources
  Id* ranks;         // [2, num_edges]
  i64 num_dst, num_edges, drops_loops;
};

KERNEL count_edges(const Args args) {
  const i64 edge = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (edge >= args.num_edges) return;
  const Id dst = args.ids[0][edge], src = args.ids[1][edge];
  if (args.drops_loops && dst == src) return;
  args.ranks[edge] = atomic_add(args.counts + 1 + dst, Id(1));
  args.ranks[args.num_edges + edge] = atomic_add(args.counts + 1 + args.num_dst + src, Id(1));
}
