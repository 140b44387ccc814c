// Philox4x32-10 (Salmon et al., 2011). adaptive_gnn/sampling/host/philox.py gives the same bits.

struct Key {
  u64 seed;
  i64 batch, hop;
};

struct Bits {
  u64 wide;
  unsigned coin, spare;

  DEVICE u64 below(u64 count) const { return multiply_high(wide, count); }
  DEVICE double unit() const { return (double(wide >> 12) + 0.5) * 0x1p-52; }  // never 0 or 1
};

DEVICE double unit(unsigned bits) { return (double(bits) + 0.5) * 0x1p-32; }

// The random numbers of one frontier entry or walker.
struct Random {
  u64 seed;
  unsigned position, batch, hop;

  DEVICE Random(const Key& key, i64 row, i64 index)
      : seed(key.seed), position(index), batch(key.batch + row), hop(key.hop) {}

  DEVICE Bits operator()(i64 draw, unsigned attempt) const {
    unsigned a = draw, b = position, c = batch, d = hop | attempt << 16;
    unsigned low = seed, high = seed >> 32;
#pragma unroll
    for (int round = 0; round < 10; ++round) {
      const u64 first = u64(a) * 0xD2511F53u, second = u64(c) * 0xCD9E8D57u;
      a = unsigned(second >> 32) ^ b ^ low;
      b = unsigned(second);
      c = unsigned(first >> 32) ^ d ^ high;
      d = unsigned(first);
      low += 0x9E3779B9u;
      high += 0xBB67AE85u;
    }
    return {u64(a) << 32 | b, c, d};
  }
};
