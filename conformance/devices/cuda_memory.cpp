#include "devices/cuda_memory.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <vector>

namespace cuda_memory {
namespace {

constexpr int64_t MOAT_BYTES = int64_t{64} << 20, POOL_BYTES = int64_t{32} << 20, STAGE_ALIGNMENT = 256;

// Found at run time, so that the module loads on a machine without a driver and can say so.
struct Driver {
    decltype(&cuMemGetAllocationGranularity) granularity;
    decltype(&cuMemAddressReserve) reserve;
    decltype(&cuMemAddressFree) unreserve;
    decltype(&cuMemCreate) create;
    decltype(&cuMemRelease) release;
    decltype(&cuMemMap) map;
    decltype(&cuMemUnmap) unmap;
    decltype(&cuMemSetAccess) set_access;
} driver;

struct Reservation {
    CUdeviceptr start;
    int64_t bytes;
    std::vector<byte_range> mapped;

    [[nodiscard]] char *buffer() const { return reinterpret_cast<char *>(start + MOAT_BYTES); }
};

CUmemAllocationProp properties;
int64_t page_bytes;

// Mapping takes far longer than a case, so buffers of one page are kept.
std::vector<Reservation> kept, temporary;
size_t kept_in_use;
char *pool;
int64_t pool_used;
std::vector<void *> large_stages;

template <class Function>
bool find(Function &function, const char *name) {
    return cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void **>(&function), 12000, cudaEnableDefault,
                                            nullptr) == cudaSuccess &&
           function;
}

bool back(Reservation &reservation, byte_range range) {
    const CUdeviceptr address = reservation.start + MOAT_BYTES + range.start;
    const size_t bytes = range.end - range.start;
    CUmemGenericAllocationHandle handle = 0;
    if (driver.create(&handle, bytes, &properties, 0) != CUDA_SUCCESS)
        return false;
    const bool is_mapped = driver.map(address, bytes, 0, handle, 0) == CUDA_SUCCESS;
    driver.release(handle);
    if (is_mapped)
        reservation.mapped.push_back(range);
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return is_mapped && driver.set_access(address, bytes, &access, 1) == CUDA_SUCCESS;
}

char *map_anew(int64_t bytes, const byte_range *ranges, int64_t count) {
    Reservation reservation = {0, bytes + 2 * MOAT_BYTES, {}};
    if (driver.reserve(&reservation.start, reservation.bytes, 0, 0, 0) != CUDA_SUCCESS)
        return nullptr;
    temporary.push_back(reservation);
    for (int64_t i = 0; i < count; i++)
        if (!back(temporary.back(), ranges[i]))
            return nullptr;
    return reservation.buffer();
}

} // namespace

int64_t open() {
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    size_t granularity = 0;
    if (find(driver.granularity, "cuMemGetAllocationGranularity") && find(driver.reserve, "cuMemAddressReserve") &&
        find(driver.unreserve, "cuMemAddressFree") && find(driver.create, "cuMemCreate") &&
        find(driver.release, "cuMemRelease") && find(driver.map, "cuMemMap") && find(driver.unmap, "cuMemUnmap") &&
        find(driver.set_access, "cuMemSetAccess") &&
        driver.granularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS &&
        cudaMallocHost(reinterpret_cast<void **>(&pool), POOL_BYTES) == cudaSuccess)
        page_bytes = static_cast<int64_t>(granularity);
    return page_bytes;
}

char *map(int64_t bytes, const byte_range *ranges, int64_t count) {
    if (bytes > page_bytes)
        return map_anew(bytes, ranges, count);
    if (kept_in_use == kept.size()) {
        const byte_range whole = {0, page_bytes};
        if (!map_anew(page_bytes, &whole, 1))
            return nullptr;
        kept.push_back(temporary.back());
        temporary.pop_back();
    }
    return kept[kept_in_use++].buffer();
}

char *stage(int64_t bytes) {
    if (bytes <= POOL_BYTES - pool_used) {
        char *start = pool + pool_used;
        pool_used += (bytes + STAGE_ALIGNMENT - 1) / STAGE_ALIGNMENT * STAGE_ALIGNMENT;
        return start;
    }
    void *memory = nullptr;
    if (cudaMallocHost(&memory, bytes) != cudaSuccess) {
        cudaGetLastError();
        return nullptr;
    }
    large_stages.push_back(memory);
    return static_cast<char *>(memory);
}

void release() {
    for (const Reservation &reservation : temporary) {
        for (const byte_range &range : reservation.mapped)
            driver.unmap(reservation.start + MOAT_BYTES + range.start, range.end - range.start);
        driver.unreserve(reservation.start, reservation.bytes);
    }
    for (void *memory : large_stages)
        cudaFreeHost(memory);
    temporary.clear();
    large_stages.clear();
    kept_in_use = 0;
    pool_used = 0;
}

} // namespace cuda_memory
