// Asynchronous warpgroup matrix products, sm_90a.
#pragma once

#include "device/threads.cuh"

namespace kiln {

// `panel_bytes` is the distance between panels of 64 columns. Only a transposed operand uses it.
KILN_DEVICE WgmmaOperand wgmma_operand(const void *shared, int panel_bytes) {
    return {(shared_address(shared) & 0x3FFFF) >> 4 | static_cast<uint32_t>(panel_bytes) >> 4 << 16};
}

KILN_DEVICE uint64_t wgmma_descriptor(WgmmaOperand operand) {
    constexpr uint64_t SWIZZLE_128 = 1ULL << 62, EIGHT_ROWS_APART = (1024ULL >> 4) << 32;
    return SWIZZLE_128 | EIGHT_ROWS_APART | operand.bits;
}

// Orders this warp's register writes before the products that follow.
KILN_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most `Pending` of the newest committed groups are unfinished.
template <int Pending>
KILN_DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of these registers across a fence or a wait.
template <int Count>
KILN_DEVICE void pin_registers(float (&registers)[Count]) {
    KILN_UNROLL
    for (int i = 0; i < Count; i++)
        asm volatile("" : "+f"(registers[i])::"memory");
}

template <int Count>
KILN_DEVICE void pin_registers(uint32_t (&registers)[Count]) {
    KILN_UNROLL
    for (int i = 0; i < Count; i++)
        asm volatile("" : "+r"(registers[i])::"memory");
}

// PTX names every accumulator, so each width of N needs its own operand list. Each line adds 16 columns.
// clang-format off
#define KILN_EIGHT(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3]), c(d[i + 4]), c(d[i + 5]), c(d[i + 6]), c(d[i + 7])
#define KILN_VALUES_16(c) KILN_EIGHT(c, 0)
#define KILN_VALUES_32(c) KILN_VALUES_16(c), KILN_EIGHT(c, 8)
#define KILN_VALUES_48(c) KILN_VALUES_32(c), KILN_EIGHT(c, 16)
#define KILN_VALUES_64(c) KILN_VALUES_48(c), KILN_EIGHT(c, 24)
#define KILN_VALUES_80(c) KILN_VALUES_64(c), KILN_EIGHT(c, 32)
#define KILN_VALUES_96(c) KILN_VALUES_80(c), KILN_EIGHT(c, 40)
#define KILN_VALUES_112(c) KILN_VALUES_96(c), KILN_EIGHT(c, 48)
#define KILN_VALUES_128(c) KILN_VALUES_112(c), KILN_EIGHT(c, 56)
#define KILN_VALUES_144(c) KILN_VALUES_128(c), KILN_EIGHT(c, 64)
#define KILN_VALUES_160(c) KILN_VALUES_144(c), KILN_EIGHT(c, 72)
#define KILN_VALUES_176(c) KILN_VALUES_160(c), KILN_EIGHT(c, 80)
#define KILN_VALUES_192(c) KILN_VALUES_176(c), KILN_EIGHT(c, 88)
#define KILN_VALUES_208(c) KILN_VALUES_192(c), KILN_EIGHT(c, 96)
#define KILN_VALUES_224(c) KILN_VALUES_208(c), KILN_EIGHT(c, 104)
#define KILN_VALUES_240(c) KILN_VALUES_224(c), KILN_EIGHT(c, 112)
#define KILN_VALUES_256(c) KILN_VALUES_240(c), KILN_EIGHT(c, 120)
#define KILN_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define KILN_NAMES_32 KILN_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define KILN_NAMES_48 KILN_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define KILN_NAMES_64 KILN_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define KILN_NAMES_80 KILN_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define KILN_NAMES_96 KILN_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define KILN_NAMES_112 KILN_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define KILN_NAMES_128 KILN_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define KILN_NAMES_144 KILN_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define KILN_NAMES_160 KILN_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define KILN_NAMES_176 KILN_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define KILN_NAMES_192 KILN_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define KILN_NAMES_208 KILN_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define KILN_NAMES_224 KILN_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define KILN_NAMES_240 KILN_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define KILN_NAMES_256 KILN_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define KILN_WGMMA(N, type) "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." type "." type " {" KILN_NAMES_##N "}, "

#define KILN_WGMMA_SHARED(N, type, constraint, accumulate, i0, i1)                                                     \
    asm volatile(KILN_WGMMA(N, type) "%" #i0 ", %" #i1 ", " #accumulate ", 1, 1, 0, 0;"                                \
                 : KILN_VALUES_##N(constraint) : "l"(wgmma_descriptor(a)), "l"(wgmma_descriptor(b)))

#define KILN_WGMMA_REGISTERS(N, type, i0, i1, i2, i3, i4)                                                              \
    asm volatile(KILN_WGMMA(N, type) "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", 1, 1, 1, 1;"                 \
                 : KILN_VALUES_##N("+f") : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(wgmma_descriptor(b)))

// wgmma_shared:    d (64xN) = [d +] a (64x16) times the transpose of b (Nx16), both in shared memory.
// wgmma_registers: d (64xN) += a (64x16, in registers) times b (16xN, in shared memory).
#define KILN_DEFINE_WGMMA(N, i0, i1, i2, i3, i4)                                                                       \
    template <class T, bool Accumulate>                                                                                \
    KILN_DEVICE void wgmma_shared(float (&d)[N / 2], WgmmaOperand a, WgmmaOperand b) {                                 \
        if constexpr (T::dtype == KILN_F16 && Accumulate) KILN_WGMMA_SHARED(N, "f16", "+f", 1, i0, i1);                \
        else if constexpr (T::dtype == KILN_F16) KILN_WGMMA_SHARED(N, "f16", "=f", 0, i0, i1);                         \
        else if constexpr (Accumulate) KILN_WGMMA_SHARED(N, "bf16", "+f", 1, i0, i1);                                  \
        else KILN_WGMMA_SHARED(N, "bf16", "=f", 0, i0, i1);                                                            \
    }                                                                                                                  \
    template <class T>                                                                                                 \
    KILN_DEVICE void wgmma_registers(float (&d)[N / 2], const uint32_t *a, WgmmaOperand b) {                           \
        if constexpr (T::dtype == KILN_F16) KILN_WGMMA_REGISTERS(N, "f16", i0, i1, i2, i3, i4);                        \
        else KILN_WGMMA_REGISTERS(N, "bf16", i0, i1, i2, i3, i4);                                                      \
    }

KILN_DEFINE_WGMMA(16, 8, 9, 10, 11, 12)
KILN_DEFINE_WGMMA(32, 16, 17, 18, 19, 20)
KILN_DEFINE_WGMMA(48, 24, 25, 26, 27, 28)
KILN_DEFINE_WGMMA(64, 32, 33, 34, 35, 36)
KILN_DEFINE_WGMMA(80, 40, 41, 42, 43, 44)
KILN_DEFINE_WGMMA(96, 48, 49, 50, 51, 52)
KILN_DEFINE_WGMMA(112, 56, 57, 58, 59, 60)
KILN_DEFINE_WGMMA(128, 64, 65, 66, 67, 68)
KILN_DEFINE_WGMMA(160, 80, 81, 82, 83, 84)
KILN_DEFINE_WGMMA(176, 88, 89, 90, 91, 92)
KILN_DEFINE_WGMMA(192, 96, 97, 98, 99, 100)
KILN_DEFINE_WGMMA(256, 128, 129, 130, 131, 132)
// clang-format on

} // namespace kiln
