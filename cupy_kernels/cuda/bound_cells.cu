// One level of cells: a warp finds the box around 32 sorted points, or around 32 smaller boxes.

struct Args {
  const Point* corners;
  Box* boxes;
  i64 count, corners_each;  // 1 for points, 2 for boxes
};

KERNEL bound_cells(const Args args) {
  const i64 cell = thread_number() / 32;
  if (cell * 32 >= args.count) return;
  const Point* own = args.corners + smaller(thread_number(), args.count - 1) * args.corners_each;
  Box box = {own[0], own[args.corners_each - 1]};
  box.low.id = lowest_in_warp(box.low.id);
#pragma unroll
  for (int d = 0; d < DIMS; ++d) {
    for (int step = 1; step < 32; step *= 2) {
      box.low.at[d] = smaller(box.low.at[d], shuffle_xor(WHOLE_WARP, box.low.at[d], step));
      box.high.at[d] = larger(box.high.at[d], shuffle_xor(WHOLE_WARP, box.high.at[d], step));
    }
  }
  if (warp_lane() == 0) args.boxes[cell] = box;
}
