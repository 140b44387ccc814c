// The running reduction of one feature. A minimum is kept as the maximum of the negated messages.

constexpr bool EXTREME = REDUCE == Reduce::max || REDUCE == Reduce::min;
constexpr int EMPTY = REDUCE == Reduce::prod;  // the result of a row without edges
constexpr Index NO_EDGE = Index(~u64(0) >> (65 - 8 * sizeof(Index)));

DEVICE Real oriented(Real value) { return REDUCE == Reduce::min ? -value : value; }
DEVICE Real combined(Real a, Real b) { return REDUCE == Reduce::prod ? a * b : a + b; }

struct Reducer {
  Real value;
  Index tie;  // the first edge with that value, or how many edges have it

  static DEVICE Reducer empty() {
    const Real start = EXTREME ? -Real(from_bits(0x7f800000)) : Real(EMPTY);
    return {start, TIES == Ties::first ? NO_EDGE : 0};
  }

  // Edges come in ascending order, which spares most of a merge; these few instructions bound a
  // maximum's speed. While no edge has beaten the empty value, the first tie stays NO_EDGE.
  DEVICE void add(Real message, Index edge) {
    message = oriented(message);
    if (!EXTREME) {
      value = combined(value, message);
    } else if (TIES == Ties::first) {
      const bool wins = (value == value) & !(message <= value);
      *this = {wins ? message : value, wins ? edge : tie};
    } else {
      if (TIES == Ties::share) tie = message > value ? 1 : tie + (message == value);
      value = larger_or_nan(value, message);
    }
  }

  DEVICE void merge(Reducer other) {
    if (!EXTREME) {
      value = combined(value, other.value);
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

  DEVICE void merge_lane(unsigned mask, int distance) {
    merge({shuffle_xor(mask, value, distance),
           TIES == Ties::none ? 0 : shuffle_xor(mask, tie, distance)});
  }

  DEVICE Real result(Index degree) const {
    if (degree == 0) return EMPTY;
    return REDUCE == Reduce::mean ? value / Real(degree) : oriented(value);
  }

  DEVICE Index recorded_tie(Index degree, Index first_edge) const {
    if (TIES == Ties::first) return tie == NO_EDGE ? first_edge : tie;
    return degree == 0 ? 1 : value != value ? 0 : tie + (value == 0);
  }
};
