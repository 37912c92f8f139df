// What the files of the CUDA back end share on the host.
#pragma once

#include <initializer_list>
#include <type_traits>

#include <string.h>

#include "backends/cuda/chain.cuh"
#include "backends/cuda/queue.cuh"

extern "C" {
#include "backends/cuda/cuda.h"
#include "base/buffer.h"
#include "base/numbers.h"
#include "ops/selected_groups.h"
#include "ops/sliding_window.h"
#include "ops/view.h"
}

namespace moe {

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

// Times one upload in a few.
struct upload_clock {
    cudaEvent_t start, end;
    moe_ticket ticket; // of the one that is being timed, or 0
    size_t ticket_bytes;
    double seconds, bytes; // fading sums
};

struct gpu {
    moe_backend base;
    moe_error error;

    int device;
    unsigned multiprocessors;
    size_t shared_limit;   // the most shared memory that a block may have
    bool shares_addresses; // pinned memory has the same address on the device, unlike under WSL2
    size_t own_bytes;      // of device memory: the context and the blocks handed out
    size_t others_bytes;   // what other processes held at the start

    cudaStream_t compute, uploads;
    staging_ring staging;
    ticket_ring marks, uploaded;
    upload_clock clock;
    bool unmarked;      // work has been issued since the last mark
    moe_ticket awaited; // the last upload that the ops wait for
    launch_queue queue;
    open_chain open;

    char *span_memory, *scratch; // the two parts of the workspace
    size_t span_bytes, scratch_bytes;
    moe_buffer tables; // where tables for the device are put together

    span_table step;
    size_t longest_span, positions; // the most rows of a span, and the longest sequence
    size_t stale_slots;             // the most of a span, for a window of any size
};

// The current device belongs to the thread, and any thread may call.
inline gpu &enter(moe_backend *backend) {
    gpu &g = *reinterpret_cast<gpu *>(backend);
    cudaSetDevice(g.device);
    return g;
}

bool check(gpu &g, cudaError_t result);
// Whether a need is within what the workspace allows. If not, the step fails.
bool fits(gpu &g, size_t needed, size_t most, const char *what);
// The same for a limit of a kernel. The op's entry in shape_checks.cu must find it too.
bool supports(gpu &g, size_t needed, size_t most, const char *what);

template <typename T> struct exactly { using type = T; };

// Adds a launch to the queue. Its kernel must call await_earlier.
template <typename... Parameters>
void record(gpu &g, void (*kernel)(Parameters...), launch_shape shape,
            const typename exactly<Parameters>::type &...arguments) {
    static_assert(sizeof...(Parameters) <= launch_record::MOST_ARGUMENTS);
    if (!shape.grid.x || !shape.grid.y || !shape.grid.z)
        return;
    struct {
        launch_record head;
        char arguments[(((sizeof(Parameters) + 15) / 16) + ...) * 16];
    } whole = {{reinterpret_cast<const void *>(kernel), shape, sizeof(launch_record), {}, 0}, {}};
    auto add = [&](const auto &argument) {
        memcpy(reinterpret_cast<char *>(&whole) + whole.head.bytes, &argument, sizeof argument);
        whole.head.offsets[whole.head.argument_count++] = uint16_t(whole.head.bytes);
        whole.head.bytes += uint32_t(moe_round_up(sizeof argument, 16));
    };
    (add(arguments), ...);
    enqueue(g, &whole.head);
}

template <typename Kernel, typename... Arguments>
void launch(gpu &g, Kernel kernel, launch_shape shape, const Arguments &...arguments) {
    end_chain(g);
    record(g, kernel, shape, arguments...);
}

// Whether all of a launch's blocks can start early, and so gain by with_warm_up.
inline bool starts_early(const gpu &g, size_t blocks) {
    return g.queue.overlapping && g.queue.deferring && blocks <= 3 * size_t(g.multiprocessors);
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
