// Gathers the inputs of one edge and evaluates the message. INPUTS and MESSAGE come from source.py.

// Every member is 8 bytes wide: the host writes this struct as a list of words.
struct Args {
  void* out;
  Index* ties;
  void* scratch;
  int* counters;
  i64 second_pass;
  const Index* offsets;   // where each row starts among the sorted edges
  const Index* rows;      // per edge, in the given order
  const Index* cols;      // per edge, in the order in which the kernel walks them
  const Index* edge_ids;  // the given position of each sorted edge, if PERMUTED
  const Pack<Index, 4>* tasks;  // optional: row, begin, end and part of each, in launch order
  i64 num_tasks, num_edges, heads, depth, group, blocks_per_tile, chunk, pieces;
#if RESULTS > 1
  i64 plane;  // the items from one result to the next, in out and in ties
#else
  static constexpr i64 plane = 0;
#endif
#if HAS_THIRD
  const Index* thirds;  // a further id per edge, in the order of cols
#else
  static constexpr const Index* thirds = nullptr;
#endif
  const void* inputs[NUM_INPUTS];
  double constants[NUM_CONSTANTS ? NUM_CONSTANTS : 1];
#if PITCHED
  i64 pitches[NUM_INPUTS];  // the items from one row to the next; only those at edges are read
#else
  static constexpr const i64* pitches = nullptr;
#endif

  DEVICE int width() const { return int(heads) * int(depth); }
  DEVICE int tile() const { return blockIdx.x / unsigned(blocks_per_tile); }
  DEVICE i64 block_in_tile() const { return blockIdx.x % unsigned(blocks_per_tile); }
};

// A thread's VEC features. Past the width it reads feature 0 and writes nothing, so that it can
// stay in step with its team.
struct Place {
  int feature, head, offset;
  bool live;

  Place() = default;
  DEVICE Place(const Args& args, int pack_index) {
    live = pack_index < args.width() / VEC;
    feature = live ? pack_index * VEC : 0;
    head = unsigned(feature) / unsigned(args.depth);
    offset = feature - head * int(args.depth);
  }
  DEVICE Place(const Args& args, int head, int offset)
      : feature(head * int(args.depth) + offset), head(head), offset(offset), live(true) {}
};

template <class T, Spread SPREAD>
using Loaded = Pack<T, SPREAD == Spread::full || SPREAD == Spread::depth ? VEC : 1>;

template <class T, At AT, Spread SPREAD>
DEVICE Loaded<T, SPREAD> fetch(const Args& args, const void* base, int input, Index id,
                               Place place) {
  int column = 0, columns = 1;
  if (SPREAD == Spread::full) column = place.feature, columns = args.width();
  if (SPREAD == Spread::head) column = place.head, columns = args.heads;
  if (SPREAD == Spread::depth) column = place.offset, columns = args.depth;
  if (PITCHED && AT == At::edge) columns = args.pitches[input];
  const T* table = static_cast<const T*>(base);
  if (REDUCE == Reduce::dot) {  // which moves along a row, where the form below costs registers
    return *reinterpret_cast<const Loaded<T, SPREAD>*>(table + (column + i64(id) * columns));
  }
  // A row's bytes fit 32 bits and no id is negative, so a 32-bit id takes one instruction.
  const char* top = reinterpret_cast<const char*>(table + column);
  const u64 row = sizeof(Index) == 4 ? u64(unsigned(id)) : u64(id);
  return *reinterpret_cast<const Loaded<T, SPREAD>*>(top + row * unsigned(columns * sizeof(T)));
}

#define MATCHES(n, T, at, spread) || at == AT
template <At AT> constexpr bool READS = false INPUTS(MATCHES);

struct Message {
#define DECLARE(n, T, at, spread) Loaded<T, spread> in##n;
  INPUTS(DECLARE)

  // Loads the inputs that sit on AT and leaves the others as they are.
  template <At AT> DEVICE void load(const Args& args, Index id, Place place) {
#define LOAD(n, T, at, spread) \
  if (at == AT) in##n = fetch<T, at, spread>(args, args.inputs[n], n, id, place);
    INPUTS(LOAD)
  }

  DEVICE void load_all(const Args& args, Index row, Index col, Index third, Index edge,
                       Place place) {
    load<At::all>(args, 0, place);
    load<At::row>(args, row, place);
    load<At::col>(args, col, place);
    load<At::third>(args, third, place);
    load<At::edge>(args, edge, place);
  }

  DEVICE Real value(const Args& args, Index edge, int i) const { MESSAGE }
#ifdef FINISH
  DEVICE Real finish(const Args& args, Real total, int i) const { FINISH }
#endif
};

template <class T> DEVICE void store(void* base, i64 position, const Pack<T, VEC>& pack) {
  *reinterpret_cast<Pack<T, VEC>*>(static_cast<T*>(base) + position) = pack;
}
