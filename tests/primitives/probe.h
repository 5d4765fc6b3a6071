/* Small kernels that use every primitive and write out their raw results. Built for the GPU and for the emulator. */
#ifndef KILN_TESTS_PROBE_H
#define KILN_TESTS_PROBE_H

#include "kiln/core.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { PROBE_WORDS = 1 << 17 }; /* Of the input, and of the output. */

typedef enum probe_input {
    PROBE_ANY_BITS,
    PROBE_SMALL_F16, /* Small integers, whose sums of products are exact in any order. */
    PROBE_SMALL_BF16
} probe_input;

typedef struct probe {
    const char *name;
    probe_input input;
    float tolerance; /* If not 0, the output is FP32 approximations. */
    int sm;          /* The one GPU that has these instructions, or 0. */
    kiln_status (*launch)(const uint32_t *input, uint32_t *output);
} probe;

/* Ends with one that has no name. */
KILN_API const probe *list_probes(void);

#ifdef __cplusplus
}
#endif
#endif
