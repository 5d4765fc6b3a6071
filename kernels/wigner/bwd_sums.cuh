// The backward's sums over an edge's channels, dwigner and dalpha, which a team adds up in shared memory.
#pragma once

#include "wigner/edge.cuh"

namespace kiln::wigner {

constexpr int MAX_ALL_ROWS = (KILN_WIGNER_MAX_DEGREE + 1) * (KILN_WIGNER_MAX_DEGREE + 1);
constexpr int NO_NODE = -1;

using Quad = Pack<float, 4>;

struct TeamShared {
    RotationRow rotation[MAX_ALL_ROWS];    // Times `rescale`.
    float gradient[MAX_ALL_ROWS * ORDERS]; // Of the rotation, before `rescale`.
    float carry;                           // Of a head that goes on in the next chunk.
};

struct Shared {
    // Each lane's part of each entry of a degree's gradient. The padding spreads the entries over the banks.
    Quad parts[MAX_ROWS * ORDERS][WARP / 4 + 1];
    float alpha_parts[WARP];
    int nodes[WARP]; // Of the window's edges.
};

KILN_DEVICE int degree_of(int row) {
    int degree = 0;
    KILN_UNROLL
    for (int l = 1; l <= KILN_WIGNER_MAX_DEGREE; l++)
        degree += row >= l * l;
    return degree;
}

// A team without an edge still takes part in the warp's barriers. An edge without a node reads nothing, and so gets
// zeros.
struct Edge {
    const wigner_params &params;
    Shared &shared;
    TeamShared &own;
    int lanes, lane;
    int64_t edge;
    int node;
    bool exists;

    [[nodiscard]] KILN_DEVICE int all_rows() const { return (params.desc.lmax + 1) * (params.desc.lmax + 1); }

    template <class T>
    KILN_DEVICE void stage_rotation() const {
        const kiln_wigner_rotation_strides &strides = params.desc.wigner;
        KILN_KEEP_ROLLED
        for (int row = lane; row < all_rows(); row += lanes) {
            const int degree = degree_of(row);
            T entries[ORDERS] = {};
            KILN_UNROLL
            for (int m = 0; m < ORDERS; m++) {
                if (node != NO_NODE && has_order(degree, m))
                    entries[m] = elements<T>(
                        params.args.wigner)[edge * strides.edge + rotation_offset(params, strides, degree, row, m)];
                own.gradient[row * ORDERS + m] = 0;
            }
            const float r =
                node != NO_NODE ? elements<float>(params.args.rescale)[row * params.desc.rescale_stride] : 0;
            own.rotation[row] = {{r * widen(entries[0]), r * widen(entries[1]), r * widen(entries[2])}, r};
        }
        sync_warp();
    }

    KILN_DEVICE void add_parts(int degree) const {
        sync_warp();
        KILN_KEEP_ROLLED
        for (int entry = lane; entry < (2 * degree + 1) * ORDERS; entry += lanes) {
            const Quad *parts = shared.parts[entry] + (thread_index() - lane) / 4;
            float sums[4] = {};
            KILN_UNROLL
            for (int i = 0; i < WARP / 4; i++) {
                if (i % 2 == 0 && i * 4 >= lanes)
                    break;
                const Quad quad = parts[i];
                KILN_UNROLL
                for (int c = 0; c < 4; c++)
                    sums[c] += quad[c];
            }
            own.gradient[degree * degree * ORDERS + entry] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
        }
        sync_warp(); // The next degree overwrites the parts.
    }

    // The last lane of each head in this chunk adds up that head's parts.
    template <class T>
    KILN_DEVICE void write_dalpha(const Place &place, float part) const {
        const int before = place.pack % params.packs_per_head;
        const bool ends_head = before + 1 == params.packs_per_head;
        float sum = before > lane ? own.carry : 0;
        shared.alpha_parts[thread_index()] = part;
        sync_warp();
        if (exists && !place.is_idle && (ends_head || lane + 1 == lanes)) {
            for (int back = lesser(before, lane); back >= 0; back--)
                sum += shared.alpha_parts[thread_index() - back];
            const kiln_wigner_weight_strides &strides = params.desc.dalpha;
            if (ends_head)
                elements<T>(params.args.dalpha)[edge * strides.edge + place.in(strides)] = narrow<T>(sum);
            else
                own.carry = sum;
        }
        sync_warp(); // The next chunk reads the carry.
    }

    template <class T>
    [[nodiscard]] KILN_DEVICE T gradient(int row, int m) const {
        return narrow<T>(own.gradient[row * ORDERS + m] * own.rotation[row].rescale);
    }

    template <class T>
    KILN_DEVICE void write_packed_dwigner() const {
        const kiln_wigner_rotation_strides &strides = params.desc.dwigner;
        T *dwigner = elements<T>(params.args.dwigner) + edge * strides.edge;
        KILN_KEEP_ROLLED
        for (int row = lane; row < all_rows(); row += lanes) {
            const int degree = degree_of(row);
            KILN_UNROLL
            for (int m = 0; m < ORDERS; m++)
                if (has_order(degree, m))
                    dwigner[rotation_offset(params, strides, degree, row, m)] = gradient<T>(row, m);
        }
    }

    // A lane takes a column, which within one degree holds one order's gradient or zeros.
    template <class T>
    KILN_DEVICE void write_dense_dwigner() const {
        const kiln_wigner_rotation_strides &strides = params.desc.dwigner;
        KILN_KEEP_ROLLED
        for (int column = lane; column < all_rows(); column += lanes) {
            T *entry = elements<T>(params.args.dwigner) + edge * strides.edge + column * strides.col;
            KILN_KEEP_ROLLED
            for (int degree = 0, row = 0; degree <= params.desc.lmax; degree++) {
                const int order = column - degree * (degree + 1), m = order == 1 ? 2 : -order;
                const bool is_used = order >= -1 && order <= 1 && has_order(degree, m);
                KILN_KEEP_ROLLED
                for (; row < (degree + 1) * (degree + 1); row++, entry += strides.row)
                    *entry = is_used ? gradient<T>(row, m) : T{};
            }
        }
    }
};

} // namespace kiln::wigner
