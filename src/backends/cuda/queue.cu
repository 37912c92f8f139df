#include <string.h>

#include "backends/cuda/backend.cuh"

namespace moe {
namespace {

// The GPU starts on a step's first launches while the host records the rest.
constexpr unsigned OPENING_LAUNCHES = 32;
constexpr unsigned LEAST_REPLAYED = 24; // fewer are as quick one by one
constexpr size_t MOST_DEFERRED_ROWS = 64;
// The driver's memory for graphs. The least is what loading the weights took and gave back.
constexpr size_t BYTES_A_LAUNCH = 13 * MOE_KIB, LEAST_GRAPH_BYTES = 10 * MOE_MIB;
// Graphs in use are never given up for others, which would make every step build some.
constexpr uint64_t IDLE_USES = 512;

uint64_t mixed(uint64_t key, uint64_t more) {
    key = (key ^ more) * 0x9E3779B97F4A7C15U;
    return key ^ key >> 32;
}

// A record, as the runtime's calls want it.
struct kernel_call : cudaKernelNodeParams {
    void *addresses[launch_record::MOST_ARGUMENTS];

    explicit kernel_call(launch_record &record) : cudaKernelNodeParams() {
        for (unsigned i = 0; i < record.argument_count; i++)
            addresses[i] = reinterpret_cast<char *>(&record) + record.offsets[i];
        func = const_cast<void *>(record.kernel);
        gridDim = record.shape.grid;
        blockDim = record.shape.block;
        sharedMemBytes = record.shape.shared_bytes;
        kernelParams = addresses;
    }
};

// Calls visit(record, its number, its offset) until something fails.
template <typename Visit> void each_record(gpu &g, Visit visit) {
    const moe_buffer &records = g.queue.records;
    for (size_t at = 0, index = 0; at < records.length && !moe_failed(&g.error); index++) {
        auto &record = *reinterpret_cast<launch_record *>(records.data + at);
        visit(record, index, at);
        at += record.bytes;
    }
}

// The first follows a copy or an upload, perhaps of the weights that it reads early.
void launch_each(gpu &g) {
    each_record(g, [&](launch_record &record, size_t index, size_t) {
        kernel_call call(record);
        cudaLaunchAttribute early = {};
        early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        early.val.programmaticStreamSerializationAllowed = 1;
        cudaLaunchConfig_t config = {call.gridDim, call.blockDim, call.sharedMemBytes,
                                     g.compute,    &early,        index && g.queue.overlapping};
        check(g, cudaLaunchKernelExC(&config, call.func, call.kernelParams));
    });
}

void forget(replay &r) {
    if (r.ready)
        cudaGraphExecDestroy(r.ready);
    if (r.graph)
        cudaGraphDestroy(r.graph);
    moe_buffer_free(&r.records);
    r = {};
}

cudaError_t follow(const gpu &g, cudaGraph_t graph, const cudaGraphNode_t *earlier) {
#if CUDART_VERSION >= 13000
    cudaGraphEdgeData edge = {};
    if (g.queue.overlapping) {
        edge.from_port = cudaGraphKernelNodePortProgrammatic;
        edge.type = cudaGraphDependencyTypeProgrammatic;
    }
    return cudaGraphAddDependencies(graph, earlier, earlier + 1, &edge, 1);
#else
    (void)g;
    return cudaGraphAddDependencies(graph, earlier, earlier + 1, 1);
#endif
}

bool is_idle(const launch_queue &queue, const replay &r) {
    return r.last_use + IDLE_USES < queue.uses;
}

bool make_room(launch_queue &queue) {
    size_t launches = queue.count, most = (LEAST_GRAPH_BYTES + queue.spare_bytes) / BYTES_A_LAUNCH;
    for (const replay &r : queue.replays)
        launches += r.launches;
    for (replay &r : queue.replays)
        if (launches > most && r.ready && is_idle(queue, r)) {
            launches -= r.launches;
            forget(r);
        }
    return launches <= most;
}

// A graph that cannot be made, for want of memory, costs only speed.
bool build(gpu &g, replay &r) {
    if (!make_room(g.queue))
        return false;
    r.launches = g.queue.count;
    bool built = cudaGraphCreate(&r.graph, 0) == cudaSuccess;
    each_record(g, [&](launch_record &record, size_t index, size_t) {
        kernel_call call(record);
        built =
            built &&
            cudaGraphAddKernelNode(r.nodes + index, r.graph, nullptr, 0, &call) == cudaSuccess &&
            (!index || follow(g, r.graph, r.nodes + index - 1) == cudaSuccess);
    });
    moe_buffer_append(&r.records, g.queue.records.data, g.queue.records.length);
    if (built && !r.records.failed && cudaGraphInstantiate(&r.ready, r.graph, 0) == cudaSuccess)
        return true;
    forget(r);
    return false;
}

// Positions and pages are in device memory, so few launches differ from step to step.
void update(gpu &g, replay &r) {
    each_record(g, [&](launch_record &record, size_t index, size_t at) {
        if (!memcmp(r.records.data + at, &record, record.bytes))
            return;
        kernel_call call(record);
        if (check(g, cudaGraphExecKernelNodeSetParams(r.ready, r.nodes[index], &call)))
            memcpy(r.records.data + at, &record, record.bytes);
    });
}

// A run gets its graph when it is seen for the second time.
bool replayed(gpu &g) {
    launch_queue &queue = g.queue;
    replay *vacant = nullptr;
    queue.uses++;
    for (replay &r : queue.replays) {
        if ((!r.ready || is_idle(queue, r)) && (!vacant || r.last_use < vacant->last_use))
            vacant = &r;
        if (r.key != queue.key || (r.ready && r.records.length != queue.records.length))
            continue;
        r.last_use = queue.uses;
        if (!r.ready && !build(g, r))
            return false;
        update(g, r);
        if (!moe_failed(&g.error))
            check(g, cudaGraphLaunch(r.ready, g.compute));
        return true;
    }
    if (vacant) {
        forget(*vacant);
        vacant->key = queue.key;
        vacant->last_use = queue.uses;
    }
    return false;
}

// After a failure nothing more is launched, since tables in device memory may be stale.
void send(gpu &g) {
    launch_queue &queue = g.queue;
    if (queue.records.failed) {
        (void)moe_fail_memory(&g.error);
        moe_buffer_free(&queue.records);
    }
    if (!moe_failed(&g.error) && (queue.count < LEAST_REPLAYED || !replayed(g)))
        launch_each(g);
    if (queue.count >= LEAST_REPLAYED)
        queue.opening = false;
    moe_buffer_truncate(&queue.records, 0);
    queue.count = 0;
}

} // namespace

void open_step(gpu &g, size_t rows, size_t spans) {
    flush(g);
    g.queue.key = mixed(mixed(1, rows), spans);
    g.queue.deferring = rows <= MOST_DEFERRED_ROWS;
    g.queue.opening = true;
}

void enqueue(gpu &g, const launch_record *record) {
    launch_queue &queue = g.queue;
    moe_buffer_append(&queue.records, record, record->bytes);
    queue.key = mixed(queue.key, reinterpret_cast<uintptr_t>(record->kernel));
    queue.fenced = false;
    g.unmarked = true;
    if (++queue.count == (queue.opening ? OPENING_LAUNCHES : replay::MOST_LAUNCHES) ||
        !queue.deferring)
        send(g);
}

void flush(gpu &g) {
    end_chain(g);
    if (g.queue.count)
        send(g);
}

void close_queue(gpu &g) {
    for (replay &r : g.queue.replays)
        forget(r);
    moe_buffer_free(&g.queue.records);
}

} // namespace moe
