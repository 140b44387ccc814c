// What all sampling kernels share.

constexpr unsigned WHOLE_WARP = 0xffffffffu;

// A stretch of each row of a matrix, with a row for each mini-batch. Only the device knows where
// the stretches lie; the host sizes the grid by `bound`.
struct Spans {
  i64* values;
  const i64* begin;
  i64* end;
  i64 stride, bound;

  DEVICE i64 size(i64 batch) const { return end[batch] - begin[batch]; }
  DEVICE i64 start(i64 batch) const { return batch * stride + begin[batch]; }
};

struct Item {
  i64 batch, index;
};

// The item of this thread, in a grid that gives THREADS threads to each of `bound` items a batch.
template <int THREADS> DEVICE Item my_item(i64 bound) {
  constexpr int ITEMS = BLOCK / THREADS;
  const unsigned blocks = unsigned((bound + ITEMS - 1) / ITEMS);
  return {blockIdx.x / blocks, i64(blockIdx.x % blocks) * ITEMS + threadIdx.x / THREADS};
}

// One of the equally likely buckets of an alias table. It carries both neighbours, which saves a
// walk one dependent load a step.
struct alignas(16) Bucket {
  Index threshold;  // a 31-bit coin below this keeps the bucket's own edge
  Index alias;      // else this offset in the row; -1 if the row has no weight
  Index neighbour, alias_neighbour;
};

// The first of `count` running totals that exceeds `target`, or `count`. `sums[0]` is the total
// before them. The totals run through all rows and wrap around; their differences are exact.
DEVICE i64 first_above(const u64* sums, i64 count, u64 target) {
  const u64 base = sums[0];
  i64 low = 0, high = count;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (sums[middle + 1] - base > target) high = middle;
    else low = middle + 1;
  }
  return low;
}
