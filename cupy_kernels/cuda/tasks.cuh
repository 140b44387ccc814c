// The tasks of a kernel that walks the sorted edges of each row.
//
// Long rows are cut at multiples of `chunk` among the sorted edges, so no list of hubs is needed.
// A row's own team stops at the first cut that lies at least `chunk` edges into the row; the edges
// from each later cut go to the piece of that number. All leave partial results, and whichever
// finishes last combines them in a fixed order. The result is the same on every run.
//
// A graph that is used again gets a list of the same tasks, ordered so that the teams of a warp
// have equally much to do.

constexpr Index WHOLE = -1;

struct Task {
  Index row, begin, end;
  Index part;  // of a row that is cut, or WHOLE
};

DEVICE Index first_piece_of(const Args& args, Index row_begin) {
  const Index chunk = args.chunk;
  return (row_begin + chunk - 1) / chunk + 1;
}

// Without a list, the tasks are the pieces, which take longest and so start first, and then the
// rows. False for a piece that the row's own team covers.
DEVICE bool locate(const Args& args, i64 number, Task& task) {
  if (args.tasks) {
    const Pack<Index, 4> listed = args.tasks[number];
    task = {listed[0], listed[1], listed[2], listed[3]};
    return true;
  }
  const Index chunk = args.chunk;
  const bool is_piece = number < args.pieces;
  const Index cut = is_piece ? Index(number) * chunk : 0;
  const Index row =
      is_piece ? args.rows[PERMUTED ? args.edge_ids[cut] : cut] : Index(number - args.pieces);
  task = {row, args.offsets[row], args.offsets[row + 1], WHOLE};
  if (is_piece && cut < task.begin + chunk) return false;
  if (chunk == 0 || task.end - task.begin <= chunk) return true;
  const Index first_piece = first_piece_of(args, task.begin);
  if (is_piece) {
    task = {row, cut, smaller<Index>(task.end, cut + chunk), Index(number) - first_piece + 1};
  } else if (first_piece * chunk < task.end) {
    task = {row, task.begin, first_piece * chunk, 0};
  }
  return true;
}

DEVICE Index parts_of(const Args& args, Index first_piece, Index row_end) {
  return (row_end - 1) / Index(args.chunk) - first_piece + 2;
}

template <int TEAM>
DEVICE bool is_last_to_arrive(const Args& args, unsigned mask, Index first_piece, Index parts) {
  sync_lanes(mask);
  bool last = false;
  if (threadIdx.x % TEAM == 0) {
    int* counter = args.counters + args.tile() * args.pieces + first_piece;
    last = arrive(counter) == parts - 1;
    if (last) *counter = 0;
  }
  if (!any_lane(mask, last)) return false;
  fence();
  return true;
}

// Piece p uses slot 2p, and the start of a row the slot before that of its first piece.
DEVICE i64 slot(Index first_piece, Index part) {
  return part == 0 ? 2 * i64(first_piece) - 1 : 2 * (i64(first_piece) + part - 1);
}
