// Attention in one pass over each destination's edges, with a softmax that runs along: the sums
// are kept relative to the highest score so far, and shrink when a higher one turns up.

// The peak starts finite, so that a score of -inf gets a weight of zero and not NaN.
constexpr Real LOWEST = Real(sizeof(Real) == 4 ? -3.4028234663852886e38 : -1.7976931348623157e308);

struct Forward {
  static constexpr bool NEEDS_EDGES = true;
  static constexpr int PEAK = PACKS * VEC, TOTAL = PEAK + 1, STATE = TOTAL + 1;
  const Args& args;
  const Spot& spot;
  Real state[STATE];  // the weighted sums come first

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
      const Real weight = batch.real[u] ? quick_exponential(scores[u] - peak) : Real(0);
      const Real dropped = batch.edges[u].dropped(args, weight);
      state[TOTAL] += weight;
      each_feature([&](int k, int i) {
        Real& sum = state[k * VEC + i];
        const Real next = multiply_add(dropped, batch.edges[u].value(args, k, i), sum);
        sum = batch.real[u] ? next : sum;
      });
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
    each_feature([&](int k, int i) { state[k * VEC + i] *= inverse; });
    if (args.out) spot.write<Real, Spread::full>(args.out, row, state);
    if (args.addend) {
      Held<Out, Spread::full> addend;
      addend.load(args.addend, args.addend_per_row ? row : 0, spot);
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
