// Launches wait in a queue until the host needs their results. A run of them that comes round
// again, as each part of a decode step does, is then replayed as one graph.
#pragma once

#include <cuda_runtime.h>

extern "C" {
#include "base/buffer.h"
}

namespace moe {

constexpr unsigned WARP = 32;
constexpr unsigned THREADS = 256; // of a block, unless its kernel says otherwise

struct launch_shape {
    dim3 grid, block = THREADS;
    unsigned shared_bytes = 0;
};

// In the queue, its arguments follow it.
struct alignas(16) launch_record {
    static constexpr unsigned MOST_ARGUMENTS = 10;
    const void *kernel;
    launch_shape shape;
    uint32_t bytes;                   // to the next record
    uint16_t offsets[MOST_ARGUMENTS]; // from the record's start
    uint32_t argument_count;
};
static_assert(sizeof(launch_record) == 64, "records are compared as bytes, so have no padding");

struct replay {
    static constexpr unsigned MOST_LAUNCHES = 128;
    uint64_t key, last_use;
    unsigned launches;
    moe_buffer records; // as the graph holds them; empty until there is one
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaGraphNode_t nodes[MOST_LAUNCHES];
};

struct launch_queue {
    moe_buffer records;
    unsigned count;
    uint64_t key;     // of the step's shape and its kernels so far, whatever their arguments
    bool deferring;   // in a long step launches cost nothing, and each goes out at once
    bool overlapping; // a kernel may start before the one ahead of it ends: see await_earlier
    bool opening;     // the GPU is idle, and waits for the step's first launches
    // The last launch holds the next one back until all before it are done.
    bool fenced;

    replay replays[96];
    uint64_t uses;
    size_t spare_bytes; // as in moe_limits
};

struct gpu;

void open_step(gpu &g, size_t rows, size_t spans);
void enqueue(gpu &g, const launch_record *record);
// Hands all the ops issued so far to the GPU.
void flush(gpu &g);
void close_queue(gpu &g);

} // namespace moe
