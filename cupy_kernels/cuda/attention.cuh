// The inputs of one edge, and its score and value. INPUTS, SCORE and VALUE come from attention.py.

// Of one row and head: the weight of an edge is exp(score - peak) * inverse.
using Statistics = Pack<Real, 2>;
// The statistics, the gradient's dot product with the result, and the input CARRIED if there is
// one: all that the pass by source needs of a destination's head, in one load.
using Digest = Pack<Real, 4>;

// The first PACKED inputs are columns of one matrix, and their gradients those of another.
DEVICE constexpr i64 pitch_of(int input) { return input < PACKED ? PARTS * WIDTH : WIDTH; }

// Every member is 8 bytes wide: the host writes this struct as a list of words.
struct Args {
  void* scratch;
  int* counters;
  const Index *offsets, *rows, *cols, *edge_ids;  // as in message.cuh
  const Pack<Index, 4>* tasks;
  i64 num_tasks, blocks_per_tile, chunk, pieces;
  double scale, boost;  // of every score, and of the weights that dropout keeps
  double floor;         // added to each row's total
  void* result;         // with the addend, if there is one
  void* addend;         // in backward, where to copy the gradient; optional
  i64 addend_pitch;     // 0 if all rows share one
  void* out;            // of Real and without the addend, for backward; optional
  void* tangents;       // the derivative of `out` by the input CARRIED, if TANGENTS
  Statistics* statistics;
  const unsigned char* keep;  // per edge and head, in the given order
  const void* grad;
  Digest* digests;
  void* gradients[NUM_INPUTS];
  const void* inputs[NUM_INPUTS];
  double constants[NUM_CONSTANTS ? NUM_CONSTANTS : 1];

  DEVICE int tile() const { return TILES == 1 ? 0 : blockIdx.x / unsigned(blocks_per_tile); }
  DEVICE i64 block_in_tile() const {
    return TILES == 1 ? blockIdx.x : blockIdx.x % unsigned(blocks_per_tile);
  }
};

struct Edge {
#define DECLARE(n, T, at, spread) Held<T, spread> in##n;
  INPUTS(DECLARE)
  unsigned char kept;

  // Loads the inputs that sit on AT and leaves the others as they are.
  template <At AT> DEVICE void load(const Args& args, Index id, const Spot& spot) {
#define LOAD(n, T, at, spread)                       \
  if (at == AT && !(AT == At::col && n == CARRIED)) \
    in##n.load(args.inputs[n], id, spot, pitch_of(n));
    INPUTS(LOAD)
    if (DROPOUT && AT == At::edge) kept = *spot.address<Spread::head>(args.keep, id);
  }

  DEVICE Real carried() const {
#define GIVE(n, T, at, spread) \
  if (n == CARRIED) return in##n(0, 0);
    INPUTS(GIVE)
    return 0;
  }

  DEVICE void carry(Real value) {
#define TAKE(n, T, at, spread) \
  if (n == CARRIED) in##n.vectors[0].values[0] = T(value);
    INPUTS(TAKE)
  }

  // For a score that is summed over the depth, this includes the total so far.
  DEVICE Real score_term(const Args& args, int k, int i, Real total) const { SCORE }
  DEVICE Real value(const Args& args, int k, int i) const { VALUE }
  // The derivative of the score, before scaling, by the input CARRIED.
  DEVICE Real tangent(const Args& args, int k = 0, int i = 0) const { TANGENT }

  // Every pass must get the same bits, so the compiler is told to fuse no multiplication itself.
  DEVICE Real score(const Args& args, const Spot& spot) const {
    const auto term = [&](int k, int i, Real total) { return score_term(args, k, i, total); };
    return (DOT ? sum_over_depth(spot, term) : term(0, 0, 0)) * Real(args.scale);
  }

  DEVICE Real dropped(const Args& args, Real weight) const {
    return DROPOUT ? weight * (kept ? Real(args.boost) : Real(0)) : weight;
  }

  // Dropout scales the value, so that every pass rounds it alike. Where one edge has all the
  // weight, the result is then exactly this, and the score's gradient exactly zero.
  DEVICE Real kept_value(const Args& args, int k, int i) const {
    return dropped(args, value(args, k, i));
  }

  // The gradient of input n: `total` and what one feature, or the head as a whole, adds to it.
#define PULL_BACK(n, T, at, spread, place, BY_FEATURE, BY_HEAD)                              \
  DEVICE Real by_feature##n(const Args& args, int k, int i, Real total, Real slope,          \
                            Real weight, Real grad) const {                                  \
    BY_FEATURE                                                                               \
  }                                                                                          \
  DEVICE Real by_head##n(const Args& args, int k, int i, Real total, Real slope) const {     \
    BY_HEAD                                                                                  \
  }
  GRADIENTS(PULL_BACK)
};

// UNROLL edges of one thread, with every load issued before the first use. In a PARTIAL batch,
// those past the end reread an earlier edge, which keeps the loads free of branches.
template <bool PARTIAL> struct Batch {
  Index cols[UNROLL], ids[UNROLL];
  bool real[UNROLL];
  Edge edges[UNROLL];

  DEVICE Batch(const Args& args, const Spot& spot, const Edge& fixed, Index first, Index end) {
    const Index last = larger<Index>(end - 1, 0);
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const Index position = PARTIAL ? smaller<Index>(first + u * SPLIT, last) : first;
      const int ahead = PARTIAL ? 0 : u * SPLIT;
      real[u] = !PARTIAL || first + u * SPLIT < end;
      cols[u] = (args.cols + position)[ahead];
      ids[u] = PERMUTED ? (args.edge_ids + position)[ahead] : position + ahead;
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      edges[u] = fixed;
      edges[u].template load<At::col>(args, cols[u], spot);
      edges[u].template load<At::edge>(args, ids[u], spot);
    }
  }
};
