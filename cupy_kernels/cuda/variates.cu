// A uniform number for each id, which depends on nothing but the key, the mini-batch and the id.

constexpr unsigned VARIATE_ATTEMPT = 0x7ffe;  // no draw from a neighbour list uses it

struct Args {
  Key key;
  const i64* ids;
  const i64* batches;  // the mini-batch of each id, or null for the first
  double* out;
  i64 count;
};

KERNEL draw_variates(const Args args) {
  const i64 at = my_item<1>(args.count).index;
  if (at >= args.count) return;
  const i64 id = args.ids[at];
  const Random random(args.key, args.batches ? args.batches[at] : 0, id);
  args.out[at] = random(id >> 32, VARIATE_ATTEMPT).unit();
}
