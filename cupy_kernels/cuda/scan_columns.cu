// Reads the neighbour lists of a frontier where they lie, a warp for each entry. The tables have a
// slot for each mini-batch and neighbour. The twin is adaptive_gnn/sampling/host/scans.py.

struct Args {
  const Index *offsets, *neighbours;
  const i64 *rows, *batches;  // of each entry; the rows are in range
  i64 count, num_cols;
  unsigned char* marks;
  const Weight* values;  // by position, or null
  double* sums;
  i64* starts;  // [count + 1]: a 0, then the marked edges of each entry or their running totals
  i64* out;     // [3, total]: the neighbours, owners and positions of those edges
  i64 total;
};

struct Column {
  i64 entry, begin, end, base;
};

DEVICE Column my_column(const Args& args) {
  const i64 entry = my_item<32>(args.count).index;
  if (entry >= args.count) return {-1, 0, 0, 0};
  const i64 row = args.rows[entry];
  return {entry, args.offsets[row], args.offsets[row + 1], args.batches[entry] * args.num_cols};
}

KERNEL mark_neighbours(const Args args) {
  const Column column = my_column(args);
  for (i64 position = column.begin + threadIdx.x % 32; position < column.end; position += 32) {
    const i64 slot = column.base + args.neighbours[position];
    args.marks[slot] = 1;
    if (args.values) atomic_add(args.sums + slot, double(args.values[position]));
  }
}

// Counts without `out`, and lists with it.
KERNEL find_marked(const Args args) {
  const Column column = my_column(args);
  if (column.entry < 0) return;
  const int lane = threadIdx.x % 32;
  i64 found = args.out ? args.starts[column.entry] : 0;
  for (i64 first = column.begin; first < column.end; first += 32) {
    const i64 position = first + lane;
    const i64 neighbour = position < column.end ? args.neighbours[position] : -1;
    const bool marked = neighbour >= 0 && args.marks[column.base + neighbour];
    const unsigned votes = ballot(marked);
    if (marked && args.out) {
      i64* out = args.out + found + count_bits(votes & ((1u << lane) - 1));
      out[0] = neighbour;
      out[args.total] = column.entry;
      out[2 * args.total] = position;
    }
    found += count_bits(votes);
  }
  if (lane == 0 && !args.out) args.starts[column.entry + 1] = found;
}
