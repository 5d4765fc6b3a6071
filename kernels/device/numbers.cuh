// Conversions, and the special function unit's approximations. These flush subnormals to zero.
#pragma once

#include "device/threads.cuh"

namespace kiln {

// Rounds two values to nearest even. `low` comes first in memory.
template <class T>
KILN_DEVICE uint32_t pack_pair(float low, float high) {
    uint32_t pair;
    if constexpr (T::dtype == KILN_F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

KILN_DEVICE float to_float(BF16 value) { return __uint_as_float(static_cast<uint32_t>(value.bits) << 16); }

KILN_DEVICE float to_float(F16 value) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
}

KILN_DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

KILN_DEVICE float fast_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

KILN_DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

KILN_DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
KILN_DEVICE float maximum(float a, float b) { return fmaxf(a, b); }

// The largest of three, where `a` is not negative. Such floats order as integers do, and Hopper compares three at once.
KILN_DEVICE float positive_maximum(float a, float b, float c) {
    return __int_as_float(__vimax3_s32(__float_as_int(a), __float_as_int(b), __float_as_int(c)));
}

} // namespace kiln
