// Adds a row of a table for each edge onto the row of its other end, with atomics. It reads the
// user's own int64 ids, which nobody has vouched for, so it asserts their range as PyTorch does.
// With the two ends swapped it is its own gradient. A team of lanes takes one edge, and the teams
// after the last edge take one node's own row each.

struct Args {
  const i64 *from, *to;
  i64 stride, count, num_from, num_to, width, lane_bits;
  const Value* table;  // [num_from, width]
  // Each of the rest may be null.
  const Value* addend;     // [count, width]: a message is relu(row + addend)
  const Value* rectified;  // [count, width]: a message is zero where that relu was
  Value* messages;         // [count, width]
  Value* out;              // [num_to, width], zeros
  const Value* eps;        // adds (1 + eps) * table to out
  Value* eps_copy;
};

KERNEL sum_unprepared(const Args args) {
  const i64 thread = i64(blockIdx.x) * BLOCK + threadIdx.x, lanes = i64(1) << args.lane_bits;
  const i64 edge = thread >> args.lane_bits, first = thread & (lanes - 1), width = args.width;
  if (thread == 0 && args.eps_copy) *args.eps_copy = *args.eps;
  if (edge >= args.count) {
    const i64 node = edge - args.count;
    if (!args.eps || node >= args.num_to) return;
    const Value factor = 1 + *args.eps;
    for (i64 i = node * width + first; i < (node + 1) * width; i += lanes) {
      atomic_add(args.out + i, factor * args.table[i]);
    }
    return;
  }
  const i64 from = args.from[edge * args.stride], to = args.to[edge * args.stride];
  if (u64(from) >= u64(args.num_from) || u64(to) >= u64(args.num_to)) return fail_for_bad_id();
  for (i64 column = first; column < width; column += lanes) {
    const i64 place = edge * width + column;
    Value message = args.table[from * width + column];
    if (args.addend) {
      message += args.addend[place];
      if (message < 0) message = 0;
    }
    if (args.rectified && args.rectified[place] <= 0) message = 0;
    if (args.messages) args.messages[place] = message;
    if (args.out) atomic_add(args.out + to * width + column, message);
  }
}
