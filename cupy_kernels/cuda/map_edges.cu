// One result per edge, in the given order: the message itself, or its sum over each head's depth,
// over the heads, or over the whole grid.

constexpr int TEAM = REDUCE == Reduce::dot ? LANES * SPLIT : LANES;
constexpr int TEAMS = BLOCK / TEAM;

// UNROLL edges, spaced so that neighbouring teams touch neighbouring memory. Those past the end
// repeat the last edge and are not written.
struct Batch {
  Index edges[UNROLL], rows[UNROLL], cols[UNROLL], thirds[UNROLL];
  bool real[UNROLL];
  Message messages[UNROLL];

  DEVICE Batch(const Args& args, Index first) {
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      real[u] = first + u * TEAMS < Index(args.num_edges);
      edges[u] = real[u] ? first + u * TEAMS : Index(args.num_edges) - 1;
      rows[u] = READS<At::row> ? args.rows[edges[u]] : 0;
      cols[u] = READS<At::col> ? args.cols[edges[u]] : 0;
      thirds[u] = READS<At::third> ? args.thirds[edges[u]] : 0;
    }
  }

  DEVICE void load(const Args& args, Place place) {
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      messages[u].load_all(args, rows[u], cols[u], thirds[u], edges[u], place);
    }
  }
};

DEVICE void write_messages(const Args& args, Batch& batch) {
  const Place place(args, args.tile() * LANES + int(threadIdx.x % LANES));
  if (!place.live) return;
  batch.load(args, place);
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    Pack<Out, VEC> pack;
#pragma unroll
    for (int i = 0; i < VEC; ++i) {
      pack.values[i] = Out(batch.messages[u].value(args, batch.edges[u], i));
    }
    if (batch.real[u]) store(args.out, i64(batch.edges[u]) * args.width() + place.feature, pack);
  }
}

DEVICE void add_place(const Args& args, Batch& batch, Place place, Real* sums) {
  batch.load(args, place);
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
#pragma unroll
    for (int i = 0; i < VEC; ++i) sums[u] += batch.messages[u].value(args, batch.edges[u], i);
  }
}

DEVICE Real over_lanes(Real sum) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) {
    sum += shuffle_xor(0xffffffffu, sum, distance);
  }
  return sum;
}

DEVICE void write_sums(const Args& args, Batch& batch) {
  const int lane = threadIdx.x % LANES;
  const int head = args.tile() * SPLIT + threadIdx.x / LANES % SPLIT;
  const bool live = head < int(args.heads);
  Real sums[UNROLL] = {};
#pragma unroll 1
  for (int offset = lane * VEC; live && offset < int(args.depth); offset += LANES * VEC) {
    add_place(args, batch, Place(args, head, offset), sums);
  }
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    sums[u] = over_lanes(sums[u]);
    if (lane == 0 && live && batch.real[u]) {
      static_cast<Out*>(args.out)[i64(batch.edges[u]) * args.heads + head] = Out(sums[u]);
    }
  }
}

DEVICE void write_sums_of_heads(const Args& args, Batch& batch) {
  const int offset = (args.tile() * LANES + int(threadIdx.x % LANES)) * VEC;
  if (offset >= int(args.depth)) return;
  Real sums[UNROLL][VEC] = {};
#pragma unroll 1
  for (int head = 0; head < int(args.heads); ++head) {
    batch.load(args, Place(args, head, offset));
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
#pragma unroll
      for (int i = 0; i < VEC; ++i) sums[u][i] += batch.messages[u].value(args, batch.edges[u], i);
    }
  }
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    Pack<Out, VEC> pack;
#pragma unroll
    for (int i = 0; i < VEC; ++i) pack.values[i] = Out(sums[u][i]);
    if (batch.real[u]) store(args.out, i64(batch.edges[u]) * args.depth + offset, pack);
  }
}

DEVICE void write_totals(const Args& args, Batch& batch) {
  const int lane = threadIdx.x % LANES;
  Real sums[UNROLL] = {};
#pragma unroll 1
  for (int pack = lane; pack < args.width() / VEC; pack += LANES) {
    add_place(args, batch, Place(args, pack), sums);
  }
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    const Real total = over_lanes(sums[u]);
    if (lane == 0 && batch.real[u]) static_cast<Out*>(args.out)[batch.edges[u]] = Out(total);
  }
}

KERNEL map_edges(const Args args) {
  // The whole block leaves the loop together, so every lane is there for the shuffles.
  i64 first = args.block_in_tile() * args.group * (TEAMS * UNROLL);
#pragma unroll 1
  for (int g = 0; g < int(args.group) && first < args.num_edges; ++g, first += TEAMS * UNROLL) {
    Batch batch(args, Index(first) + threadIdx.x / TEAM);
    if (REDUCE == Reduce::dot) {
      write_sums(args, batch);
    } else if (REDUCE == Reduce::heads) {
      write_sums_of_heads(args, batch);
    } else if (REDUCE == Reduce::grid) {
      write_totals(args, batch);
    } else {
      write_messages(args, batch);
    }
  }
}
