// A hash of each row of ids, in one word a block. The blocks write straight to host memory, so
// nothing is cleared before or copied after.

struct Args {
  const Id* ids;
  u64* digests;  // [rows, blocks per row]
  i64 row_stride, stride, count, blocks_per_row;
};

constexpr int UNROLL = 8;
constexpr u64 SPACING = 0x9e3779b97f4a7c15ull, MIXER = 0xd6e8feb86659fd93ull;

// `key` is the position times SPACING. One to one in the id, so a single changed id always changes
// a sum of these.
DEVICE u64 scrambled(i64 id, u64 key) {
  u64 bits = u64(id) + key;
  bits = (bits ^ bits >> 32) * MIXER;
  bits = (bits ^ bits >> 32) * MIXER;
  return bits ^ bits >> 32;
}

KERNEL digest_ids(const Args args) {
  const i64 first = blockIdx.x % unsigned(args.blocks_per_row) * BLOCK + threadIdx.x;
  const i64 step = args.blocks_per_row * BLOCK, jump = step * args.stride;
  const Id* next = args.ids + blockIdx.x / unsigned(args.blocks_per_row) * args.row_stride;
  next += first * args.stride;
  u64 sum = 0, key = first * SPACING;
  i64 left = args.count - first;
  Id batch[UNROLL];
  for (; left > (UNROLL - 1) * step; left -= UNROLL * step) {
#pragma unroll
    for (int u = 0; u < UNROLL; ++u, next += jump) batch[u] = load_once(next);
#pragma unroll
    for (int u = 0; u < UNROLL; ++u, key += step * SPACING) sum += scrambled(batch[u], key);
  }
#pragma unroll
  for (int u = 0; u < UNROLL - 1; ++u, next += jump) batch[u] = u * step < left ? load_once(next) : 0;
#pragma unroll
  for (int u = 0; u < UNROLL - 1; ++u, key += step * SPACING) sum += scrambled(batch[u], key);

  for (int distance = 1; distance < 32; distance *= 2) sum += shuffle_xor(0xffffffffu, sum, distance);
  SHARED u64 of_warps[BLOCK / 32];
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
  sync_block();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < BLOCK / 32; ++warp) sum += of_warps[warp];
    args.digests[blockIdx.x] = sum;
  }
}
