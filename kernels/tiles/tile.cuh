// A matrix of 16-bit values in shared memory, laid out as TMA writes it and as wgmma and ldmatrix read it.
#pragma once

#include "device/device.cuh"

namespace kiln {

constexpr int PANEL_COLUMNS = 64;
constexpr int PANEL_ROW_BYTES = 128;
constexpr int VECTOR = 8; // Elements in 16 bytes.

template <class Number>
KILN_DEVICE Number lesser(Number a, Number b) {
    return a < b ? a : b;
}

template <class Number>
KILN_DEVICE Number greater(Number a, Number b) {
    return a > b ? a : b;
}

template <class Number>
KILN_DEVICE Number clamp(Number value, Number low, Number high) {
    return lesser(greater(value, low), high);
}

KILN_DEVICE int lane_index() { return thread_index() & (WARP - 1); }

// Eight values, loaded at once from an address aligned to 16 bytes.
template <class T>
struct Vector {
    Words4 packed;

    KILN_DEVICE static Vector at(const T *first) { return {*reinterpret_cast<const Words4 *>(first)}; }
    KILN_DEVICE float operator[](int i) const {
        return to_float(T{static_cast<uint16_t>(packed.words[i / 2] >> 16 * (i % 2))});
    }
};

// Panels of 64 columns, one after another. Within a panel's row, the vectors are permuted by the row's low three bits,
// so that a column of vectors covers every bank.
template <int Rows, int Columns>
struct alignas(1024) Tile {
    static_assert(Rows % 8 == 0 && Columns % PANEL_COLUMNS == 0);
    static constexpr int PANELS = Columns / PANEL_COLUMNS;
    static constexpr int PANEL_BYTES = Rows * PANEL_ROW_BYTES;

    unsigned char bytes[PANELS * PANEL_BYTES];

    KILN_DEVICE static int offset_of(int row, int vector) {
        return (vector >> 3) * PANEL_BYTES + row * PANEL_ROW_BYTES + (((vector ^ row) & 7) << 4);
    }
};

} // namespace kiln
