// Attention in one pass over each destination's edges, with a softmax that runs along: the sums
// are kept relative to the highest score so far, and shrink when a higher one turns up.
//
// With TANGENTS, it also sums with each weight times its score's derivative by the destination's
// input. That gives the result's derivative, so backward need not walk these edges again.

// The peak starts finite, so that a score of -inf gets a weight of zero and not NaN.
constexpr Real LOWEST = Real(sizeof(Real) == 4 ? -3.4028234663852886e38 : -1.7976931348623157e308);

struct Forward {
  static constexpr bool NEEDS_EDGES = true;
  // The weighted sums and their total, the same for the tangents, and the peak.
  static constexpr int TOTAL = PACKS * VEC, TILTED = TOTAL + 1, STATE = ROW_STATE, PEAK = STATE - 1;
  const Args& args;
  const Spot& spot;
  Real state[STATE];

  DEVICE void clear() {
#pragma unroll
    for (int j = 0; j < STATE; ++j) state[j] = j == PEAK ? LOWEST : 0;
  }

  DEVICE void start(const Edge&, Index, bool) {}
  DEVICE void settle() {}

  DEVICE void raise_peak(Real peak) {
    const Real factor = quick_exponential(state[PEAK] - peak);
#pragma unroll
    for (int j = 0; j < STATE; ++j) state[j] = j == PEAK ? peak : state[j] * factor;
  }

  DEVICE void add_edge(Real* sums, const Edge& edge, Real weight, bool real) {
    sums[TOTAL] += real ? weight : Real(0);
    each_feature([&](int k, int i) {
      const Real next = multiply_add(weight, edge.kept_value(args, k, i), sums[k * VEC + i]);
      sums[k * VEC + i] = real ? next : sums[k * VEC + i];
    });
  }

  template <bool PARTIAL> DEVICE void add(const Batch<PARTIAL>& batch) {
    Real scores[UNROLL], peak = state[PEAK];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      scores[u] = batch.edges[u].score(args, spot);
      peak = larger_or_nan(peak, batch.real[u] ? scores[u] : LOWEST);
    }
    raise_peak(peak);
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const Real weight = quick_exponential(scores[u] - peak);
      const Edge& edge = batch.edges[u];
      add_edge(state, edge, weight, batch.real[u]);
      if constexpr (TANGENTS) {
        add_edge(state + TILTED, edge, weight * edge.tangent(args), batch.real[u]);
      }
    }
  }

  DEVICE void merge(const Real* other) {
    raise_peak(larger_or_nan(state[PEAK], other[PEAK]));
    const Real factor = quick_exponential(other[PEAK] - state[PEAK]);
#pragma unroll
    for (int j = 0; j < STATE; ++j) {
      if (j != PEAK) state[j] = multiply_add(other[j], factor, state[j]);
    }
  }

  DEVICE void write(Index row, bool is_empty) {
    const Real inverse = is_empty ? Real(0) : 1 / (state[TOTAL] + Real(args.floor));
    if constexpr (TANGENTS) {
      // Both terms are rounded alike, so they cancel exactly where one edge has all the weight.
      Real* tilted = state + TILTED;
      const Real mean = is_empty ? Real(0) : tilted[TOTAL] / (state[TOTAL] + Real(args.floor));
      each_feature([&](int k, int i) {
        const int j = k * VEC + i;
        tilted[j] = (tilted[j] - mean * state[j]) * inverse;
      });
      spot.write<Real, Spread::full>(args.tangents, row, tilted);
    }
    each_feature([&](int k, int i) { state[k * VEC + i] *= inverse; });
    if (args.out) spot.write<Real, Spread::full>(args.out, row, state);
    if (args.addend) {
      Held<Out, Spread::full> addend;
      addend.load(args.addend, row, spot, args.addend_pitch);
      each_feature([&](int k, int i) { state[k * VEC + i] += addend(k, i); });
    }
    spot.write<Out, Spread::full>(args.result, row, state);
    if (args.statistics && spot.leads()) {
      *spot.address<Spread::head>(args.statistics, row) = {{state[PEAK], inverse}};
    }
  }
};

KERNEL attend(const Args args) {
  const Spot spot(args.tile());
  Forward pass{args, spot};
  walk_rows(args, spot, pass);
}
