// The gradients of attention, with each weight recomputed from its destination's statistics.
//
// The pass by destination serves the inputs on destinations, on edges and on all, and leaves
// digests for the pass BY_SOURCE. GRADIENTS lists the wanted ones with their places in the state:
// first the ROW_STATE numbers of a row, then those that last for the whole launch, then an edge's.
// With TANGENTS from forward, the pass by destination serves only CARRIED, and walks no edges.

struct Backward {
  static constexpr bool NEEDS_EDGES = ALL_STATE > 0;
  static constexpr int STATE = ROW_STATE;
  const Args& args;
  const Spot& spot;
  Real state[ALL_STATE + 1] = {};

  struct Destination {
    Held<Out, Spread::full> grad;
    Digest digest;
  } own;

  DEVICE void clear() {
#pragma unroll
    for (int j = 0; j < STATE; ++j) state[j] = 0;
  }

  DEVICE void start(const Edge& fixed, Index row, bool is_first_part) {
    if (BY_SOURCE) return;
    Held<Real, Spread::full> out, tangents;
    out.load(args.out, row, spot);
    if (TANGENTS) tangents.load(args.tangents, row, spot);
    own.grad.load(args.grad, row, spot);
    const Statistics statistics = *spot.address<Spread::head>(args.statistics, row);
    own.digest = {{statistics[0], statistics[1], times_grad(out), fixed.carried()}};
    Real of_carried = TANGENTS ? times_grad(tangents) * Real(args.scale) : Real(0);
    if (statistics[1] == 0) of_carried = 0;  // an empty row passes nothing on, not even NaN
    if (!is_first_part) return;
    if (args.digests && spot.leads()) *spot.address<Spread::head>(args.digests, row) = own.digest;
#define WRITE_CARRIED(n, T, at, spread) \
  if (TANGENTS && n == CARRIED) spot.write<T, Spread::head>(args.gradients[n], row, &of_carried);
    INPUTS(WRITE_CARRIED)
    if (PARTS > PACKED && args.addend) {
      Real copy[PACKS * VEC];
      each_feature([&](int k, int i) { copy[k * VEC + i] = own.grad(k, i); });
      spot.write<Out, Spread::full>(args.addend, row, copy, args.addend_pitch);
    }
  }

  DEVICE Real times_grad(const Held<Real, Spread::full>& factor) const {
    return sum_over_depth(spot, [&](int k, int i, Real total) {
      return multiply_add(own.grad(k, i), factor(k, i), total);
    });
  }

  // One input's share of an edge. `slope` is the gradient of the score.
  template <At AT, Spread SPREAD, class ByFeature, class ByHead>
  DEVICE void pull_back(Real* sums, bool real, ByFeature by_feature, ByHead by_head) {
    if (AT == At::edge) {
#pragma unroll
      for (int j = 0; j < SIZE_OF<SPREAD>; ++j) sums[j] = 0;
    }
    each_feature([&](int k, int i) {
      Real& sum = sums[SPREAD == Spread::full ? k * VEC + i : 0];
      const Real next = by_feature(k, i, sum);
      sum = real && (SPREAD == Spread::full || spot.live(k)) ? next : sum;
    });
    if (SPREAD == Spread::head) {
      const Real next = by_head(sums[0]);
      sums[0] = real && spot.lane == 0 ? next : sums[0];
      if (AT == At::edge) sums[0] = sum_lanes<1, LANES>(sums[0]);
    }
  }

  DEVICE void add_edge(Edge edge, const Destination& end, Index id, bool real) {
    if (BY_SOURCE) edge.carry(end.digest[3]);
    const Real weight = quick_exponential(edge.score(args, spot) - end.digest[0]) * end.digest[1];
    const Real pull = sum_over_depth(spot, [&](int k, int i, Real total) {
      return multiply_add(end.grad(k, i), edge.kept_value(args, k, i), total);
    });
    const Real slope = weight * (pull - end.digest[2]) * Real(args.scale);
    const Real dropped = edge.dropped(args, weight);
#define ADD(n, T, at, spread, place, ...)                                                     \
  pull_back<at, spread>(                                                                      \
      state + place, real,                                                                    \
      [&](int k, int i, Real total) {                                                         \
        return edge.by_feature##n(args, k, i, total, slope, dropped, end.grad(k, i));         \
      },                                                                                      \
      [&](Real total) { return edge.by_head##n(args, 0, 0, total, slope); });                 \
  if (at == At::edge && real) spot.write<T, spread>(args.gradients[n], id, state + place);
    GRADIENTS(ADD)
  }

  template <bool PARTIAL> DEVICE void add(const Batch<PARTIAL>& batch) {
    Destination ends[UNROLL];
#pragma unroll
    for (int u = 0; BY_SOURCE && u < UNROLL; ++u) {
      ends[u].grad.load(args.grad, batch.cols[u], spot);
      ends[u].digest = *spot.address<Spread::head>(args.digests, batch.cols[u]);
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      add_edge(batch.edges[u], BY_SOURCE ? ends[u] : own, batch.ids[u], batch.real[u]);
    }
  }

  template <At AT> DEVICE void sum_heads() {
#define SUM(n, T, at, spread, place, ...) \
  if (at == AT && spread == Spread::head) state[place] = sum_lanes<1, LANES>(state[place]);
    GRADIENTS(SUM)
  }

  DEVICE void settle() { sum_heads<At::row>(); }

  DEVICE void merge(const Real* other) {
#pragma unroll
    for (int j = 0; j < STATE; ++j) state[j] += other[j];
  }

  DEVICE void write(Index row, bool) {
#define WRITE(n, T, at, spread, place, ...) \
  if (at == At::row) spot.write<T, spread>(args.gradients[n], row, state + place, pitch_of(n));
    GRADIENTS(WRITE)
  }

  DEVICE void finish() {
    sum_heads<At::all>();
#define FINISH(n, T, at, spread, place, ...) \
  if (at == At::all)                         \
    write_warp_sum<spread>(args.gradients[n], args.block_in_tile(), spot, state + place);
    GRADIENTS(FINISH)
  }
};

KERNEL attend_backward(const Args args) {
  const Spot spot(args.tile());
  Backward pass{args, spot};
  walk_rows(args, spot, pass);
  pass.finish();
}
