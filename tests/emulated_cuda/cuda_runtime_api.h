/* The little of the CUDA runtime that the examples use, so that they also run on the emulator. */
#ifndef KILN_TESTS_EMULATED_CUDA_H
#define KILN_TESTS_EMULATED_CUDA_H

#include <stdlib.h>

#include "emulator/emulator.h"

typedef enum cudaError { cudaSuccess, cudaErrorUnknown } cudaError_t;
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };

static inline cudaError_t cudaMalloc(void **memory, size_t bytes) {
    *memory = malloc(bytes);
    return *memory ? cudaSuccess : cudaErrorUnknown;
}

static inline cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    (void)kind;
    emu_copy(to, from, bytes, NULL);
    return emu_synchronize(NULL) == EMU_NO_FAULT ? cudaSuccess : cudaErrorUnknown;
}

static inline const char *cudaGetErrorString(cudaError_t error) { return error ? emu_fault_message() : "no error"; }

#endif
