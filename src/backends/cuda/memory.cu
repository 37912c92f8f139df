// Device memory, and how much of it this process holds.
#include <dlfcn.h>

#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

template <typename... Arguments>
bool nvml(void *library, const char *name, Arguments... arguments) {
    auto call = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
    return call && call(arguments...) == 0;
}

} // namespace

// CUDA reports free memory only once a context exists, and then cannot tell the context from other
// processes. The driver's management library needs none. Returns 0 where it is missing.
size_t free_without_context(int device) {
    char bus[32];
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library)
        return 0;
    struct {
        unsigned long long total, free, used;
    } bytes = {};
    if (cudaDeviceGetPCIBusId(bus, sizeof bus, device) == cudaSuccess &&
        nvml(library, "nvmlInit_v2")) {
        void *handle = nullptr;
        if (nvml(library, "nvmlDeviceGetHandleByPciBusId_v2", bus, &handle))
            nvml(library, "nvmlDeviceGetMemoryInfo", handle, &bytes);
        nvml(library, "nvmlShutdown");
    }
    dlclose(library);
    return bytes.free;
}

// When in doubt, all the memory in use counts as ours: the ceiling holds either way. The context
// lasts as long as the process, so only the first back end sees it arrive.
void measure_context(gpu &g, size_t free_before) {
    size_t available = 0, total = 0;
    check(g, cudaMemGetInfo(&available, &total));
    static const size_t context_bytes =
        (free_before > available ? moe_min(free_before, total) : total) - available;
    g.own_bytes = moe_min(context_bytes, total - available);
    g.others_bytes = total - available - g.own_bytes;
}

void memory(moe_backend *backend, size_t *used, size_t *available) {
    gpu &g = enter(backend);
    size_t total = 0;
    *available = 0;
    check(g, cudaMemGetInfo(available, &total));
    // The driver rounds blocks up and keeps page tables, so its figure is the larger one, unless
    // another process has given memory back.
    *used = moe_max(total - *available, g.others_bytes + g.own_bytes) - g.others_bytes;
}

void *allocate(moe_backend *backend, size_t bytes) {
    gpu &g = enter(backend);
    void *block = nullptr;
    // Kernels load whole aligned words, which may end after the last byte of a plane.
    if (bytes > SIZE_MAX / 2 ||
        cudaMalloc(&block, moe_round_up(moe_max(bytes, 1), DEVICE_ALIGNMENT)) != cudaSuccess)
        return nullptr;
    g.own_bytes += bytes;
    return block;
}

void release(moe_backend *backend, void *block, size_t bytes) {
    gpu &g = enter(backend);
    flush(g);
    if (block && check(g, cudaFree(block)))
        g.own_bytes -= bytes;
}

bool pin(moe_backend *backend, void *host, size_t bytes, moe_error *error) {
    enter(backend);
    cudaError_t result = cudaHostRegister(host, bytes, cudaHostRegisterMapped);
    return result == cudaSuccess ||
           moe_fail(error, MOE_ERROR_MEMORY,
                    "cannot page-lock %zu MiB for the GPU: %s; use moe_options.device = cpu",
                    moe_ceil_div(bytes, MOE_MIB), cudaGetErrorString(result));
}

void unpin(moe_backend *backend, void *host) {
    gpu &g = enter(backend);
    check(g, cudaStreamSynchronize(g.uploads));
    check(g, cudaHostUnregister(host));
}

} // namespace moe
