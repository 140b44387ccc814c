// The running reduction of one feature. A minimum is kept as the maximum of the negated messages.
//
// The row kernel may take several RESULTS of one message. It visits each in code of its own, so
// every `kind` below is a constant.

constexpr Index NO_EDGE = Index(~u64(0) >> (65 - 8 * sizeof(Index)));

DEVICE Reduce kind_of(int result) {
  constexpr Reduce KINDS[] = {REDUCTIONS};
  return KINDS[result];
}

DEVICE bool is_extreme(Reduce kind) { return kind == Reduce::max || kind == Reduce::min; }
DEVICE bool has_ties(Reduce kind) { return TIES != Ties::none && is_extreme(kind); }
DEVICE Real without_edges(Reduce kind) { return kind == Reduce::prod; }
DEVICE Real oriented(Real value, Reduce kind = REDUCE) {
  return kind == Reduce::min ? -value : value;
}
DEVICE Real combined(Real a, Real b, Reduce kind) { return kind == Reduce::prod ? a * b : a + b; }

struct Reducer {
  Real value;
  Index tie;  // the first edge with that value, or how many edges have it

  static DEVICE Reducer empty(Reduce kind = REDUCE) {
    const Real start = is_extreme(kind) ? -Real(from_bits(0x7f800000)) : without_edges(kind);
    return {start, TIES == Ties::first ? NO_EDGE : 0};
  }

  // Edges come in ascending order, which spares most of a merge; these few instructions bound a
  // maximum's speed. While no edge has beaten the empty value, the first tie stays NO_EDGE.
  DEVICE void add(Real message, Index edge, Reduce kind = REDUCE) {
    message = kind == Reduce::squares ? message * message : oriented(message, kind);
    if (!is_extreme(kind)) {
      value = combined(value, message, kind);
    } else if (TIES == Ties::first) {
      const bool wins = (value == value) & !(message <= value);
      *this = {wins ? message : value, wins ? edge : tie};
    } else {
      if (TIES == Ties::share) tie = message > value ? 1 : tie + (message == value);
      value = larger_or_nan(value, message);
    }
  }

  DEVICE void merge(Reducer other, Reduce kind) {
    if (!is_extreme(kind)) {
      value = combined(value, other.value, kind);
      return;
    }
    // NaN beats every number and ties with itself.
    const bool wins = value == value && !(other.value <= value);
    const bool loses = other.value == other.value && !(value <= other.value);
    if (wins) {
      *this = other;
    } else if (!loses) {
      tie = TIES == Ties::first ? smaller(tie, other.tie) : tie + other.tie;
    }
  }

  DEVICE void merge_lane(unsigned mask, int distance, Reduce kind) {
    merge({shuffle_xor(mask, value, distance),
           has_ties(kind) ? shuffle_xor(mask, tie, distance) : 0}, kind);
  }

  DEVICE Real result(Index degree, Reduce kind) const {
    if (degree == 0) return without_edges(kind);
    const bool is_average = kind == Reduce::mean || kind == Reduce::squares;
    return is_average ? value / Real(degree) : oriented(value, kind);
  }

  DEVICE Index recorded_tie(Index degree, Index first_edge) const {
    if (TIES == Ties::first) return tie == NO_EDGE ? first_edge : tie;
    return degree == 0 ? 1 : value != value ? 0 : tie + (value == 0);
  }
};
