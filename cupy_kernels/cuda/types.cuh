// Number types and the vocabulary of a kernel's settings. The 16-bit floats are defined here
// because CUDA's own headers multiply the compile time and are absent where only NVRTC is installed.

using i64 = long long;
using u64 = unsigned long long;

struct Half {
  unsigned short bits;
  Half() = default;
  DEVICE explicit Half(float value) : bits(float_to_half(value)) {}
  DEVICE operator float() const { return half_to_float(bits); }
};

struct BFloat {
  unsigned short bits;
  BFloat() = default;
  DEVICE explicit BFloat(float value) {
    const unsigned wide = to_bits(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // ties to even
  }
  DEVICE operator float() const { return from_bits(int(unsigned(bits) << 16)); }
};

struct Flag {
  unsigned char byte;
  DEVICE operator float() const { return byte ? 1.0f : 0.0f; }
};

// N neighbouring values that move as one load or store. A pack of one stands for any number.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T values[N];
  DEVICE T operator[](int i) const { return values[N == 1 ? 0 : i]; }
};

// A pack that another block has written during this launch.
template <int N, class T> DEVICE Pack<T, N> load_published(const T* address) {
  Pack<T, N> pack;
  constexpr int STEP = N * sizeof(T) % 16 ? 1 : 16 / sizeof(T);
#pragma unroll
  for (int i = 0; i < N; i += STEP) {
    if constexpr (STEP == 1) {
      pack.values[i] = load_shared_by_blocks(address + i);
    } else {
      load16_shared_by_blocks(pack.values + i, address + i);
    }
  }
  return pack;
}

enum class At { row, col, edge, all, third };
enum class Spread { full, head, depth, scalar };
enum class Reduce { none, dot, heads, grid, sum, mean, max, min, prod, squares };
enum class Ties { none, first, share };
enum class Algorithm { floyd, alias, inverse, rejection, reservoir };

template <class T> DEVICE T smaller(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE T larger(T a, T b) { return a > b ? a : b; }

// The lanes of this thread's aligned run of SIZE threads.
template <int SIZE> DEVICE unsigned team_mask() {
  return 0xffffffffu >> (32 - SIZE) << (threadIdx.x % 32 / SIZE * SIZE);
}
