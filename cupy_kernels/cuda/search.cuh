// What both searches share. A warp holds a query's best candidates in registers, in order: by id
// within a radius, and otherwise by distance and then id. It finds more than fit there in rounds.

enum class Loops : i64 { kept, skipped, dropped };  // a dropped loop counts towards the limit

struct Search {
  const Real *points, *queries;
  Clouds of_points, of_queries;
  i64 are_offsets, limit;
  Loops loops;
  double squared_radius;
  int* table;  // [queries, limit], or packed by `ends`. Null to count only.
  const i64* ends;
  i64* counts;  // [queries], then one more than the highest query and neighbour, then a refusal
};

struct Key {
  Real distance;
  int id;
};

DEVICE bool before(Key a, Key b) {
  if constexpr (BY_RADIUS) return a.id < b.id;
  return a.distance < b.distance || (a.distance == b.distance && a.id < b.id);
}

DEVICE Key key_of_lane(Key key, int lane) {
  return {BY_RADIUS ? Real(0) : shuffle(key.distance, lane), shuffle(key.id, lane)};
}

DEVICE int count_earlier(unsigned lanes) { return count_bits(lanes & ((1u << warp_lane()) - 1)); }

DEVICE void raise_to(i64* highest, i64 value) {
  if (load_shared_by_blocks(highest) < value) atomic_max(highest, value);
}

// All lanes of a warp call each method together.
struct Neighbours {
  int query, wanted, written, highest;
  Key floor, worst, best[SLOTS];

  DEVICE void open(const Search& search, i64 number) {
    const bool exists = number < search.of_queries.num_points;
    query = exists ? number : -1;
    wanted = exists ? search.limit : 0;
    written = 0, highest = -1;
    worst = {-1, -1};
  }

  // Places that are not wanted are filled from the front, so the last one holds the worst key.
  DEVICE void begin_round() {
    floor = worst;
    const Key lowest = {-1, -1}, empty = {infinity(), NO_ID};
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) best[s] = (SLOTS - s) * 32 - warp_lane() > wanted ? lowest : empty;
    worst = wanted ? empty : lowest;
  }

  DEVICE bool admits(const Search& search, Key key) const {
    return (!BY_RADIUS || key.distance < Real(search.squared_radius)) &&
           (search.loops != Loops::skipped || key.id != query);
  }

  DEVICE void insert(Key key) {
    Key carried = {-1, -1};
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) {
      const Key rotated = key_of_lane(best[s], (warp_lane() + 31) % 32);
      const Key previous = warp_lane() ? rotated : carried;
      if (before(key, best[s])) best[s] = before(key, previous) ? previous : key;
      carried = rotated;
    }
  }

  DEVICE void offer(const Search& search, bool exists, Key key) {
    unsigned lanes = ballot(exists && before(key, worst) && before(floor, key) && admits(search, key));
    if (!lanes) return;
    do {
      const int lane = top_bit(int(lanes));
      insert(key_of_lane(key, lane));
      lanes ^= 1u << lane;
    } while (lanes);
    worst = key_of_lane(best[SLOTS - 1], 31);
  }

  DEVICE void write(const Search& search, bool exists, int id) {
    exists &= search.loops != Loops::dropped || id != query;
    const unsigned lanes = ballot(exists);
    if (exists && search.table) {
      const i64 start = !search.ends ? query * search.limit : query ? search.ends[query - 1] : 0;
      const i64 place = start + written + count_earlier(lanes);
      // Another stream may have changed the points since they were counted.
      if (!search.ends || place < search.ends[query]) search.table[place] = id;
    }
    if (exists) highest = larger(highest, id);
    written += count_bits(lanes);
  }

  DEVICE void end_round(const Search& search) {
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) write(search, best[s].id >= 0 && best[s].id != NO_ID, best[s].id);
    wanted = worst.id == NO_ID ? 0 : larger(wanted - 32 * SLOTS, 0);
  }

  // Needs no rounds, for candidates within a radius that come in the order of their ids.
  DEVICE void append(const Search& search, bool exists, Key key) {
    exists = exists && admits(search, key);
    const unsigned lanes = ballot(exists);
    if (!lanes) return;
    write(search, exists && count_earlier(lanes) < wanted, key.id);
    wanted = larger(wanted - count_bits(lanes), 0);
  }

  DEVICE void close(const Search& search) const {
    if (!written || search.ends) return;
    const i64 extent = ~lowest_in_warp(~unsigned(highest + 1));
    if (warp_lane()) return;
    search.counts[query] = written;
    raise_to(search.counts + search.of_queries.num_points, query + 1);
    raise_to(search.counts + search.of_queries.num_points + 1, extent);
  }
};
