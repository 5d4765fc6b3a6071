#include "device/runtime.h"

namespace {

__device__ __align__(1024) unsigned char landing[KILN_LANDING_BYTES];

} // namespace

const void *kiln_landing_symbol() { return landing; }
