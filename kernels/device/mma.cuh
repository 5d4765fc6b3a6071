// Warp-wide matrix instructions, sm_80 and later.
#pragma once

#include "device/threads.cuh"

namespace kiln {

// Loads four 8x8 matrices of 16-bit values. Lanes 8i to 8i+7 give the row addresses of matrix i.
template <bool Transposed>
KILN_DEVICE void load_matrices(uint32_t (&m)[4], const void *row) {
    if constexpr (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(row))
                     : "memory");
}

#define KILN_MMA_16X8(type, d, a, b)                                                                                   \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                                 \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                              \
        : "+f"((d)[0]), "+f"((d)[1]), "+f"((d)[2]), "+f"((d)[3])                                                       \
        : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "r"((b)[0]), "r"((b)[1]))

// d[0..7] += a (16x16) times b (16x16). b[0..1] hold columns 0 to 7 and b[2..3] columns 8 to 15.
template <class T>
KILN_DEVICE void mma_16x16(float *d, const uint32_t *a, const uint32_t *b) {
    if constexpr (T::dtype == KILN_F16) {
        KILN_MMA_16X8("f16", d, a, b);
        KILN_MMA_16X8("f16", d + 4, a, b + 2);
    } else {
        KILN_MMA_16X8("bf16", d, a, b);
        KILN_MMA_16X8("bf16", d + 4, a, b + 2);
    }
}

#undef KILN_MMA_16X8

} // namespace kiln
