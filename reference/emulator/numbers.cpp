// The GPU's conversions and special functions.
#include "emulator/numbers.hpp"

#include <cfloat>

namespace kiln::emulator {
namespace {

constexpr uint32_t CANONICAL_NAN = 0x7FFF;

uint32_t round_off(uint32_t bits, int dropped) {
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

uint32_t encode_bf16(float value) {
    return std::isnan(value) ? CANONICAL_NAN : round_off(bit_cast<uint32_t>(value), 16);
}

uint32_t encode_f16(float value) {
    const float magnitude = std::fabs(value);
    const uint32_t sign = bit_cast<uint32_t>(value) >> 16 & 0x8000;
    // Floats from 0.5 to 1 are spaced as subnormal halves are, so the addition does the rounding.
    if (magnitude < 0x1p-14F)
        return sign | (bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FF);
    if (magnitude < 65520)
        return sign | round_off(bit_cast<uint32_t>(magnitude) - 0x38000000, 13);
    return std::isnan(value) ? CANONICAL_NAN : sign | 0x7C00;
}

float flushed(float x) { return std::fabs(x) < FLT_MIN ? std::copysign(0.0F, x) : x; }

} // namespace

uint32_t pack_pair(kiln_dtype dtype, float low, float high) {
    return dtype == KILN_F16 ? encode_f16(low) | encode_f16(high) << 16 : encode_bf16(low) | encode_bf16(high) << 16;
}

float to_float(kiln_dtype dtype, uint16_t bits) { return dtype == KILN_F16 ? decode_f16(bits) : decode_bf16(bits); }

float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
float fast_log2(float x) { return std::log2(flushed(x)); }
float fast_reciprocal(float x) { return flushed(1 / flushed(x)); }

} // namespace kiln::emulator
