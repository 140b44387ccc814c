// One draw from a neighbour list, by each algorithm. The twin is sampling/host/draws.py.

constexpr bool WEIGHTED = ALGORITHM != Algorithm::floyd;

// How the 16 bits of an attempt's number are shared out.
constexpr unsigned MAX_ATTEMPTS = 0x4000, FATE_ATTEMPT = 0x7fff, STREAM_ATTEMPT = 0x8000;

struct Lists {
  const Index *offsets, *neighbours;
  const Index* edge_ids;   // null if an edge's position is its id
  const Weight* weights;   // null if uniform
  const Index* positives;  // per row: the edges whose weight is not 0
  const double* peaks;     // per row: the largest weight
  const u64* tickets;      // [edges + 1], running totals of the weights as integers
  const Bucket* buckets;
  i64 num_rows;

  DEVICE i64 edge_id(i64 position) const { return edge_ids ? edge_ids[position] : position; }
};

struct Row {
  i64 node, begin, degree;
};

// An id out of range, such as the padding -1, has no edges.
DEVICE Row find_row(const Lists& lists, i64 node) {
  if (u64(node) >= u64(lists.num_rows)) return {0, 0, 0};
  const i64 begin = lists.offsets[node];
  return {node, begin, lists.offsets[node + 1] - begin};
}

constexpr i64 NO_EDGE = -1, REJECTED = -2;

struct Pick {
  i64 position;
  Index neighbour;
};

// One try in a row that is not empty.
DEVICE Pick propose(const Lists& lists, const Row& row, const Bits& bits) {
  i64 position = row.begin + i64(bits.below(row.degree));
  if constexpr (ALGORITHM == Algorithm::alias) {
    const Bucket bucket = lists.buckets[position];
    if (Index(bits.coin >> 1) < bucket.threshold) return {position, bucket.neighbour};
    return {bucket.alias < 0 ? NO_EDGE : row.begin + bucket.alias, bucket.alias_neighbour};
  } else if constexpr (ALGORITHM == Algorithm::inverse) {
    const u64* sums = lists.tickets + row.begin;
    const u64 total = sums[row.degree] - sums[0];
    if (total == 0) return {NO_EDGE, -1};
    position = row.begin + first_above(sums, row.degree, bits.below(total));
  } else if constexpr (ALGORITHM == Algorithm::rejection) {
    const double peak = lists.peaks[row.node];
    if (peak == 0) return {NO_EDGE, -1};
    if (unit(bits.coin) >= lists.weights[position] / peak) return {REJECTED, -1};
  }
  return {position, lists.neighbours[position]};
}

// No second-order bias. A bias gives a neighbour's factor, in (0, 1].
struct Unbiased {
  DEVICE double operator()(Index) const { return 1; }
  DEVICE bool accepts(Index, unsigned) const { return true; }
};

// A reservoir of one, in one pass. It draws the total at which its edge will next be replaced.
template <class Bias>
DEVICE Pick stream(const Lists& lists, const Row& row, const Random& random, i64 draw,
                   const Bias& bias) {
  const double peak = WEIGHTED ? lists.peaks[row.node] : 1;
  if (peak == 0) return {NO_EDGE, -1};
  i64 kept = row.begin;
  double total = 0, next = 0;
  unsigned attempt = STREAM_ATTEMPT;
#pragma unroll 1
  for (i64 position = row.begin; position < row.begin + row.degree; ++position) {
    const double weight = WEIGHTED ? lists.weights[position] / peak : 1;
    total += weight * bias(lists.neighbours[position]);
    if (total > next) {
      kept = position;
      next = total / random(draw, attempt++).unit();
    }
  }
  return {kept, lists.neighbours[kept]};
}

// Tries until that has cost about as much as a pass over the row, and then makes the pass.
template <class Bias>
DEVICE Pick draw_one(const Lists& lists, const Row& row, const Random& random, i64 draw,
                     const Bias& bias) {
  if (row.degree == 0) return {NO_EDGE, -1};
  if constexpr (ALGORITHM != Algorithm::reservoir) {
    const unsigned attempts = smaller<i64>(row.degree + 4, MAX_ATTEMPTS);
#pragma unroll 1
    for (unsigned attempt = 0; attempt < attempts; ++attempt) {
      const Bits bits = random(draw, attempt);
      const Pick pick = propose(lists, row, bits);
      if (WEIGHTED && pick.position == NO_EDGE) return pick;
      if (ALGORITHM == Algorithm::rejection && pick.position == REJECTED) continue;
      if (bias.accepts(pick.neighbour, bits.spare)) return pick;
    }
  }
  return stream(lists, row, random, draw, bias);
}
