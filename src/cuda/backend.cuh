// What the files of the CUDA back end share on the host.
#pragma once

#include <initializer_list>
#include <type_traits>

#include <cuda_runtime.h>

extern "C" {
#include "base/buffer.h"
#include "base/numbers.h"
#include "cuda/cuda.h"
#include "ops/picked.h"
#include "ops/view.h"
}

namespace moe {

constexpr unsigned WARP = 32;
constexpr unsigned THREADS = 256; // of a block, unless its kernel says otherwise
constexpr size_t DEVICE_ALIGNMENT = 256;

// Pageable host data passes through a few pinned buffers, used in turn.
struct staging_ring {
    static constexpr size_t BUFFERS = 4, BUFFER_BYTES = MOE_MIB;
    char *bytes;
    cudaEvent_t drained[BUFFERS];
    size_t current, used;
};

// The latest tickets of one stream.
struct ticket_ring {
    static constexpr size_t EVENTS = 256;
    cudaEvent_t events[EVENTS];
    moe_ticket issued, done;
};

// The step's spans, with their page tables, in device memory.
struct span_table {
    const moe_span *spans;
    unsigned count;
};

struct gpu {
    moe_backend base;
    moe_fault fault;

    int device;
    unsigned multiprocessors;
    size_t shared_limit; // the most shared memory that a block may have
    size_t own_bytes;    // of device memory: the context and the blocks handed out
    size_t others_bytes; // what other processes held at the start

    cudaStream_t compute, uploads;
    staging_ring staging;
    ticket_ring marks, uploaded;
    bool unmarked; // work has been issued since the last mark

    char *span_memory, *scratch; // the two parts of the workspace
    size_t span_bytes, scratch_bytes;
    moe_buffer tables; // where tables for the device are put together

    span_table step;
    size_t longest_span, positions; // the most rows of a span, and the longest sequence
};

// The current device belongs to the thread, and any thread may call.
inline gpu &enter(moe_backend *backend) {
    gpu &g = *reinterpret_cast<gpu *>(backend);
    cudaSetDevice(g.device);
    return g;
}

bool check(gpu &g, cudaError_t error);
// Whether a need is within what the workspace or a kernel allows. If not, the step fails.
bool fits(gpu &g, size_t needed, size_t most, const char *what);

template <typename T> struct exactly { using type = T; };

struct launch_shape {
    dim3 grid, block = THREADS;
    size_t shared_bytes = 0;
};

// After a failure nothing more is launched, since tables in device memory may be stale.
template <typename... Parameters>
void launch_on(gpu &g, cudaStream_t stream, void (*kernel)(Parameters...), launch_shape shape,
               typename exactly<Parameters>::type... arguments) {
    if (moe_failed(&g.fault) || !shape.grid.x || !shape.grid.y || !shape.grid.z)
        return;
    void *addresses[] = {&arguments...};
    check(g,
          cudaLaunchKernel(kernel, shape.grid, shape.block, addresses, shape.shared_bytes, stream));
}

template <typename Kernel, typename... Arguments>
void launch(gpu &g, Kernel kernel, launch_shape shape, const Arguments &...arguments) {
    g.unmarked = true;
    launch_on(g, g.compute, kernel, shape, arguments...);
}

inline unsigned blocks_for(size_t items, size_t each) {
    return unsigned(moe_ceil_div(items, each));
}

// The driver would load a kernel at its first launch. Each file loads its own at the start
// instead, so that the memory they take is known before the budget is shared out.
void load_kernel(gpu &g, const void *kernel);
template <typename... Kernels> void load_kernels(gpu &g, Kernels... kernels) {
    (load_kernel(g, reinterpret_cast<const void *>(kernels)), ...);
}

} // namespace moe
