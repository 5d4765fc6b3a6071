// GPU memory between unmapped addresses, and pinned memory to fill it from. device.h describes the functions.
#pragma once

#include "devices/device.h"

namespace cuda_memory {

// Returns the size of a page, or 0 if the driver cannot map single pages.
int64_t open();
char *map(int64_t bytes, const byte_range *ranges, int64_t count);
char *stage(int64_t bytes);
void release();

} // namespace cuda_memory
