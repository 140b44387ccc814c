// Builds the tables for weighted draws with a thread for each edge, so hubs need no special care.
// Weights become whole numbers of tickets, whose sums are exact in any order. The host turns each
// kernel's counts into running totals. The twin is adaptive_gnn/sampling/host/weight_tables.py.

struct Args {
  const Index *offsets, *neighbours, *rows;
  const Weight* weights;
  double* peaks;
  u64 *tickets, *deficits, *surpluses;  // [edges + 1] each, starting with a 0
  Bucket* buckets;
  double peak_tickets;
  i64 num_edges;
};

DEVICE i64 my_edge() { return i64(blockIdx.x) * BLOCK + threadIdx.x; }

// `peaks` starts as zeros. Positive doubles are ordered as their bits are.
KERNEL find_peaks(const Args args) {
  const i64 edge = my_edge();
  if (edge >= args.num_edges) return;
  i64* peak = (i64*)args.peaks + args.rows[edge];
  const i64 bits = to_bits(double(args.weights[edge]));
  if (bits > load_shared_by_blocks(peak)) atomic_max(peak, bits);
}

KERNEL issue_tickets(const Args args) {
  const i64 edge = my_edge();
  if (edge >= args.num_edges) return;
  if (edge == 0) args.tickets[0] = 0;
  const double weight = args.weights[edge], peak = args.peaks[args.rows[edge]];
  args.tickets[edge + 1] = weight > 0 ? u64(weight / peak * args.peak_tickets) : 0;
}

struct Share {
  i64 begin, degree;
  u64 tickets, capacity;
};

// The capacity of a bucket is rounded down, so a row's surpluses cover its deficits.
DEVICE Share find_share(const Args& args, i64 edge) {
  const i64 row = args.rows[edge], begin = args.offsets[row], end = args.offsets[row + 1];
  const u64* sums = args.tickets;
  const u64 capacity = (sums[end] - sums[begin]) / (end - begin);
  return {begin, end - begin, sums[edge + 1] - sums[edge], capacity};
}

KERNEL split_tickets(const Args args) {
  const i64 edge = my_edge();
  if (edge >= args.num_edges) return;
  if (edge == 0) args.deficits[0] = args.surpluses[0] = 0;
  const Share share = find_share(args, edge);
  const u64 kept = smaller(share.tickets, share.capacity);
  args.deficits[edge + 1] = share.capacity - kept;
  args.surpluses[edge + 1] = share.tickets - kept;
}

// With deficits and surpluses each laid end to end, a light edge is topped up by the heavy one in
// whose surplus its deficit starts. A heavy edge that gives too much is topped up by the next.
KERNEL fill_buckets(const Args args) {
  const i64 edge = my_edge();
  if (edge >= args.num_edges) return;
  const auto [begin, degree, tickets, capacity] = find_share(args, edge);
  if (capacity == 0) {
    args.buckets[edge] = {0, -1, -1, -1};
    return;
  }
  const u64 *deficits = args.deficits + begin, *surpluses = args.surpluses + begin;
  i64 alias = edge - begin;
  u64 kept = smaller(tickets, capacity);
  if (tickets < capacity) {
    alias = first_above(surpluses, degree, args.deficits[edge] - deficits[0]);
  } else if (tickets > capacity) {
    const u64 given = args.surpluses[edge + 1] - surpluses[0];
    if (given < deficits[degree] - deficits[0]) {
      kept -= deficits[first_above(deficits, degree, given - 1) + 1] - deficits[0] - given;
      alias = first_above(surpluses, degree, given);
    }
  }
  const double threshold = smaller(double(kept) / double(capacity) * 0x1p31, 0x1p31 - 1);
  args.buckets[edge] = {Index(threshold), Index(alias), args.neighbours[edge],
                        args.neighbours[begin + alias]};
}
