// Spreads a row of HEADS x DEPTH features over threads, so that each thread stays in one head.
//
// LANES threads share a head and hold PACKS vectors of it each. ABREAST heads lie side by side, and
// the others go to further tiles. SPLIT such sets of threads make a team. All threads of a warp
// stay in step, so shuffles name the whole warp, which is their fastest form.

constexpr unsigned WHOLE_WARP = 0xffffffffu;
constexpr int ACROSS = LANES * ABREAST, TEAM = ACROSS * SPLIT, TEAMS = BLOCK / TEAM;
constexpr int TILES = (HEADS + ABREAST - 1) / ABREAST, WARPS = BLOCK / 32;
constexpr i64 WIDTH = i64(HEADS) * DEPTH;  // and the pitch of a table that has only these columns

template <Spread SPREAD> constexpr int PACKS_OF = SPREAD == Spread::full ? PACKS : 1;
template <Spread SPREAD> constexpr int VEC_OF = SPREAD == Spread::full ? VEC : 1;
template <Spread SPREAD> constexpr int SIZE_OF = PACKS_OF<SPREAD> * VEC_OF<SPREAD>;

// A thread's features. Past the last head or feature it reads the first and writes nothing.
struct Spot {
  int lane, slice, head;
  bool has_head;

  DEVICE explicit Spot(int tile) {
    lane = threadIdx.x % LANES;
    slice = threadIdx.x / ACROSS % SPLIT;
    head = (TILES == 1 ? 0 : tile * ABREAST) + threadIdx.x / LANES % ABREAST;
    has_head = HEADS % ABREAST == 0 || head < HEADS;
    if (!has_head) head = 0;
  }

  DEVICE int offset(int k) const { return (k * LANES + lane) * VEC; }
  DEVICE bool live(int k) const { return (k + 1) * LANES * VEC <= DEPTH || offset(k) < DEPTH; }
  DEVICE bool leads() const { return has_head && lane == 0; }

  // With a DEPTH of 1, columns of a wider matrix are values per head too.
  template <Spread SPREAD, class T>
  DEVICE T* address(T* table, i64 row, int k = 0, i64 pitch = WIDTH) const {
    if (SPREAD == Spread::head) return table + head + row * (DEPTH == 1 ? pitch : HEADS);
    return table + (head * DEPTH + (live(k) ? offset(k) : 0)) + row * pitch;
  }

  template <class T, Spread SPREAD>
  DEVICE void write(void* table, i64 row, const Real* values, i64 pitch = WIDTH) const {
    using Vector = Pack<T, VEC_OF<SPREAD>>;
#pragma unroll
    for (int k = 0; k < PACKS_OF<SPREAD>; ++k) {
      Vector vector;
#pragma unroll
      for (int i = 0; i < VEC_OF<SPREAD>; ++i) vector.values[i] = T(values[k * VEC + i]);
      if (SPREAD == Spread::head ? leads() : has_head && live(k)) {
        *reinterpret_cast<Vector*>(address<SPREAD>(static_cast<T*>(table), row, k, pitch)) = vector;
      }
    }
  }
};

// A thread's share of one row of a table.
template <class T, Spread SPREAD> struct Held {
  using Vector = Pack<T, VEC_OF<SPREAD>>;
  Vector vectors[PACKS_OF<SPREAD>];

  DEVICE void load(const void* table, i64 row, const Spot& spot, i64 pitch = WIDTH) {
#pragma unroll
    for (int k = 0; k < PACKS_OF<SPREAD>; ++k) {
      const T* address = spot.address<SPREAD>(static_cast<const T*>(table), row, k, pitch);
      vectors[k] = *reinterpret_cast<const Vector*>(address);
    }
  }
  DEVICE Real operator()(int k, int i) const {
    return Real(vectors[SPREAD == Spread::full ? k : 0][i]);
  }
};

template <class Visit> DEVICE void each_feature(Visit visit) {
#pragma unroll
  for (int k = 0; k < PACKS; ++k) {
#pragma unroll
    for (int i = 0; i < VEC; ++i) visit(k, i);
  }
}

// Over the threads that lie FROM, 2 FROM, ... apart within a run of TO. All get the same bits.
template <int FROM, int TO> DEVICE Real sum_lanes(Real value) {
#pragma unroll
  for (int distance = FROM; distance < TO; distance *= 2) {
    value += shuffle_xor(WHOLE_WARP, value, distance);
  }
  return value;
}

// `add(k, i, total)` is the total with that feature's term.
template <class Add> DEVICE Real sum_over_depth(const Spot& spot, Add add) {
  Real total = 0;
  each_feature([&](int k, int i) {
    const Real next = add(k, i, total);
    total = spot.live(k) ? next : total;
  });
  return sum_lanes<1, LANES>(total);
}

// Each warp gets a row for the sum of what its threads hold, and the host adds up the rows.
template <Spread SPREAD>
DEVICE void write_warp_sum(void* table, i64 block_in_tile, const Spot& spot, Real* values,
                           i64 pitch = WIDTH) {
#pragma unroll
  for (int j = 0; j < SIZE_OF<SPREAD>; ++j) values[j] = sum_lanes<ACROSS, 32>(values[j]);
  if (threadIdx.x % 32 < ACROSS) {
    spot.write<Real, SPREAD>(table, block_in_tile * WARPS + threadIdx.x / 32, values, pitch);
  }
}
