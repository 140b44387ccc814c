// The arguments of the three kernels of a hop: count_picks, pick_edges and gather_picks.

struct Args {
  Lists lists;
  Key key;
  Spans frontier;
  const i64 *fanouts, *window_begin, *window_end;  // [batches, frontier.bound], or null
  const i64 *seeds, *places;  // the same: what stands for the key's seed and the entry's index
  i64 fanout, replace;
  i64* starts;      // [batches * frontier.bound + 1]: a 0, then counts or their running totals
  Spans edges;      // the neighbours
  i64* owners;      // laid out alike: the column of each edge's frontier entry
  i64* edge_ids;    // laid out alike; positions in the lists until gather_picks
  double* scratch;  // [batches * edges.bound], for weighted picks without replacement
};

struct Entry {
  Row row;
  i64 count;
  bool takes_all;
};

DEVICE Entry find_entry(const Args& args, const Item& item) {
  const Spans& frontier = args.frontier;
  if (item.index >= frontier.size(item.batch)) return {{0, 0, 0}, 0, true};
  const i64 flat = item.batch * frontier.bound + item.index;
  Row row = find_row(args.lists, frontier.values[frontier.start(item.batch) + item.index]);
  if (args.window_begin) {
    const i64 end = row.begin + row.degree;
    row.begin = smaller(larger(row.begin, args.window_begin[flat]), end);
    row.degree = larger(smaller(end, args.window_end[flat]), row.begin) - row.begin;
  }
  const i64 fanout = args.fanouts ? args.fanouts[flat] : args.fanout;
  const i64 available =
      row.degree && args.lists.positives ? args.lists.positives[row.node] : row.degree;
  const bool takes_all = fanout < 0 || available == 0 || (!args.replace && fanout >= available);
  return {row, takes_all ? available : fanout, takes_all};
}
