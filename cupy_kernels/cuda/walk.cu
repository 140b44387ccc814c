// A thread for each walker. A warp collects TILE steps in shared memory and writes them row by
// row, so that the walker-major result is stored in runs. The twin is sampling/host/walks.py.

constexpr int TILE = 16;

struct Args {
  Lists lists;
  Key key;
  const Index* sorted;  // the neighbours, ascending within each row
  i64* nodes;           // [walkers, length + 1], filled up to column `first_step`
  i64* edge_ids;        // [walkers, length]
  const double* stops;  // [length], or null
  double stop, restart;
  double back, near, far;  // node2vec's factors, scaled so that the largest is 1
  i64 stay, reverse_test;
  i64 walkers, length, first_step, last_step;
};

struct Node2vec {
  const Args& args;
  Index previous;  // -1 at the start

  DEVICE bool linked(Index next) const {
    const Row row = find_row(args.lists, args.reverse_test ? next : previous);
    const Index wanted = args.reverse_test ? previous : next;
    for (i64 low = row.begin, high = row.begin + row.degree; low < high;) {
      const i64 middle = (low + high) / 2;
      const Index found = args.sorted[middle];
      if (found == wanted) return true;
      if (found < wanted) low = middle + 1;
      else high = middle;
    }
    return false;
  }

  DEVICE double operator()(Index next) const {
    if (previous < 0) return 1;
    return next == previous ? args.back : linked(next) ? args.near : args.far;
  }

  // Searches only if the answer depends on it.
  DEVICE bool accepts(Index next, unsigned coin) const {
    if (previous < 0) return true;
    const double height = unit(coin);
    if (next == previous) return height < args.back;
    const bool if_near = height < args.near, if_far = height < args.far;
    return if_near == if_far || linked(next) ? if_near : if_far;
  }
};

struct Walker {
  Index start, previous, node;

  // Returns the position of the edge taken, or NO_EDGE.
  DEVICE i64 advance(const Args& args, const Random& random, i64 step) {
    if (node < 0) return NO_EDGE;
    const double stop = args.stops ? args.stops[step] : args.stop;
    if (stop > 0 || args.restart > 0) {
      const Bits fate = random(step, FATE_ATTEMPT);
      const bool stops = fate.unit() < stop;
      if (stops || unit(fate.coin) < args.restart) {
        node = stops ? -1 : start;
        previous = -1;
        return NO_EDGE;
      }
    }
    const Row row = find_row(args.lists, node);
    const Pick pick = SECOND_ORDER
                          ? draw_one(args.lists, row, random, step, Node2vec{args, previous})
                          : draw_one(args.lists, row, random, step, Unbiased());
    previous = node;
    if (pick.position >= 0 || !args.stay) node = pick.neighbour;
    return pick.position;
  }
};

using Tile = Index[TILE + 1];  // the padding keeps a warp's rows in different banks

DEVICE void write_tiles(const Tile* tiles, int rows, int steps, i64* out, i64 stride) {
  const int column = threadIdx.x % TILE;
  if (column >= steps) return;
  for (int row = threadIdx.x % 32 / TILE; row < rows; row += 32 / TILE) {
    out[row * stride + column] = tiles[row][column];
  }
}

KERNEL walk(const Args args) {
  SHARED Tile nodes[BLOCK], edges[EDGE_IDS ? BLOCK : 1];
  const i64 index = i64(blockIdx.x) * BLOCK + threadIdx.x, width = args.length + 1;
  const i64 first = index - threadIdx.x % 32;
  if (first >= args.walkers) return;
  const int rows = smaller<i64>(args.walkers - first, 32), leader = threadIdx.x / 32 * 32;

  const i64 given = index < args.walkers ? args.nodes[index * width + args.first_step] : -1;
  const Index start = u64(given) < u64(args.lists.num_rows) ? given : -1;
  Walker walker = {start, -1, start};
  const Random random(args.key, 0, index);
  for (i64 base = args.first_step; base < args.last_step; base += TILE) {
    const int steps = smaller<i64>(args.last_step - base, TILE);
#pragma unroll 1
    for (int i = 0; i < steps; ++i) {
      const i64 position = walker.advance(args, random, base + i);
      nodes[threadIdx.x][i] = walker.node;
      if constexpr (EDGE_IDS) {
        edges[threadIdx.x][i] = position < 0 ? -1 : args.lists.edge_id(position);
      }
    }
    sync_lanes(WHOLE_WARP);
    write_tiles(nodes + leader, rows, steps, args.nodes + first * width + base + 1, width);
    if constexpr (EDGE_IDS) {
      i64* out = args.edge_ids + first * args.length + base;
      write_tiles(edges + leader, rows, steps, out, args.length);
    }
    sync_lanes(WHOLE_WARP);
  }
}
