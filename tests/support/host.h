// Host versions of cupy_kernels/cuda/intrinsics.cuh. The lanes of a warp are fibers (warps.cpp),
// which switch only where they exchange values, so plain reads and writes are atomic.
#define HOST_EMULATION
#define DEVICE inline
#define KERNEL extern "C" void
#define ROOMY_KERNEL KERNEL
#define SHARED static

struct Coordinate {
  unsigned x;
};
extern "C" Coordinate threadIdx, blockIdx;

// Waits for the lanes in the mask, and returns what each lane of the warp has offered.
extern "C" const unsigned long long* exchange(unsigned mask, unsigned long long value);
extern "C" void sync_block();

template <class To, class From> To reinterpret(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

// CUDA declares these for both types.
#define OVERLOAD(name) \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
OVERLOAD(expm1) OVERLOAD(log) OVERLOAD(log1p) OVERLOAD(sqrt) OVERLOAD(tanh) OVERLOAD(erf)
OVERLOAD(sin) OVERLOAD(cos) OVERLOAD(fabs)
#undef OVERLOAD
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }

inline float half_to_float(unsigned short bits) { return reinterpret<_Float16>(bits); }
inline unsigned short float_to_half(float x) { return reinterpret<unsigned short>(_Float16(x)); }
inline int to_bits(float value) { return reinterpret<int>(value); }
inline long long to_bits(double value) { return reinterpret<long long>(value); }
inline float from_bits(int bits) { return reinterpret<float>(bits); }
inline float exponential(float x) { return __builtin_expf(x); }
inline double exponential(double x) { return __builtin_exp(x); }
template <class T> T quick_exponential(T x) { return exponential(x); }
inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double logarithm(double x) { return __builtin_log(x); }
inline double logarithm_1p(double x) { return __builtin_log1p(x); }
template <class T> T larger_or_nan(T a, T b) { return a != a || b <= a ? a : b; }
inline double inverse_root(double x) { return 1 / __builtin_sqrt(x); }
inline int count_bits(unsigned bits) { return __builtin_popcount(bits); }
inline int top_bit(int bits) { return 31 - __builtin_clz(bits); }
inline int top_bit(long long bits) { return 63 - __builtin_clzll(bits); }
inline unsigned long long multiply_high(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

template <class T> T shuffle_xor(unsigned mask, T value, int distance) {
  const unsigned partner = threadIdx.x % 32 ^ distance;
  if (!(mask >> partner & 1)) __builtin_trap();
  return reinterpret<T>(exchange(mask, reinterpret<unsigned long long>(value))[partner]);
}
template <class T> T shuffle(T value, int lane) {
  return reinterpret<T>(exchange(0xffffffffu, reinterpret<unsigned long long>(value))[lane]);
}
inline unsigned lowest_in_warp(unsigned value) {
  const unsigned long long* values = exchange(0xffffffffu, value);
  for (int lane = 0; lane < 32; ++lane) value = values[lane] < value ? values[lane] : value;
  return value;
}
inline bool any_lane(unsigned mask, bool vote) {
  const unsigned long long* votes = exchange(mask, vote);
  for (int lane = 0; lane < 32; ++lane) {
    if (mask >> lane & 1 && votes[lane]) return true;
  }
  return false;
}
extern "C" unsigned ballot(bool vote);
inline void sync_lanes(unsigned mask) { exchange(mask, 0); }
inline void fence() {}
inline void fail_for_bad_id() { __builtin_trap(); }
inline int arrive(int* counter) { return (*counter)++; }

template <class T> T load_shared_by_blocks(const T* address) { return *address; }
inline void load16_shared_by_blocks(void* target, const void* address) {
  if ((unsigned long long)address % 16) __builtin_trap();
  __builtin_memcpy(target, address, 16);
}
template <class T> T load_listed(const T* address) { return *address; }
template <class T> T load_once(const T* address) { return *address; }
inline void store16_streaming(void* address, const void* source) {
  if ((unsigned long long)address % 16) __builtin_trap();
  __builtin_memcpy(address, source, 16);
}
template <class T> T atomic_add(T* address, T value) {
  const T old = *address;
  *address += value;
  return old;
}
template <class T> void atomic_max(T* address, T value) {
  if (value > *address) *address = value;
}
template <class T> void atomic_min(T* address, T value) {
  if (value < *address) *address = value;
}
inline int compare_and_swap(int* address, int expected, int value) {
  const int old = *address;
  if (old == expected) *address = value;
  return old;
}
inline void atomic_add4(float* address, const float* values) {
  if ((unsigned long long)address % 16) __builtin_trap();
  for (int i = 0; i < 4; ++i) address[i] += values[i];
}
