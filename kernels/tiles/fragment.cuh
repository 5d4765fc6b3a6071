// A warp's 16 rows of an FP32 accumulator. mma.sync and wgmma spread them over the lanes in the same way: four lanes (a
// quad) share two rows that are 8 apart, and each holds two neighbouring columns out of every 8.
#pragma once

#include "tiles/tile.cuh"

namespace kiln {

// Which of the lane's two rows holds register i, and its column relative to the lane's first.
KILN_DEVICE constexpr int fragment_half(int i) { return (i >> 1) & 1; }
KILN_DEVICE constexpr int fragment_column(int i) { return (i >> 2) * 8 + (i & 1); }

KILN_DEVICE int lane_row(int half) { return (lane_index() >> 2) + 8 * half; }
KILN_DEVICE int lane_column() { return 2 * (lane_index() & 3); }

KILN_DEVICE float quad_max(float value) {
    value = maximum(value, shuffle_xor(value, 1));
    return maximum(value, shuffle_xor(value, 2));
}

KILN_DEVICE float quad_sum(float value) {
    value += shuffle_xor(value, 1);
    return value + shuffle_xor(value, 2);
}

template <int Count>
KILN_DEVICE void clear(float (&fragment)[Count]) {
    KILN_UNROLL
    for (int i = 0; i < Count; i++)
        fragment[i] = 0;
}

// Rounds an accumulator into the left operand of the next product.
template <class T, int Count>
KILN_DEVICE void pack_operand(uint32_t (&operand)[Count / 2], const float (&fragment)[Count]) {
    KILN_UNROLL
    for (int i = 0; i < Count / 2; i++)
        operand[i] = pack_pair<T>(fragment[2 * i], fragment[2 * i + 1]);
}

// Transposes 4x4 words across a quad.
KILN_DEVICE void quad_transpose(uint32_t (&words)[4]) {
    KILN_UNROLL
    for (int distance = 1; distance <= 2; distance *= 2) {
        const bool upper = lane_index() & distance;
        KILN_UNROLL
        for (int pair = 0; pair < 2; pair++) {
            const int low = distance == 1 ? 2 * pair : pair, high = low + distance;
            const uint32_t received = shuffle_xor(upper ? words[low] : words[high], distance);
            words[low] = upper ? received : words[low];
            words[high] = upper ? words[high] : received;
        }
    }
}

// Scales one of the lane's rows and writes its first `columns` values, 16 bytes a lane. The whole warp must call it;
// a row that is not to be written has 0 columns.
template <class T, int Count>
KILN_DEVICE void store_row_vectors(T *row, int columns, const float (&fragment)[Count], int half, float factor) {
    KILN_UNROLL
    for (int group = 0; group < Count / 16; group++) {
        Words4 vector;
        KILN_UNROLL
        for (int i = 0; i < 4; i++) {
            const int first = 16 * group + 4 * i + 2 * half;
            vector.words[i] = pack_pair<T>(fragment[first] * factor, fragment[first + 1] * factor);
        }
        quad_transpose(vector.words);
        const int column = (4 * group + (lane_index() & 3)) * VECTOR;
        if (column < columns)
            *reinterpret_cast<Words4 *>(row + column) = vector;
    }
}

// The same for any address and stride.
template <class T, int Count>
KILN_DEVICE void store_row(T *row, int64_t stride, int columns, const float (&fragment)[Count], int half,
                           float factor) {
    if (!warp_any(stride != 1 || reinterpret_cast<uintptr_t>(row) % 16 != 0)) {
        store_row_vectors(row, columns, fragment, half, factor);
        return;
    }
    KILN_UNROLL
    for (int first = 2 * half; first < Count; first += 4) {
        const int column = lane_column() + fragment_column(first);
        const uint32_t pair = pack_pair<T>(fragment[first] * factor, fragment[first + 1] * factor);
        if (column < columns) {
            row[column * stride].bits = static_cast<uint16_t>(pair);
            row[(column + 1) * stride].bits = static_cast<uint16_t>(pair >> 16);
        }
    }
}

} // namespace kiln
