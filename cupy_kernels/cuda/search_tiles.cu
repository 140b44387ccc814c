// Compares each query with every point of its cloud. A block stages BLOCK points in shared memory,
// DIMS axes at a time, and each thread sums the distances between 4 of them and its warp's QUERIES.
// The same launch checks the input, and refuses it if it is bad or if a cloud is too large.

struct Args {
  Search search;
  i64 dims, largest_cloud, threads;
};

constexpr int COLUMNS = BLOCK / 32, PER_BLOCK = WARPS * QUERIES;

DEVICE bool is_bad(const Args& args, const Real* coordinates, const Clouds& clouds) {
  bool bad = false;
#pragma unroll 4
  for (i64 i = thread_number(); i < clouds.num_points * args.dims; i += args.threads) {
    bad |= !(fabs(coordinates[i]) < infinity());
  }
  for (i64 i = thread_number(); i < clouds.length; i += args.threads) {
    const i64 entry = clouds.entries[i];
    bad |= entry < (i ? clouds.entries[i - 1] : 0);
    if (args.search.are_offsets) {
      bad |= (i == 0 && entry != 0) || (i == clouds.length - 1 && entry != clouds.num_points);
    }
  }
  return bad;
}

DEVICE void measure(const Args& args, int first, int last, Real (&sums)[QUERIES][COLUMNS]) {
  SHARED Real points[DIMS][BLOCK + 32 / DIMS];  // padded, so that a warp's stores take all banks
  SHARED Pack<Real, QUERIES> queries[DIMS][WARPS];
  const Search& search = args.search;
  const int axis = threadIdx.x % DIMS, row = threadIdx.x / DIMS;
  for (i64 axes = 0; axes < args.dims; axes += DIMS) {
    const bool has_axis = axes + axis < args.dims;
    Real loaded[DIMS];
#pragma unroll
    for (int i = 0; i < DIMS; ++i) {
      const int point = first + row + i * (BLOCK / DIMS);
      loaded[i] = has_axis && point < last ? search.points[point * args.dims + axes + axis] : 0;
    }
    sync_block();
    for (int q = row; q < PER_BLOCK; q += BLOCK / DIMS) {
      const i64 query = i64(blockIdx.x) * PER_BLOCK + q;
      const bool exists = has_axis && query < search.of_queries.num_points;
      queries[axis][q / QUERIES].values[q % QUERIES] =
          exists ? search.queries[query * args.dims + axes + axis] : 0;
    }
#pragma unroll
    for (int i = 0; i < DIMS; ++i) points[axis][row + i * (BLOCK / DIMS)] = loaded[i];
    sync_block();
#pragma unroll
    for (int d = 0; d < DIMS; ++d) {
      const Pack<Real, QUERIES> own = queries[d][threadIdx.x / 32];
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        const Real at = points[d][c * 32 + warp_lane()];
#pragma unroll
        for (int q = 0; q < QUERIES; ++q) sums[q][c] = add_square(sums[q][c], at - own[q]);
      }
    }
  }
}

DEVICE bool wants_more(const Neighbours (&found)[QUERIES]) {
  bool wants = false;
#pragma unroll
  for (int q = 0; q < QUERIES; ++q) wants |= found[q].wanted > 0;
  return team_any(wants);
}

KERNEL search_tiles(const Args args) {
  const Search& search = args.search;
  const i64 num_queries = search.of_queries.num_points, leader = i64(blockIdx.x) * PER_BLOCK;

  // The first lanes of each warp find both edges of the cloud of each of the block's queries.
  const i64 asked = smaller(leader + warp_lane() / 2 % PER_BLOCK, num_queries - 1);
  const int edge =
      cloud_edge(search.of_points, search.of_queries, search.are_offsets, asked, warp_lane() % 2);
  bool refuses = edge - shuffle(edge, warp_lane() & ~1) > args.largest_cloud;
  refuses |= is_bad(args, search.points, search.of_points);
  if (search.queries != search.points || search.of_queries.entries != search.of_points.entries ||
      num_queries != search.of_points.num_points) {
    refuses |= is_bad(args, search.queries, search.of_queries);
  }
  if (team_any(refuses)) {
    search.counts[num_queries + 2] = 1;
    return;
  }

  const int first = shuffle(edge, 0), last = shuffle(edge, 2 * PER_BLOCK - 1);
  Neighbours found[QUERIES];
  int begins[QUERIES], ends[QUERIES];
#pragma unroll
  for (int q = 0; q < QUERIES; ++q) {
    const int place = threadIdx.x / 32 * QUERIES + q;
    found[q].open(search, leader + place);
    begins[q] = shuffle(edge, 2 * place), ends[q] = shuffle(edge, 2 * place + 1);
  }
  do {
#pragma unroll
    for (int q = 0; q < QUERIES; ++q) found[q].begin_round();
    for (int tile = first; tile < last; tile += BLOCK) {
      Real sums[QUERIES][COLUMNS] = {};
      measure(args, tile, last, sums);
#pragma unroll
      for (int q = 0; q < QUERIES; ++q) {
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
          const Key key = {sums[q][c], tile + c * 32 + warp_lane()};
          const bool exists = key.id >= begins[q] && key.id < ends[q];
          if constexpr (BY_RADIUS) {
            found[q].append(search, exists, key);
          } else {
            found[q].offer(search, exists, key);
          }
        }
      }
      if (BY_RADIUS && (tile - first) % (4 * BLOCK) == BLOCK && !wants_more(found)) break;
    }
    if constexpr (!BY_RADIUS) {
#pragma unroll
      for (int q = 0; q < QUERIES; ++q) found[q].end_round(search);
    }
  } while (!BY_RADIUS && wants_more(found));
#pragma unroll
  for (int q = 0; q < QUERIES; ++q) found[q].close(search);
}
