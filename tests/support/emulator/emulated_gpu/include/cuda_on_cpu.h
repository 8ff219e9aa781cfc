// What CUDA C++ has built in, for an ordinary compiler. It is precompiled, and comes before every kernel.
#define _GLIBCXX_BITS_SPECFUN_H  // the special functions would be instantiated anew for each kernel
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <limits>
#include <type_traits>
#include <utility>

namespace cuda { namespace std = ::std; }

// From scheduler.cpp.
struct dim3 { unsigned x, y, z; };
extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern unsigned emulated_thread;
extern char emulated_shared[], emulated_lanes[][16];
void emulated_wait(int);
double emulated_bessel_i0(double);
int printf(const char*, ...);
}

// Qualifiers and barriers.
#define __CUDACC_VER_MAJOR__ 13
#define __global__
#define __host__
#define __constant__
#define __forceinline__
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static
#define __syncwarp(...) emulated_wait(1)
#define __syncthreads() emulated_wait(2)
#define __threadfence()
const int warpSize = 32;

// Intrinsics and maths.
#define __ldg(address) (*(address))
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __clz(x) ((x) ? __builtin_clz(x) : 32)
#define __umul64hi(a, b) ((unsigned long long)((unsigned __int128)(a) * (b) >> 64))
#define __float2ll_rn llrintf
#define __fadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __dadd_rn __fadd_rn
#define __dsub_rn __fsub_rn
#define __dmul_rn __fmul_rn
#define rsqrt(x) (1 / sqrt(x))
#define cyl_bessel_i0 emulated_bessel_i0
inline double sinpi(double x) { return sin(M_PI * remainder(x, 2)); }
inline double cospi(double x) { return cos(M_PI * remainder(x, 2)); }

#define SAME_BITS(name, From, To) \
  inline To name(From from) { To to; memcpy((void*)&to, &from, sizeof to); return to; }
SAME_BITS(__int_as_float, int, float)
SAME_BITS(__float_as_int, float, int)
SAME_BITS(__longlong_as_double, long long, double)
SAME_BITS(__double_as_longlong, double, long long)

// CUDA's min and max also take a signed with an unsigned integer, and a float with a double.
#define EXTREMES(A, B, Result, lower, higher) \
  inline Result min(A a, B b) { return lower; } \
  inline Result max(A a, B b) { return higher; }
#define MIXED_EXTREMES(Weak, Strong, lower, higher) \
  EXTREMES(Weak, Weak, Weak, lower, higher) EXTREMES(Strong, Strong, Strong, lower, higher) \
  EXTREMES(Weak, Strong, Strong, lower, higher) EXTREMES(Strong, Weak, Strong, lower, higher)
#define INTEGER_EXTREMES(T) MIXED_EXTREMES(T, unsigned T, a < b ? a : b, a > b ? a : b)
INTEGER_EXTREMES(int)
INTEGER_EXTREMES(long)
INTEGER_EXTREMES(long long)
MIXED_EXTREMES(float, double, fmin(a, b), fmax(a, b))

// Atomics, for the types that CUDA has them for. One thread runs at a time.
#define ATOMIC(name, T, updated) \
  inline T atomic##name(T* address, T value, T other = 0) { T old = *address; *address = updated; return old; }
#define ORDER_AND_BIT_ATOMICS(T) \
  ATOMIC(Max, T, max(old, value)) ATOMIC(Min, T, min(old, value)) \
  ATOMIC(And, T, old & value) ATOMIC(Or, T, old | value) ATOMIC(Xor, T, old ^ value)
#define WORD_ATOMICS(T) \
  ORDER_AND_BIT_ATOMICS(T) ATOMIC(Add, T, old + value) ATOMIC(Exch, T, value) ATOMIC(CAS, T, old == value ? other : old)
WORD_ATOMICS(int)
WORD_ATOMICS(unsigned)
WORD_ATOMICS(unsigned long long)
ORDER_AND_BIT_ATOMICS(long long)
ATOMIC(Sub, int, old - value)
ATOMIC(Sub, unsigned, old - value)
ATOMIC(Add, float, old + value)
ATOMIC(Add, double, old + value)
ATOMIC(Exch, float, value)

// Shuffles: each lane posts its value, and once all have, reads another's.
template <class T> T emulated_read_lane(T value, unsigned lane) {
  *(T*)emulated_lanes[emulated_thread] = value;
  __syncwarp();
  if (lane < warpSize) value = *(T*)emulated_lanes[emulated_thread / warpSize * warpSize + lane];
  __syncwarp();
  return value;
}
#define SHUFFLE(name, source) \
  template <class T> T name(unsigned, T value, int by, int width = warpSize) { \
    int lane = emulated_thread % warpSize; \
    return emulated_read_lane(value, source); \
  }
SHUFFLE(__shfl_sync, lane / width * width + by % width)
SHUFFLE(__shfl_xor_sync, lane ^ by)
SHUFFLE(__shfl_up_sync, lane % width < by ? lane : lane - by)
SHUFFLE(__shfl_down_sync, lane % width + by < width ? lane + by : lane)
inline int __any_sync(unsigned mask, int vote) {
  for (int by = 1; by < warpSize; by *= 2) vote |= __shfl_xor_sync(mask, vote, by);
  return vote != 0;
}

// CuPy's own headers, with every function inline, so that what a kernel does not use is not compiled.
#include <cuda_fp16.h>
#define __device__ __inline__
#define inline
#include <cupy/complex.cuh>
#include <cupy/atomics.cuh>
#include <cupy/float16.cuh>
#undef inline
#undef __device__
#define __device__

// What launching.py looks up: the sizes of a kernel's arguments, and a call that takes their addresses.
template <class Kernel> struct EmulatedSignature;
template <class... Argument> struct EmulatedSignature<void (*)(Argument...)> {
  static constexpr size_t count = sizeof...(Argument), sizes[] = {sizeof(Argument)..., 0};
  template <size_t... place> static void call(void (*kernel)(Argument...), void** at, std::index_sequence<place...>) {
    kernel(*(Argument*)at[place]...);
  }
};
#define EMULATED_ENTRY(...) \
  using Signature = EmulatedSignature<decltype(&__VA_ARGS__)>; \
  extern "C" { \
  size_t emulated_argument_count = Signature::count; \
  const size_t* emulated_argument_sizes = Signature::sizes; \
  void emulated_entry(void** at) { Signature::call(&__VA_ARGS__, at, std::make_index_sequence<Signature::count>()); } \
  }
