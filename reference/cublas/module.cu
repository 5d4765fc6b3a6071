// Lets the harness ask whether the cuBLAS references can run, before it relies on them.
#include <cuda_runtime_api.h>

// Returns NULL, or why there is no GPU to use.
extern "C" __attribute__((visibility("default"))) const char *reference_check_gpu() {
    const cudaError_t status = cudaSetDevice(0);
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
