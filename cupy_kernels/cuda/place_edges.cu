// Lists the edges by destination and by source, from the running sums of count_edges.cu's counts,
// and turns each destination's degree into its factor.
//
// The host does not learn how many loops were dropped, so aggregate_rows.cu looks for pieces of
// long rows in the unused end of a list too. There it finds a row, beyond the last, that starts
// after all edges and so has no pieces.

enum class Factor : i64 { none, inverse, inverse_root };

struct Lists {
  Id* offsets;  // [rows + 3]
  Id* cols;
  Id* labels;  // the given position of each listed edge if lists_edges, else its row
};

struct Args {
  const Id* ids[2];
  const Id* sums;
  const Id* ranks;
  i64 rows[2], num_edges, drops_loops, lists_edges;
  Lists lists[2];
  void* factors;
  Factor factor;
  i64 factor_bytes;
};

DEVICE void place(const Args& args, int side, i64 i) {
  const Id* sums = args.sums + side * args.rows[0];
  const Lists& lists = args.lists[side];
  const i64 rows = args.rows[side];
  if (i < rows + 3) lists.offsets[i] = i <= rows ? sums[i] - sums[0] : Id(args.num_edges);
  if (i >= args.num_edges) return;
  if (i >= sums[rows] - sums[0]) lists.labels[i] = Id(rows + 1);
  const Id row = args.ids[side][i], col = args.ids[1 - side][i];
  if (args.drops_loops && row == col) return;
  const Id at = sums[row] - sums[0] + args.ranks[side * args.num_edges + i];
  lists.cols[at] = col;
  lists.labels[at] = args.lists_edges ? Id(i) : row;
}

KERNEL place_edges(const Args args) {
  const i64 i = i64(blockIdx.x) * BLOCK + threadIdx.x;
  place(args, 0, i);
  place(args, 1, i);
  if (args.factor == Factor::none || i >= args.rows[0]) return;
  const double degree = args.sums[i + 1] - args.sums[i] + args.drops_loops;
  const double factor =
      degree == 0 ? 0 : args.factor == Factor::inverse ? 1 / degree : inverse_root(degree);
  if (args.factor_bytes == 8) {
    static_cast<double*>(args.factors)[i] = factor;
  } else {
    static_cast<float*>(args.factors)[i] = float(factor);
  }
}
