// One round of label propagation: each node takes the commonest label among a few of its neighbours.

struct Args {
  const Id* offsets;
  const Id* neighbours;
  const Id* labels;
  Id* next_labels;
  i64 num_nodes, round;
};

constexpr int VOTERS = 16;

DEVICE unsigned scramble(unsigned a, unsigned b) {
  unsigned bits = a * 0x9e3779b1u + b * 0x85ebca77u;
  bits = (bits ^ bits >> 15) * 0x2c1b3c6du;
  return bits ^ bits >> 12;
}

KERNEL spread_labels(const Args args) {
  const i64 node = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (node >= args.num_nodes) return;
  const i64 begin = args.offsets[node], degree = args.offsets[node + 1] - begin;
  Id winner = args.labels[node];
  if (degree > 0) {
    // Evenly spaced neighbours, and others in each round. In a short row each votes several times.
    const i64 shift = scramble(node, args.round) % u64(degree);
    Id votes[VOTERS];
#pragma unroll
    for (int i = 0; i < VOTERS; ++i) {
      votes[i] = args.labels[args.neighbours[begin + (i * degree + shift) / VOTERS]];
    }
    unsigned best = 0;
#pragma unroll
    for (int i = 0; i < VOTERS; ++i) {
      // All nodes break a tie alike, so that labels merge quickly.
      unsigned score = scramble(votes[i], args.round) >> 8;
#pragma unroll
      for (int j = 0; j < VOTERS; ++j) score += unsigned(votes[j] == votes[i]) << 24;
      if (score > best) best = score, winner = votes[i];
    }
  }
  args.next_labels[node] = winner;
}
