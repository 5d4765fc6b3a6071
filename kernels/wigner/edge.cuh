// An edge's operands, as both directions read them. Degrees do not mix: degree l turns three rows of x, for m = 0, -1
// and +1, into the 2l + 1 rows from l^2. So a kernel holds one degree at a time, and lmax is a run-time number.
#pragma once

#include <type_traits>

#include "device/device.cuh"
#include "device/streaming.cuh"
#include "tiles/tile.cuh"
#include "wigner/kernels.h"

namespace kiln::wigner {

constexpr int ORDERS = 3;
constexpr int MAX_ROWS = 2 * KILN_WIGNER_MAX_DEGREE + 1; // Of one degree.

// Degree 0 has only m = 0.
KILN_DEVICE bool has_order(int degree, int m) { return m == 0 || degree > 0; }

template <class T>
KILN_DEVICE float widen(T value) {
    if constexpr (std::is_same_v<T, float>)
        return value;
    else
        return to_float(value);
}

template <class T>
KILN_DEVICE T narrow(float value) {
    if constexpr (std::is_same_v<T, float>)
        return value;
    else
        return {static_cast<uint16_t>(pack_pair<T>(value, 0))};
}

template <class T, int Width>
struct alignas(sizeof(T) * Width) Pack {
    T channels[Width];

    KILN_DEVICE float operator[](int i) const { return widen(channels[i]); }

    KILN_DEVICE static Pack of(const float (&values)[Width], float factor) {
        Pack pack;
        KILN_UNROLL
        for (int i = 0; i < Width; i++)
            pack.channels[i] = narrow<T>(values[i] * factor);
        return pack;
    }
};

// The channels that a lane takes. A lane past the last pack is idle, and points at the last.
struct Place {
    int pack, focus, head, channel; // The last two count within the focus stream.
    bool is_idle;

    KILN_DEVICE Place(const wigner_params &params, int wanted, int width)
        : pack(lesser(wanted, params.packs - 1)), focus(pack / params.packs_per_focus),
          head(pack % params.packs_per_focus / params.packs_per_head), channel(pack % params.packs_per_focus * width),
          is_idle(wanted >= params.packs) {}

    [[nodiscard]] KILN_DEVICE int64_t in(const kiln_wigner_feature_strides &strides) const {
        return focus * strides.focus + channel * strides.channel;
    }

    [[nodiscard]] KILN_DEVICE int64_t in(const kiln_wigner_weight_strides &strides) const {
        return focus * strides.focus + head * strides.head;
    }
};

template <class T>
KILN_DEVICE T *elements(const kiln_buffer &buffer) {
    return static_cast<T *>(buffer.data);
}

KILN_DEVICE int feature_row(const wigner_params &params, int degree, int m) { return m * params.desc.lmax + degree; }

// Where, in an edge's rotation or its gradient, `row` of all D meets order m of that row's degree.
KILN_DEVICE int64_t rotation_offset(const wigner_params &params, const kiln_wigner_rotation_strides &strides,
                                    int degree, int row, int m) {
    const int all_rows = (params.desc.lmax + 1) * (params.desc.lmax + 1);
    const int dense_column = degree * (degree + 1) + (m == 2 ? 1 : -m);
    const int column = params.desc.layout == KILN_WIGNER_PACKED ? m * (all_rows - 1) + row : dense_column;
    return row * strides.row + column * strides.col;
}

// A row of a rotation, as one load from shared memory.
struct alignas(16) RotationRow {
    float of[ORDERS];
    float rescale;
};

template <class T, int Width>
KILN_DEVICE Pack<T, Width> *pack_at(const kiln_buffer &buffer, int64_t element) {
    return reinterpret_cast<Pack<T, Width> *>(elements<T>(buffer) + element);
}

template <class T, int Width>
KILN_DEVICE void weigh(const Pack<T, Width> (&x)[ORDERS], float alpha, float (&weighted)[ORDERS][Width]) {
    KILN_UNROLL
    for (int m = 0; m < ORDERS; m++) {
        KILN_UNROLL
        for (int c = 0; c < Width; c++)
            weighted[m][c] = alpha * x[m][c];
    }
}

// Unrolled, so that a row may index registers. A degree has an odd number of rows, which halves the branches.
template <class Visit>
KILN_DEVICE void for_each_row(int rows, Visit visit) {
    KILN_UNROLL
    for (int row = 0; row < MAX_ROWS; row++) {
        if (row % 2 == 1 && row >= rows)
            break;
        visit(row);
    }
}

// Picks among a kernel's instances, which `Of<T, Width>::entry()` gives.
// Static, since gcc merges instantiations on templates of one name in two files' anonymous namespaces.
template <template <class, int> class Of, int Width>
static const void *entry_of_width(kiln_dtype dtype) {
    return dtype == KILN_F32   ? Of<float, Width>::entry()
           : dtype == KILN_F16 ? Of<F16, Width>::entry()
                               : Of<BF16, Width>::entry();
}

template <template <class, int> class Of>
static const void *entry_for(kiln_dtype dtype, int width) {
    return width == WIGNER_WIDE ? entry_of_width<Of, WIGNER_WIDE>(dtype) : entry_of_width<Of, 1>(dtype);
}

} // namespace kiln::wigner
