// CPU offload: shares a GPU layer's misses between the bus and the CPU, so that both finish
// together. The two give the same bits, which is what allows a clock to decide. Times are in
// seconds.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { MOE_CPU_EXPERTS_AUTO, MOE_CPU_EXPERTS_OFF, MOE_CPU_EXPERTS_ALL } moe_cpu_experts;

// The most rows of a step that is offloaded, and of those the most for an expert on the CPU.
enum { MOE_OFFLOADED_ROWS = 32, MOE_OFFLOADED_TOKENS = 8 };

typedef struct {
    moe_cpu_experts mode;

    // Estimates.
    double bus_seconds_per_byte, cpu_seconds_per_byte; // for each byte
    double latency; // from the CPU's being given work to its starting
    double gap;     // from the end of a layer's experts to the next request

    double bus_free; // when the uploads so far will have landed
    double done;     // when this layer's experts will be at hand; 0 outside an offloaded layer
    bool ended_on_bus;

    double cpu_bytes;            // given to the CPU, and not yet done
    double cpu_given, cpu_began; // when; the latter is 0 until it has
    // In this layer and the one before. Threads that had gone to sleep are not timed.
    bool cpu_used, cpu_warm;

    double saved;  // for trying a CPU that seems too slow
    size_t trials; // still to make
} moe_offload_policy;

// A request begins, and its last expert has been taken, though perhaps not yet `landed`.
void moe_offload_open(moe_offload_policy *offload, double now, double bus_seconds_per_byte,
                      bool bus_idle);
void moe_offload_close(moe_offload_policy *offload, double now, bool landed);
// What follows is not the next layer.
void moe_offload_pause(moe_offload_policy *offload);

// Whether the CPU takes an expert that `tokens` rows picked. If not, it is for the bus.
bool moe_offload_offer(moe_offload_policy *offload, double now, size_t bytes, size_t tokens);
void moe_offload_upload(moe_offload_policy *offload, double now, size_t bytes, bool prefetched);
// Whether the first of `left` prefetches for the next layer would land before the CPU had run them
// all. One that is `doubtful` may only fill time in which the bus would be idle.
bool moe_offload_uploads_prefetch(const moe_offload_policy *offload, double now, size_t bytes,
                                  size_t left, bool doubtful);

// Around the CPU's work on all that it has taken, which may begin in several batches.
void moe_offload_cpu_begins(moe_offload_policy *offload, double now);
void moe_offload_cpu_ends(moe_offload_policy *offload, double now);
