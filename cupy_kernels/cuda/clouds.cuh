// Points, the clouds that they form, and the boxes of the cells that large clouds are sorted into.

constexpr unsigned WHOLE_WARP = 0xffffffffu;
constexpr int WARPS = BLOCK / 32, NO_ID = 0x7fffffff;

DEVICE Real infinity() { return from_bits(0x7f800000); }
DEVICE int warp_lane() { return threadIdx.x % 32; }
DEVICE i64 thread_number() { return i64(blockIdx.x) * BLOCK + threadIdx.x; }

// Every distance is summed by this, in the order of the axes. Rounding keeps order, so the distance
// to a box is never more than that to a point in it.
DEVICE Real add_square(Real sum, Real difference) { return multiply_add(difference, difference, sum); }

// A cloud number for each point, or the offsets at which the clouds start. Null for one cloud.
struct Clouds {
  const i64* entries;
  i64 length, num_points;
};

// How many entries are below the value, or with `or_equal` not above it.
DEVICE i64 count_below(const Clouds& clouds, i64 value, bool or_equal) {
  i64 low = 0, high = clouds.length;
  while (low < high) {
    const i64 middle = (low + high) / 2, entry = clouds.entries[middle];
    if (entry < value || (or_equal && entry == value)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Where the points of a query's cloud begin, or end. It is in range whatever the entries hold.
DEVICE int cloud_edge(const Clouds& of_points, const Clouds& of_queries, bool are_offsets, i64 query,
                      bool is_end) {
  if (!of_points.entries) return is_end ? of_points.num_points : 0;
  if (!are_offsets) return count_below(of_points, of_queries.entries[query], is_end);
  const i64 place = larger(count_below(of_queries, query, true) - 1, i64(0)) + is_end;
  const i64 edge = place < of_points.length ? of_points.entries[place] : of_points.num_points;
  return smaller(larger(edge, i64(0)), of_points.num_points);
}

struct alignas(16) Point {
  Real at[DIMS];
  int id;
};

// Around 32 points or 32 boxes. `low.id` is the lowest id inside.
struct Box {
  Point low, high;
};
