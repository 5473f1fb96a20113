// The operators of reductions. 16-bit floats are handled by their bits, so that this needs neither
// cuda_fp16.h nor the operators that some programs switch off there.
#pragma once

#include "memory.cuh"

struct __half;
struct __nv_bfloat16;

namespace symheap {
namespace device {

struct Half { u16 bits; };
struct BFloat { u16 bits; };

template <class T> struct Arithmetic { using type = T; };
template <> struct Arithmetic<__half> { using type = Half; };
template <> struct Arithmetic<__nv_bfloat16> { using type = BFloat; };

// Integers. Sums and products wrap, whatever their sign.
template <class T>
SYMHEAP_FAST T combine(ReduceOp op, T a, T b) {
  switch (op) {
    case ReduceOp::And: return T(a & b);
    case ReduceOp::Or: return T(a | b);
    case ReduceOp::Xor: return T(a ^ b);
    case ReduceOp::Min: return b < a ? b : a;
    case ReduceOp::Max: return a < b ? b : a;
    case ReduceOp::Sum: return T(u64(a) + u64(b));
    default: return T(u64(a) * u64(b));
  }
}

template <class T>
SYMHEAP_FAST T combine_reals(ReduceOp op, T a, T b) {
  switch (op) {
    case ReduceOp::Min: return b < a ? b : a;
    case ReduceOp::Max: return a < b ? b : a;
    case ReduceOp::Sum: return a + b;
    default: return a * b;
  }
}

SYMHEAP_FAST float combine(ReduceOp op, float a, float b) { return combine_reals(op, a, b); }
SYMHEAP_FAST double combine(ReduceOp op, double a, double b) { return combine_reals(op, a, b); }

// A float has more than twice the precision of either 16-bit type, so rounding twice is exact.
SYMHEAP_FAST Half combine(ReduceOp op, Half a, Half b) {
  float x, y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(a.bits));
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(b.bits));
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(combine(op, x, y)));
  return result;
}

// Rounds to nearest even by hand: the instruction needs sm_80.
SYMHEAP_FAST BFloat combine(ReduceOp op, BFloat a, BFloat b) {
  const u32 bits = __float_as_uint(
      combine(op, __uint_as_float(u32(a.bits) << 16), __uint_as_float(u32(b.bits) << 16)));
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return BFloat{u16(is_nan ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

}  // namespace device
}  // namespace symheap
