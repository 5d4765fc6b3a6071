// Shared-memory barriers with phases and byte counts, sm_90.
#pragma once

#include "device/threads.cuh"

namespace kiln {

KILN_DEVICE void mbarrier_init(Mbarrier &barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(arrivals) : "memory");
}

// Makes this thread's shared-memory writes, barrier set-up included, visible to TMA and wgmma.
KILN_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KILN_DEVICE void mbarrier_arrive(Mbarrier &barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

// A predicate and not a branch: after a divergent branch, ptxas stops keeping a loop's state in uniform registers.
KILN_DEVICE void mbarrier_arrive_if(Mbarrier &barrier, bool condition) {
    asm volatile("{\n"
                 ".reg .pred arrives;\n"
                 "setp.ne.u32 arrives, %1, 0;\n"
                 "@arrives mbarrier.arrive.shared::cta.b64 _, [%0];\n"
                 "}" ::"r"(shared_address(&barrier)),
                 "r"(static_cast<int>(condition))
                 : "memory");
}

// Arrives, and keeps the phase open until copies have delivered `bytes`.
KILN_DEVICE void mbarrier_arrive_expecting(Mbarrier &barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)), "r"(bytes)
                 : "memory");
}

// Waits for the phase of this parity to end. Traps after 4 seconds, so that a fault cannot hang the GPU; only a wait
// that misses its first try reads the clock.
KILN_DEVICE void mbarrier_wait(Mbarrier &barrier, int parity, CallSite = CallSite::here()) {
    asm volatile("{\n"
                 ".reg .pred done, in_time;\n"
                 ".reg .u32 start, waited;\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@done bra DONE;\n"
                 "mov.u32 start, %%globaltimer_lo;\n"
                 "RETRY:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@done bra DONE;\n"
                 "mov.u32 waited, %%globaltimer_lo;\n"
                 "sub.u32 waited, waited, start;\n"
                 "setp.lt.u32 in_time, waited, 4000000000;\n"
                 "@in_time bra RETRY;\n"
                 "trap;\n"
                 "DONE:\n"
                 "}" ::"r"(shared_address(&barrier)),
                 "r"(parity)
                 : "memory");
}

} // namespace kiln
