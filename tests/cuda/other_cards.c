// Makes the GPU at hand pose as the cards and hosts that people own, in programs that are linked
// with --wrap for the calls below. $MOESTREAM_POSE lists any of these:
//
//   small     28 multiprocessors and 99 KB of shared memory, as an RTX 3060 has
//   wsl       pinned memory has another address on the device
//   pin=MIB   no more than that can be pinned
//   slow-bus  uploads take four times as long
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/numbers.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(cudaDeviceGetAttribute);
WRAPPED(cudaHostRegister);
WRAPPED(cudaHostUnregister);
WRAPPED(cudaHostGetDevicePointer);

static const char *pose(const char *word) {
    const char *list = getenv("MOESTREAM_POSE");
    return list ? strstr(list, word) : NULL;
}

cudaError_t __wrap_cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int device) {
    cudaError_t result = __real_cudaDeviceGetAttribute(value, which, device);
    if (pose("small") && which == cudaDevAttrMultiProcessorCount)
        *value = 28;
    if (pose("small") && which == cudaDevAttrMaxSharedMemoryPerBlockOptin)
        *value = 99 << 10;
    if (pose("wsl") && which == cudaDevAttrCanUseHostPointerForRegisteredMem)
        *value = 0;
    return result;
}

typedef struct {
    char *host, *pinned;
    size_t bytes;
} region;

static region regions[64];

// The one that holds `host`, or else a vacant one.
static region *region_of(const char *host) {
    region *vacant = NULL;
    for (region *r = regions; r < regions + MOE_COUNT(regions); r++) {
        if (host >= r->host && host < r->host + r->bytes)
            return r;
        vacant = r->bytes ? vacant : r;
    }
    return vacant;
}

// Only a shared mapping can be given a second address. The device then knows no other.
cudaError_t __wrap_cudaHostRegister(void *host, size_t bytes, unsigned flags) {
    size_t total = bytes;
    for (size_t i = 0; i < MOE_COUNT(regions); i++)
        total += regions[i].bytes;
    if (pose("pin=") && total > strtoull(pose("pin=") + strlen("pin="), NULL, 10) * MOE_MIB)
        return cudaErrorMemoryAllocation;
    void *second = pose("wsl") ? mremap(host, 0, bytes, MREMAP_MAYMOVE) : MAP_FAILED;
    region made = {host, second == MAP_FAILED ? host : second, bytes};
    cudaError_t result = __real_cudaHostRegister(made.pinned, bytes, flags);
    if (result == cudaSuccess)
        *region_of(host) = made;
    return result;
}

cudaError_t __wrap_cudaHostUnregister(void *host) {
    region *r = region_of(host);
    cudaError_t result = __real_cudaHostUnregister(r->pinned);
    if (r->pinned != r->host)
        munmap(r->pinned, r->bytes);
    *r = (region){0};
    return result;
}

cudaError_t __wrap_cudaHostGetDevicePointer(void **device, void *host, unsigned flags) {
    const region *r = region_of(host);
    return __real_cudaHostGetDevicePointer(
        device, r->bytes ? r->pinned + ((char *)host - r->host) : host, flags);
}

#if CUDART_VERSION >= 13000
WRAPPED(cudaMemcpyBatchAsync);

cudaError_t __wrap_cudaMemcpyBatchAsync(void *const *to, const void *const *from,
                                        const size_t *bytes, size_t count,
                                        struct cudaMemcpyAttributes *how, size_t *firsts,
                                        size_t kinds, cudaStream_t stream) {
    cudaError_t result = pose("wsl") ? cudaErrorIllegalAddress : cudaSuccess;
    for (int left = pose("slow-bus") ? 4 : 1; left && result == cudaSuccess; left--)
        result = __real_cudaMemcpyBatchAsync(to, from, bytes, count, how, firsts, kinds, stream);
    return result;
}
#endif
// NOLINTEND(bugprone-reserved-identifier)
