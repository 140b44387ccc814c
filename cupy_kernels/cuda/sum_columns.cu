// The sum of a matrix's rows. Each block sums some rows of a tile of columns, and the last of a
// tile to finish adds up those sums in a fixed order.

constexpr int SLICES = BLOCK / LANES, UNROLL = 8;
using Sums = Pack<Real, VEC>;

struct Args {
  const Pack<Value, VEC>* matrix;
  Pack<Value, VEC>* out;
  Sums* partials;  // a row for each block of a tile
  int* counters;   // one a tile
  i64 rows, packs, parts;
};

// Of the packs that `load` gives for first, first + step and so on, over all slices of the block.
template <class Load> DEVICE Sums sum_in_block(i64 first, i64 step, i64 end, Load load) {
  Sums sums = {};
  for (; first < end; first += UNROLL * step) {
    decltype(load(0)) batch[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) batch[u] = load(smaller(first + u * step, end - 1));
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
#pragma unroll
      for (int i = 0; i < VEC; ++i) sums.values[i] += first + u * step < end ? Real(batch[u][i]) : 0;
    }
  }
  SHARED Sums shared[BLOCK];
  sync_block();
  shared[threadIdx.x] = sums;
  sync_block();
  for (int slice = 1; slice < SLICES && threadIdx.x < LANES; ++slice) {
#pragma unroll
    for (int i = 0; i < VEC; ++i) sums.values[i] += shared[slice * LANES + threadIdx.x][i];
  }
  return sums;
}

KERNEL sum_columns(const Args args) {
  const unsigned tiles = (args.packs + LANES - 1) / LANES;
  const i64 tile = blockIdx.x % tiles, part = blockIdx.x / tiles, slice = threadIdx.x / LANES;
  const i64 wanted = tile * LANES + threadIdx.x % LANES, column = smaller(wanted, args.packs - 1);
  const bool writes = slice == 0 && column == wanted;
  Sums sums = sum_in_block(part * SLICES + slice, args.parts * SLICES, args.rows,
                           [&](i64 row) { return args.matrix[row * args.packs + column]; });
  if (args.parts > 1) {
    SHARED bool is_last;
    if (writes) args.partials[part * args.packs + column] = sums;
    sync_block();
    if (threadIdx.x == 0) {
      is_last = arrive(args.counters + tile) == args.parts - 1;
      if (is_last) args.counters[tile] = 0;
    }
    sync_block();
    if (!is_last) return;
    fence();
    sums = sum_in_block(slice, SLICES, args.parts, [&](i64 row) {
      return load_published<VEC>(args.partials[row * args.packs + column].values);
    });
  }
  Pack<Value, VEC> rounded;
#pragma unroll
  for (int i = 0; i < VEC; ++i) rounded.values[i] = Value(sums[i]);
  if (writes) args.out[column] = rounded;
}
