// A hash of each row of ids, in one word a block. The blocks write straight to host memory, so
// nothing is cleared before or copied after.

struct Args {
  const Id* ids;
  u64* digests;  // [rows, blocks per row]
  i64 row_stride, stride, count, blocks_per_row;
};

constexpr int UNROLL = 8;

// One to one in the id, so a single changed id always changes a sum of these.
DEVICE u64 scrambled(i64 id, i64 position) {
  u64 bits = u64(id) + u64(position) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93ull;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93ull;
  return bits ^ bits >> 32;
}

KERNEL digest_ids(const Args args) {
  const Id* ids = args.ids + blockIdx.x / unsigned(args.blocks_per_row) * args.row_stride;
  const i64 step = args.blocks_per_row * BLOCK;
  u64 sum = 0;
  i64 first = blockIdx.x % unsigned(args.blocks_per_row) * BLOCK + threadIdx.x;
  for (; first + (UNROLL - 1) * step < args.count; first += UNROLL * step) {
    Id batch[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) batch[u] = load_once(ids + (first + u * step) * args.stride);
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) sum += scrambled(batch[u], first + u * step);
  }
  Id rest[UNROLL - 1];
#pragma unroll
  for (int u = 0; u < UNROLL - 1; ++u) {
    const i64 position = first + u * step;
    rest[u] = position < args.count ? load_once(ids + position * args.stride) : 0;
  }
#pragma unroll
  for (int u = 0; u < UNROLL - 1; ++u) sum += scrambled(rest[u], first + u * step);

  for (int distance = 1; distance < 32; distance *= 2) sum += shuffle_xor(0xffffffffu, sum, distance);
  SHARED u64 of_warps[BLOCK / 32];
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
  sync_block();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < BLOCK / 32; ++warp) sum += of_warps[warp];
    args.digests[blockIdx.x] = sum;
  }
}
