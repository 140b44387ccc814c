// Takes a pass of attention through its tasks. A team without work goes through the motions.
//
// A pass keeps Pass::STATE numbers of a row in `state`, and has these methods:
//   clear()         empties the state
//   start(...)      prepares for a row whose own inputs are in `fixed`
//   add(batch)      takes some edges
//   settle()        makes the lanes of a head agree, after the last edge
//   merge(other)    takes the state of other edges of the row
//   write(...)      stores the row's results

template <class Pass> DEVICE void merge_slices(Pass& pass, unsigned mask) {
#pragma unroll
  for (int distance = ACROSS; distance < TEAM; distance *= 2) {
    Real other[Pass::STATE + 1];
#pragma unroll
    for (int j = 0; j < Pass::STATE; ++j) other[j] = shuffle_xor(mask, pass.state[j], distance);
    pass.merge(other);
  }
}

// True for the last part of a cut row to finish, whose state is then that of the whole row.
template <class Pass>
DEVICE bool gather_parts(const Args& args, const Spot& spot, Pass& pass, const Task& task) {
  const Index first_piece = first_piece_of(args, args.offsets[task.row]);
  const Index parts = parts_of(args, first_piece, args.offsets[task.row + 1]);
  const auto saved = [&](Index part) {
    const i64 place = slot(first_piece, part) * TILES + args.tile();
    return static_cast<Real*>(args.scratch) + place * (Pass::STATE * ACROSS) + threadIdx.x % ACROSS;
  };
#pragma unroll
  for (int j = 0; j < Pass::STATE; ++j) {
    if (spot.slice == 0) saved(task.part)[j * ACROSS] = pass.state[j];
  }
  const unsigned mask = team_mask<TEAM>();
  if (!is_last_to_arrive<TEAM>(args, mask, first_piece, parts)) return false;
  pass.clear();
#pragma unroll 2
  for (Index part = spot.slice; part < parts; part += SPLIT) {
    Real other[Pass::STATE + 1];
#pragma unroll
    for (int j = 0; j < Pass::STATE; ++j) other[j] = load_shared_by_blocks(saved(part) + j * ACROSS);
    pass.merge(other);
  }
  merge_slices(pass, mask);
  return true;
}

template <class Pass> DEVICE void walk_rows(const Args& args, const Spot& spot, Pass& pass) {
  constexpr int STEP = UNROLL * SPLIT;
  Edge fixed = {};
  fixed.load<At::all>(args, 0, spot);
  const i64 stride = args.blocks_per_tile * TEAMS;
  i64 number = args.block_in_tile() * TEAMS + threadIdx.x / TEAM;
#pragma unroll 1
  for (; any_lane(WHOLE_WARP, number < args.num_tasks); number += stride) {
    Task task;
    const bool busy = number < args.num_tasks && locate(args, number, task);
    if (!busy) task = {0, 0, 0, WHOLE};
    fixed.load<At::row>(args, task.row, spot);
    pass.clear();
    pass.start(fixed, task.row, busy && task.part <= 0 && spot.slice == 0);
    if (!Pass::NEEDS_EDGES) continue;

    Index position = task.begin + spot.slice;
#pragma unroll 1
    for (; !any_lane(WHOLE_WARP, position + (STEP - SPLIT) >= task.end); position += STEP) {
      pass.add(Batch<false>(args, spot, fixed, position, task.end));
    }
#pragma unroll 1
    for (; any_lane(WHOLE_WARP, position < task.end); position += STEP) {
      pass.add(Batch<true>(args, spot, fixed, position, task.end));
    }
    pass.settle();
    merge_slices(pass, WHOLE_WARP);
    const bool complete = task.part == WHOLE ? busy : gather_parts(args, spot, pass, task);
    if (complete && spot.slice == 0) pass.write(task.row, task.begin == task.end);
  }
}
