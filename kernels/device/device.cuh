// Everything that a kernel may ask of the GPU. The emulator replaces this one header.
#pragma once

#include "device/copy.cuh"
#include "device/mbarrier.cuh"
#include "device/mma.cuh"
#include "device/numbers.cuh"
#include "device/threads.cuh"
#include "device/wgmma.cuh"
