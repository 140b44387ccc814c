// A warp for each query descends through LEVELS of cells, with a lane for each of a cell's 32 parts.
// It enters the most promising part first, and none that can hold no better key than it has. A box
// knows its lowest id, so that also holds among repeated points. A radius that holds more points
// than `crowd` is refused. Each cloud then comes back sorted in tiers of ids, which are taken in turn.

struct Args {
  Search search;
  i64 queries_are_points;  // then they are taken in sorted order, and neighbouring warps share L1
  i64 crowd, first_tier, tier_growth;
  const Point* sorted;
  const Box* levels[LEVELS];
};

struct Descent {
  Real at[DIMS];
  int begin, end, within;
  Neighbours found;

  DEVICE void scan(const Args& args, int cell) {
    const int place = cell * 32 + warp_lane();
    const bool exists = place >= begin && place < end;
    const Point point = args.sorted[exists ? place : begin];
    Key key = {0, point.id};
#pragma unroll
    for (int d = 0; d < DIMS; ++d) key.distance = add_square(key.distance, point.at[d] - at[d]);
    found.offer(args.search, exists, key);
    if constexpr (BY_RADIUS) {
      within += count_bits(ballot(exists && found.admits(args.search, key)));
      if (within > args.crowd) found.worst.id = -1;
    }
  }

  template <int LEVEL> DEVICE void visit(const Args& args, int cell) {
    constexpr int SHIFT = 5 * (LEVEL + 1);
    const int part = cell * 32 + warp_lane();
    bool is_open = part >= begin >> SHIFT && part <= (end - 1) >> SHIFT;
    const Box box = args.levels[LEVEL][is_open ? part : begin >> SHIFT];
    Key bound = {0, box.low.id};
#pragma unroll
    for (int d = 0; d < DIMS; ++d) {
      const Real gap = larger(larger(box.low.at[d] - at[d], at[d] - box.high.at[d]), Real(0));
      bound.distance = add_square(bound.distance, gap);
    }
    if constexpr (BY_RADIUS) is_open &= bound.distance < Real(args.search.squared_radius);

    while (true) {
      is_open &= before(bound, found.worst);
      bool is_next = is_open;
      if constexpr (!BY_RADIUS) {
        const unsigned rough = to_bits(bound.distance) >> (8 * sizeof(Real) - 32);
        is_next &= rough == lowest_in_warp(is_open ? rough : ~0u);
      }
      const int id = lowest_in_warp(is_next ? bound.id : NO_ID);
      if (id == NO_ID) return;
      const int lane = top_bit(int(ballot(is_next && bound.id == id)));
      is_open &= lane != warp_lane();
      if constexpr (LEVEL == 0) {
        scan(args, cell * 32 + lane);
      } else {
        visit<LEVEL - 1>(args, cell * 32 + lane);
      }
    }
  }
};

ROOMY_KERNEL search_cells(const Args args) {
  const Search& search = args.search;
  i64 query = thread_number() / 32;
  if (query >= search.of_queries.num_points) return;
  if (args.queries_are_points) query = args.sorted[query].id;
  const int edge = cloud_edge(search.of_points, search.of_queries, true, query, warp_lane() % 2);
  const int begin = shuffle(edge, 0), end = shuffle(edge, 1);
  i64* refusal = search.counts + search.of_queries.num_points + 2;
  if (BY_RADIUS && any_lane(WHOLE_WARP, load_shared_by_blocks(refusal))) return;
  Descent descent;
#pragma unroll
  for (int d = 0; d < DIMS; ++d) descent.at[d] = search.queries[query * DIMS + d];
  Neighbours& found = descent.found;
  found.open(search, query);
  while (found.wanted) {
    found.begin_round();
    descent.end = begin, descent.within = 0;
    for (i64 reach = args.first_tier; descent.end < end; reach *= args.tier_growth) {
      if (BY_RADIUS && found.worst.id != NO_ID) break;
      descent.begin = descent.end, descent.end = smaller(begin + reach, i64(end));
      descent.visit<LEVELS - 1>(args, 0);
    }
    if (BY_RADIUS && descent.within > args.crowd) {
      *refusal = 1;
      return;
    }
    found.end_round(search);
  }
  found.close(search);
}
