// A round of greedy matching, in two launches. Each free node proposes its heaviest free neighbour
// and claims both; then those pairs form whose claims have outranked all others.

struct Args {
  const i64 *offsets, *neighbours;
  const double* weights;
  const i64* ranks;  // a permutation
  i64* clusters;     // -1 while a node is free
  i64* proposals;
  i64* claims;  // [nodes], zeroed, then the last round with a proposal
  i64 num_nodes, round, is_deciding;
};

KERNEL match_nodes(const Args args) {
  const i64 node = thread_number();
  if (node >= args.num_nodes) return;
  const i64 claim = args.round * args.num_nodes + args.ranks[node];
  if (args.is_deciding) {
    const i64 partner = args.proposals[node];
    if (partner >= 0 && args.claims[node] == claim && args.claims[partner] == claim) {
      args.clusters[node] = args.clusters[partner] = smaller(node, partner);
    }
    return;
  }
  i64 partner = -1;
  if (args.clusters[node] < 0) {
    double heaviest = 0;
    for (i64 edge = args.offsets[node]; edge < args.offsets[node + 1]; ++edge) {
      const i64 other = args.neighbours[edge];
      if (other != node && args.clusters[other] < 0 && args.weights[edge] >= heaviest) {
        partner = other, heaviest = args.weights[edge];
      }
    }
  }
  args.proposals[node] = partner;
  if (partner < 0) return;
  atomic_max(args.claims + node, claim);
  atomic_max(args.claims + partner, claim);
  args.claims[args.num_nodes] = args.round;
}
