// Numbers keys by first occurrence, with a hash table for each mini-batch. A slot holds only a
// 32-bit rank: the number of a known key, or `known + i` for key i of this call. A slot keeps to
// one key and ends at its smallest rank, whatever the order of the threads.

constexpr int EMPTY = 0x7fffffff;

struct Args {
  Spans keys;   // label_keys replaces them by their numbers
  Spans nodes;  // the keys by number: `begin` of them are known, and label_keys sets `end`
  int* table;   // [batches, table_size]
  i64 table_size;
  i64 direct;       // a key is its own slot
  unsigned* slots;  // [batches, keys.bound]
  int* ranks;       // the same: the smallest rank of each key
  unsigned* masks;  // [batches, tiles]: the first occurrences among each 32 keys
  i64* starts;      // [batches * tiles + 1]: a 0, then their counts or running totals
};

DEVICE i64 count_tiles(const Args& args) { return (args.keys.bound + 31) / 32; }

DEVICE u64 scramble(u64 key) {
  key *= 0x9E3779B97F4A7C15ull;
  return (key ^ key >> 32) * 0xD6E8FEB86659FD93ull;
}

KERNEL insert_keys(const Args args) {
  const auto [batch, index] = my_item<1>(args.keys.bound);
  if (index >= args.keys.size(batch)) return;
  const i64* keys = args.keys.values + args.keys.start(batch);
  const i64* nodes = args.nodes.values + batch * args.nodes.stride;
  const i64 key = keys[index], known = args.nodes.begin[batch];
  const int rank = int(known + index);
  int* table = args.table + batch * args.table_size;
  i64 slot;
  if (args.direct) {
    slot = smaller<u64>(key, args.table_size - 1);
    if (load_shared_by_blocks(table + slot) > rank) atomic_min(table + slot, rank);
  } else {
    // The table has more slots than there are distinct keys, so the search ends.
    for (slot = multiply_high(scramble(key), args.table_size);;) {
      const int other = compare_and_swap(table + slot, EMPTY, rank);
      if (other == EMPTY) break;
      if ((other < known ? nodes[other] : keys[other - known]) == key) {
        if (other > rank) atomic_min(table + slot, rank);
        break;
      }
      if (++slot == args.table_size) slot = 0;
    }
  }
  if (args.slots) args.slots[batch * args.keys.bound + index] = unsigned(slot);
}

KERNEL mark_firsts(const Args args) {
  const auto [batch, index] = my_item<1>(args.keys.bound);
  bool first = false;
  if (index < args.keys.size(batch)) {
    const i64 at = batch * args.keys.bound + index;
    const int rank = args.table[batch * args.table_size + args.slots[at]];
    args.ranks[at] = rank;
    first = rank == args.nodes.begin[batch] + index;
  }
  const unsigned mask = ballot(first);
  if (index % 32 || index >= args.keys.bound) return;
  const i64 tile = batch * count_tiles(args) + index / 32;
  if (tile == 0) args.starts[0] = 0;
  args.masks[tile] = mask;
  args.starts[tile + 1] = count_bits(mask);
}

KERNEL label_keys(const Args args) {
  const auto [batch, index] = my_item<1>(args.keys.bound);
  const i64 tiles = count_tiles(args), known = args.nodes.begin[batch];
  const i64* starts = args.starts + batch * tiles;
  if (index == 0) args.nodes.end[batch] = known + starts[tiles] - starts[0];
  if (index >= args.keys.size(batch)) return;
  const i64 at = batch * args.keys.bound + index;
  i64* key = args.keys.values + args.keys.start(batch) + index;
  i64 number = args.ranks[at];
  if (number >= known) {
    const i64 first = number - known;
    const unsigned earlier = args.masks[batch * tiles + first / 32] & ((1u << first % 32) - 1);
    number = known + starts[first / 32] - starts[0] + count_bits(earlier);
    if (first == index) {
      args.nodes.values[batch * args.nodes.stride + number] = *key;
      args.table[batch * args.table_size + args.slots[at]] = int(number);
    }
  }
  *key = number;
}
