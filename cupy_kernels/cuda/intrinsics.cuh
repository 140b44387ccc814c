// Everything that only a GPU can do. The tests run the kernels on the host by defining
// HOST_EMULATION and supplying these functions themselves.
#ifndef HOST_EMULATION

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
// For a kernel whose registers the compiler would spill, to fit more blocks on a multiprocessor.
#define ROOMY_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, 4)
#define SHARED __shared__

DEVICE float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

DEVICE int to_bits(float value) { return __float_as_int(value); }
DEVICE long long to_bits(double value) { return __double_as_longlong(value); }
DEVICE float from_bits(int bits) { return __int_as_float(bits); }

DEVICE float exponential(float x) { return expf(x); }
DEVICE double exponential(double x) { return exp(x); }
// For x <= 0. The absolute error is a few units in the last place of 1.
DEVICE float quick_exponential(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
  return power;
}
DEVICE double quick_exponential(double x) { return exp(x); }
DEVICE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
DEVICE double multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }
DEVICE double logarithm(double x) { return log(x); }
DEVICE double logarithm_1p(double x) { return log1p(x); }
template <class T> DEVICE T larger_or_nan(T a, T b) { return a != a || b <= a ? a : b; }
#if __CUDA_ARCH__ >= 800
DEVICE float larger_or_nan(float a, float b) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}
#endif
DEVICE double inverse_root(double x) { return rsqrt(x); }
DEVICE int count_bits(unsigned bits) { return __popc(bits); }
// Of a number that is not zero.
DEVICE int top_bit(int bits) { return 31 - __clz(bits); }
DEVICE int top_bit(long long bits) { return 63 - __clzll(bits); }
DEVICE unsigned long long multiply_high(unsigned long long a, unsigned long long b) {
  return __umul64hi(a, b);
}

template <class T> DEVICE T shuffle_xor(unsigned mask, T value, int distance) {
  return __shfl_xor_sync(mask, value, distance);
}
template <class T> DEVICE T shuffle(T value, int lane) { return __shfl_sync(0xffffffffu, value, lane); }
DEVICE unsigned lowest_in_warp(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(0xffffffffu, value);
#else
  for (int step = 1; step < 32; step *= 2) value = min(value, shuffle_xor(0xffffffffu, value, step));
  return value;
#endif
}
DEVICE bool any_lane(unsigned mask, bool vote) { return __any_sync(mask, vote); }
DEVICE unsigned ballot(bool vote) { return __ballot_sync(0xffffffffu, vote); }
DEVICE void sync_lanes(unsigned mask) { __syncwarp(mask); }
DEVICE void sync_block() { __syncthreads(); }
DEVICE void fence() { __threadfence(); }
DEVICE void fail_for_bad_id() { assert(!"edge_index holds an id that is out of bounds"); }

// Publishes earlier writes and counts an arrival. Unlike a fence, it leaves L1 as it is.
DEVICE int arrive(int* counter) {
  int earlier;
  asm volatile("atom.release.gpu.add.s32 %0, [%1], 1;" : "=r"(earlier) : "l"(counter) : "memory");
  return earlier;
}

// Reads what another block has written during this launch, which L1 may not have seen.
template <class T> DEVICE T load_shared_by_blocks(const T* address) { return __ldcg(address); }
DEVICE void load16_shared_by_blocks(void* target, const void* address) {
  *static_cast<int4*>(target) = __ldcg(static_cast<const int4*>(address));
}

// Reads an id of a list that no block writes, and has L2 fetch those that follow.
template <class T> DEVICE T load_listed(const T* address) { return *address; }
#if __CUDA_ARCH__ >= 800
DEVICE int load_listed(const int* address) {
  int id;
  asm("ld.global.nc.L2::256B.s32 %0, [%1];" : "=r"(id) : "l"(address));
  return id;
}
#endif

// Reads a value that L2 is to evict first.
template <class T> DEVICE T load_once(const T* address) { return __ldcs(address); }

// Writes 16 bytes that L2 is to evict before the features that are still being gathered.
DEVICE void store16_streaming(void* address, const void* source) {
  __stcs(static_cast<int4*>(address), *static_cast<const int4*>(source));
}

template <class T> DEVICE T atomic_add(T* address, T value) { return atomicAdd(address, value); }
DEVICE long long atomic_add(long long* address, long long value) {
  return atomicAdd((unsigned long long*)address, (unsigned long long)value);
}
template <class T> DEVICE void atomic_max(T* address, T value) { atomicMax(address, value); }
template <class T> DEVICE void atomic_min(T* address, T value) { atomicMin(address, value); }
DEVICE int compare_and_swap(int* address, int expected, int value) {
  return atomicCAS(address, expected, value);
}

// The address is aligned to 16 bytes.
DEVICE void atomic_add4(float* address, const float* values) {
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(values[0]),
               "f"(values[1]), "f"(values[2]), "f"(values[3])
               : "memory");
#else
  for (int i = 0; i < 4; ++i) atomicAdd(address + i, values[i]);
#endif
}

#endif
