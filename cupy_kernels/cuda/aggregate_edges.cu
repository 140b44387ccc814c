// Edge-parallel aggregation, which needs no sorting. A team takes consecutive edges, accumulates
// while the row stays the same, and combines with `out` atomically when it changes.
//
// `out` holds Real values and starts as the reduction's identity; the host divides a mean, negates
// a minimum and zeroes empty rows. A second pass over the finished extremes records the ties.

DEVICE void atomic_extreme(Real* address, Real value) {
  using Bits = decltype(to_bits(value));
  // Floats order as signed integers when positive, and in reverse as unsigned ones when negative.
  // The largest signed integer is a NaN, so it beats both.
  const Bits bits = value != value ? Bits(~u64(0) >> (65 - 8 * sizeof(Bits))) : to_bits(value);
  if (bits >= 0) {
    atomic_max((Bits*)address, bits);
  } else if (sizeof(Bits) == 4) {
    atomic_min((unsigned*)address, unsigned(bits));
  } else {
    atomic_min((u64*)address, u64(bits));
  }
}

DEVICE void flush(const Args& args, Index row, Place place, Reducer* totals) {
  Real* out = static_cast<Real*>(args.out) + i64(row) * args.width() + place.feature;
  Real values[VEC];
#pragma unroll
  for (int i = 0; i < VEC; ++i) {
    values[i] = totals[i].value;
    totals[i] = Reducer::empty();
  }
#pragma unroll
  for (int i = 0; i < VEC; ++i) {
    if (is_extreme(REDUCE)) {
      atomic_extreme(out + i, values[i]);
    } else if (sizeof(Real) != 4 || VEC < 4) {
      atomic_add(out + i, values[i]);
    } else if (i % 4 == 0) {
      atomic_add4((float*)out + i, (const float*)values + i);
    }
  }
}

DEVICE void record_tie(const Args& args, i64 at, Real message, Index edge) {
  const bool attains = oriented(message) == static_cast<const Real*>(args.out)[at];
  if (TIES == Ties::first && (attains || message != message)) atomic_min(args.ties + at, edge);
  if (TIES == Ties::share && attains) atomic_add(args.ties + at, Index(1));
}

DEVICE void reduce_run(const Args& args, Index begin, Index end, Place place) {
  const bool second_pass = TIES != Ties::none && args.second_pass;
  Reducer totals[VEC];
#pragma unroll
  for (int i = 0; i < VEC; ++i) totals[i] = Reducer::empty();
  Index current = args.rows[begin];
#pragma unroll 1
  for (Index first = begin; first < end; first += UNROLL) {
    Index rows[UNROLL];
    Message messages[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const Index edge = smaller<Index>(first + u, end - 1);
      rows[u] = args.rows[edge];
      const Index col = READS<At::col> ? args.cols[edge] : 0;
      const Index third = READS<At::third> ? args.thirds[edge] : 0;
      messages[u].load_all(args, rows[u], col, third, edge, place);
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const Index edge = first + u;
      if (edge >= end) break;
      if (rows[u] != current && !second_pass) flush(args, current, place, totals);
      current = rows[u];
#pragma unroll
      for (int i = 0; i < VEC; ++i) {
        const Real message = messages[u].value(args, edge, i);
        if (second_pass) {
          record_tie(args, i64(current) * args.width() + place.feature + i, message, edge);
        } else {
          totals[i].add(message, edge);
        }
      }
    }
  }
  if (!second_pass) flush(args, current, place, totals);
}

KERNEL aggregate_edges(const Args args) {
  const i64 run = args.group * UNROLL;
  const i64 begin = (args.block_in_tile() * (BLOCK / LANES) + threadIdx.x / LANES) * run;
  if (begin >= args.num_edges) return;
#pragma unroll 1
  for (int k = 0; k < PACKS; ++k) {
    const Place place(args, (args.tile() * PACKS + k) * LANES + int(threadIdx.x % LANES));
    if (place.live) reduce_run(args, begin, smaller(begin + run, args.num_edges), place);
  }
}
