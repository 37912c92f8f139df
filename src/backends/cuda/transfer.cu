// Copies between the host and the device, and the order between them and the ops.
#include <string.h>

#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

constexpr unsigned MOVE_TILE = 16384, MOVES = 36, MOVE_BLOCKS = 32;
constexpr moe_ticket TIMED_EVERY = 7;
// From these sizes on, a copy engine is worth its delay.
constexpr size_t DIRECT_READ = 64 * MOE_KIB, DIRECT_WRITE = MOE_MIB;

struct move_list {
    moe_transfer moves[MOVES];
    unsigned count;
};

// A tile is an aligned stretch of the source, as the bus is fastest on whole lines.
__host__ __device__ unsigned lead_of(const moe_transfer &move) {
    return unsigned(reinterpret_cast<uintptr_t>(move.from) % 128);
}

__host__ __device__ size_t tiles_of(const moe_transfer &move) {
    return (lead_of(move) + move.bytes + MOVE_TILE - 1) / MOVE_TILE;
}

// Bytes [first, end) from `from`, which is aligned, to the same place in `tile`.
__device__ void fetch_tile(char *tile, const char *from, unsigned first, unsigned end) {
    constexpr unsigned EACH = MOVE_TILE / 16 / THREADS;
    unsigned body = min((first + 15) & ~15U, end), tail = max(end & ~15U, body);
    unsigned edge = threadIdx.x < 16 ? first + threadIdx.x : tail + threadIdx.x - 16;
    bool has_edge = edge < (threadIdx.x < 16 ? body : end);
    char byte = has_edge ? from[edge] : 0;
    uint4 words[EACH];
#pragma unroll
    for (unsigned i = 0, at = threadIdx.x * 16; i < EACH; i++, at += THREADS * 16)
        words[i] = at >= body && at < tail ? *reinterpret_cast<const uint4 *>(from + at) : uint4{};
#pragma unroll
    for (unsigned i = 0, at = threadIdx.x * 16; i < EACH; i++, at += THREADS * 16)
        if (at >= body && at < tail)
            *reinterpret_cast<uint4 *>(tile + at) = words[i];
    if (has_edge)
        tile[edge] = byte;
}

// The other way, to a `to` of any alignment.
__device__ void store_tile(char *to, const char *tile, unsigned first, unsigned end) {
    unsigned body = min(first + unsigned(-reinterpret_cast<uintptr_t>(to + first) % 4), end);
    unsigned tail = body + (end - body) / 4 * 4;
    const auto *words = reinterpret_cast<const uint32_t *>(tile);
    for (unsigned at = body + threadIdx.x * 4; at < tail; at += THREADS * 4)
        *reinterpret_cast<uint32_t *>(to + at) =
            __funnelshift_r(words[at / 4], words[(at + 3) / 4], at * 8);
    unsigned edge = threadIdx.x < 4 ? first + threadIdx.x : tail + threadIdx.x - 4;
    if (edge < (threadIdx.x < 4 ? body : end))
        to[edge] = tile[edge];
}

// Copies to or from pinned host memory, at any alignment. Unlike a copy engine, it never queues
// behind uploads.
__global__ void __launch_bounds__(THREADS) move_kernel(const __grid_constant__ move_list list) {
    __shared__ alignas(16) char tile[MOVE_TILE];
    size_t index = blockIdx.x;
    for (unsigned i = 0; i < list.count; i++) {
        const moe_transfer &move = list.moves[i];
        unsigned lead = lead_of(move);
        for (; index < tiles_of(move); index += gridDim.x) {
            size_t start = index * MOVE_TILE;
            unsigned first = index ? 0 : lead;
            unsigned end = unsigned(min(lead + move.bytes - start, size_t(MOVE_TILE)));
            fetch_tile(tile, static_cast<const char *>(move.from) - lead + start, first, end);
            __syncthreads();
            store_tile(static_cast<char *>(move.to) - lead + start, tile, first, end);
            __syncthreads();
        }
        index -= tiles_of(move);
    }
}

// A few bytes travel as arguments, and so need not be fetched over a busy bus.
template <unsigned BYTES> struct parcel { char bytes[BYTES]; };
constexpr unsigned SMALL_PARCEL = 256, LARGE_PARCEL = 4000;

template <unsigned BYTES>
__global__ void __launch_bounds__(THREADS)
    parcel_kernel(char *to, unsigned count, const __grid_constant__ parcel<BYTES> sent) {
    unsigned at = blockIdx.x * THREADS + threadIdx.x;
    if (at < count)
        to[at] = sent.bytes[at];
}

// Copies are not queued, and overlap nothing. They go on after a failure, since the host will
// remember them as made.
template <typename... Parameters>
void launch_on(gpu &g, cudaStream_t stream, void (*kernel)(Parameters...), unsigned blocks,
               typename exactly<Parameters>::type... arguments) {
    void *addresses[] = {&arguments...};
    if (blocks)
        check(g, cudaLaunchKernel(kernel, blocks, THREADS, addresses, 0, stream));
}

template <unsigned BYTES> void post(gpu &g, void *to, const void *host, size_t bytes) {
    parcel<BYTES> sent = {};
    memcpy(sent.bytes, host, bytes);
    launch_on(g, g.compute, parcel_kernel<BYTES>, blocks_for(bytes, THREADS),
              static_cast<char *>(to), unsigned(bytes), sent);
}

void move(gpu &g, cudaStream_t stream, const moe_transfer *transfers, size_t count) {
    for (size_t first = 0; first < count; first += MOVES) {
        move_list list;
        list.count = unsigned(moe_min(count - first, MOVES));
        size_t tiles = 0;
        for (unsigned i = 0; i < list.count; i++) {
            list.moves[i] = transfers[first + i];
            tiles += tiles_of(list.moves[i]);
        }
        launch_on(g, stream, move_kernel, unsigned(moe_min(tiles, MOVE_BLOCKS)), list);
    }
}

// By a kernel, which needs the device's own address of pinned memory.
void move_from_pinned(gpu &g, const moe_transfer *transfers, size_t count) {
    moe_transfer mapped[MOVES];
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        const moe_transfer &next = transfers[i];
        void *from = const_cast<void *>(next.from);
        if (next.bytes &&
            (g.shares_addresses || check(g, cudaHostGetDevicePointer(&from, from, 0))))
            mapped[listed++] = {next.to, from, next.bytes};
        if (listed == MOVES || i + 1 == count) {
            move(g, g.uploads, mapped, listed);
            listed = 0;
        }
    }
}

// The copy engines leave the multiprocessors to the ops. But given one call for each plane, they
// reach only 60% of the bus's rate, and the call for a batch has this form from CUDA 13 on. It
// too takes the host's addresses for the device's.
void start_uploads(gpu &g, const moe_transfer *transfers, size_t count) {
#if CUDART_VERSION >= 13000
    if (!g.shares_addresses)
        return move_from_pinned(g, transfers, count);
    constexpr size_t BATCH = 144;
    void *to[BATCH];
    const void *from[BATCH];
    size_t bytes[BATCH], batched = 0, from_the_first = 0;
    cudaMemcpyAttributes how = {};
    how.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    how.flags = cudaMemcpyFlagPreferOverlapWithCompute;
    for (size_t i = 0; i < count; i++) {
        to[batched] = transfers[i].to;
        from[batched] = transfers[i].from;
        bytes[batched] = transfers[i].bytes;
        batched += transfers[i].bytes > 0;
        if (batched == BATCH || (batched && i + 1 == count)) {
            check(g, cudaMemcpyBatchAsync(to, from, bytes, batched, &how, &from_the_first, 1,
                                          g.uploads));
            batched = 0;
        }
    }
#else
    move_from_pinned(g, transfers, count);
#endif
}

// Pinned bytes for work that is about to be issued.
char *stage(gpu &g, size_t bytes) {
    staging_ring &ring = g.staging;
    if (ring.used + bytes > ring.BUFFER_BYTES) {
        check(g, cudaEventRecord(ring.drained[ring.current], g.compute));
        ring.current = (ring.current + 1) % ring.BUFFERS;
        ring.used = 0;
        check(g, cudaEventSynchronize(ring.drained[ring.current]));
    }
    char *staged = ring.bytes + ring.current * ring.BUFFER_BYTES + ring.used;
    ring.used += moe_round_up(bytes, DEVICE_ALIGNMENT);
    return staged;
}

// Room for all the pieces in one buffer, each at its own place. False if they are too many.
bool stage_each(gpu &g, const moe_transfer *transfers, size_t count, char *(&places)[MOVES]) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += moe_round_up(transfers[i].bytes, DEVICE_ALIGNMENT);
    if (count > MOVES || total > g.staging.BUFFER_BYTES)
        return false;
    char *next = stage(g, total);
    for (size_t i = 0; i < count; next += moe_round_up(transfers[i++].bytes, DEVICE_ALIGNMENT))
        places[i] = next;
    return true;
}

bool is_pinned(const void *host) {
    cudaPointerAttributes about;
    return cudaPointerGetAttributes(&about, host) == cudaSuccess &&
           about.type == cudaMemoryTypeHost;
}

void finish_ops(gpu &g) {
    flush(g);
    check(g, cudaStreamSynchronize(g.compute));
    g.marks.done = g.marks.issued;
    g.uploaded.done = moe_max(g.uploaded.done, g.awaited);
    g.unmarked = false;
}

// Once a ticket's event has been reused, the oldest one left stands in for it.
cudaEvent_t event_of(const ticket_ring &ring, moe_ticket ticket) {
    moe_ticket oldest = ring.issued < ring.EVENTS ? 0 : ring.issued - ring.EVENTS + 1;
    return ring.events[(ticket > oldest ? ticket : oldest) % ring.EVENTS];
}

moe_ticket issue_ticket(gpu &g, ticket_ring &ring, cudaStream_t stream) {
    check(g, cudaEventRecord(event_of(ring, ++ring.issued), stream));
    return ring.issued;
}

void read_clock(gpu &g) {
    constexpr double KEPT = 0.9;
    upload_clock &clock = g.clock;
    float milliseconds = 0;
    if (!clock.ticket || clock.ticket > g.uploaded.done)
        return;
    clock.ticket = 0;
    if (!check(g, cudaEventElapsedTime(&milliseconds, clock.start, clock.end)))
        return;
    clock.seconds = KEPT * clock.seconds + milliseconds / 1e3;
    clock.bytes = KEPT * clock.bytes + double(clock.ticket_bytes);
}

template <typename Visit> void each_event(gpu &g, Visit visit) {
    for (cudaEvent_t &event : g.staging.drained)
        visit(event);
    for (ticket_ring *ring : {&g.marks, &g.uploaded})
        for (cudaEvent_t &event : ring->events)
            visit(event);
}

} // namespace

void open_transfers(gpu &g) {
    int least = 0, greatest = 0;
    check(g, cudaDeviceGetStreamPriorityRange(&least, &greatest));
    check(g, cudaStreamCreateWithPriority(&g.compute, cudaStreamNonBlocking, least));
    check(g, cudaStreamCreateWithPriority(&g.uploads, cudaStreamNonBlocking, greatest));
    check(g, cudaHostAlloc(&g.staging.bytes, g.staging.BUFFERS * g.staging.BUFFER_BYTES,
                           cudaHostAllocMapped));
    each_event(g, [&](cudaEvent_t &event) {
        check(g, cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    });
    check(g, cudaEventCreate(&g.clock.start));
    check(g, cudaEventCreate(&g.clock.end));
    load_kernels(g, move_kernel, parcel_kernel<SMALL_PARCEL>, parcel_kernel<LARGE_PARCEL>);
}

void close_transfers(gpu &g) {
    for (cudaStream_t stream : {g.compute, g.uploads}) {
        if (!stream)
            continue;
        cudaStreamSynchronize(stream);
        cudaStreamDestroy(stream);
    }
    auto destroy = [](cudaEvent_t event) {
        if (event)
            cudaEventDestroy(event);
    };
    each_event(g, destroy);
    destroy(g.clock.start);
    destroy(g.clock.end);
    cudaFreeHost(g.staging.bytes);
}

void write(moe_backend *backend, void *to, const void *host, size_t bytes) {
    gpu &g = enter(backend);
    flush(g);
    g.unmarked = true;
    if (bytes && bytes <= LARGE_PARCEL)
        return (bytes <= SMALL_PARCEL ? post<SMALL_PARCEL> : post<LARGE_PARCEL>)(g, to, host,
                                                                                 bytes);
    if (bytes >= DIRECT_WRITE && is_pinned(host)) {
        check(g, cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, g.compute));
        return finish_ops(g);
    }
    for (size_t done = 0, piece; done < bytes; done += piece) {
        piece = moe_min(bytes - done, g.staging.BUFFER_BYTES);
        char *staged = stage(g, piece);
        memcpy(staged, static_cast<const char *>(host) + done, piece);
        moe_transfer transfer = {static_cast<char *>(to) + done, staged, piece};
        move(g, g.compute, &transfer, 1);
    }
}

// Sends what has been put together in `g.tables`, and empties it.
void write_tables(gpu &g, void *to) {
    if (g.tables.failed) {
        (void)moe_fail_memory(&g.error);
        moe_buffer_free(&g.tables);
    }
    if (!moe_failed(&g.error)) // which may be that they do not fit
        write(&g.base, to, g.tables.data, g.tables.length);
    moe_buffer_truncate(&g.tables, 0);
}

// After a failure the host receives zeros, which are safe to index with.
void read(moe_backend *backend, void *host, const void *from, size_t bytes) {
    gpu &g = enter(backend);
    flush(g);
    if (bytes >= DIRECT_READ && is_pinned(host)) {
        check(g, cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, g.compute));
        finish_ops(g);
        if (moe_failed(&g.error))
            memset(host, 0, bytes);
        return;
    }
    for (size_t done = 0, piece; done < bytes; done += piece) {
        piece = moe_min(bytes - done, g.staging.BUFFER_BYTES);
        moe_transfer transfer = {stage(g, piece), static_cast<const char *>(from) + done, piece};
        move(g, g.compute, &transfer, 1);
        finish_ops(g);
        if (moe_failed(&g.error))
            memset(transfer.to, 0, piece);
        memcpy(static_cast<char *>(host) + done, transfer.to, piece);
    }
}

void write_each(moe_backend *backend, const moe_transfer *transfers, size_t count) {
    gpu &g = enter(backend);
    flush(g);
    char *places[MOVES];
    if (!stage_each(g, transfers, count, places)) {
        for (size_t i = 0; i < count; i++)
            write(backend, transfers[i].to, transfers[i].from, transfers[i].bytes);
        return;
    }
    moe_transfer staged[MOVES] = {};
    for (size_t i = 0; i < count; i++) {
        memcpy(places[i], transfers[i].from, transfers[i].bytes);
        staged[i] = {transfers[i].to, places[i], transfers[i].bytes};
    }
    g.unmarked = true;
    move(g, g.compute, staged, count);
}

void read_each(moe_backend *backend, const moe_transfer *transfers, size_t count) {
    gpu &g = enter(backend);
    flush(g);
    char *places[MOVES];
    if (!stage_each(g, transfers, count, places)) {
        for (size_t i = 0; i < count; i++)
            read(backend, transfers[i].to, transfers[i].from, transfers[i].bytes);
        return;
    }
    moe_transfer staged[MOVES] = {};
    for (size_t i = 0; i < count; i++)
        staged[i] = {places[i], transfers[i].from, transfers[i].bytes};
    move(g, g.compute, staged, count);
    finish_ops(g);
    for (size_t i = 0; i < count; i++) {
        if (moe_failed(&g.error))
            memset(places[i], 0, transfers[i].bytes);
        memcpy(transfers[i].to, places[i], transfers[i].bytes);
    }
}

bool join(moe_backend *backend, moe_error *error) {
    gpu &g = enter(backend);
    await(backend, g.uploaded.issued);
    finish_ops(g);
    if (!moe_failed(&g.error))
        return true;
    moe_error_record(error, g.error.status, "%s", g.error.message);
    g.error = {};
    return false;
}

moe_ticket mark(moe_backend *backend) {
    gpu &g = enter(backend);
    flush(g);
    if (g.unmarked)
        issue_ticket(g, g.marks, g.compute);
    g.unmarked = false;
    return g.marks.issued;
}

moe_ticket upload(moe_backend *backend, const moe_transfer *transfers, size_t count,
                  moe_ticket after) {
    gpu &g = enter(backend);
    if (after > g.marks.done)
        check(g, cudaStreamWaitEvent(g.uploads, event_of(g.marks, after)));
    upload_clock &clock = g.clock;
    read_clock(g);
    bool timed = !clock.ticket && g.uploaded.issued % TIMED_EVERY == 0;
    if (timed)
        check(g, cudaEventRecord(clock.start, g.uploads));
    start_uploads(g, transfers, count);
    if (timed) {
        check(g, cudaEventRecord(clock.end, g.uploads));
        clock.ticket = g.uploaded.issued + 1;
        clock.ticket_bytes = 0;
        for (size_t i = 0; i < count; i++)
            clock.ticket_bytes += transfers[i].bytes;
    }
    return issue_ticket(g, g.uploaded, g.uploads);
}

double upload_seconds_per_byte(moe_backend *backend) {
    gpu &g = enter(backend);
    read_clock(g);
    return g.clock.bytes > 0 ? g.clock.seconds / g.clock.bytes : 0;
}

void await(moe_backend *backend, moe_ticket ticket) {
    gpu &g = enter(backend);
    if (ticket <= g.awaited || ticket <= g.uploaded.done)
        return;
    flush(g);
    check(g, cudaStreamWaitEvent(g.compute, event_of(g.uploaded, ticket)));
    g.awaited = ticket;
}

bool uploaded(moe_backend *backend, moe_ticket ticket, bool wait) {
    gpu &g = enter(backend);
    if (ticket <= g.uploaded.done)
        return true;
    if (wait)
        flush(g);
    cudaEvent_t event = event_of(g.uploaded, ticket);
    cudaError_t state = wait ? cudaEventSynchronize(event) : cudaEventQuery(event);
    if (state == cudaErrorNotReady)
        return false;
    check(g, state);
    g.uploaded.done = ticket;
    return true;
}

} // namespace moe
