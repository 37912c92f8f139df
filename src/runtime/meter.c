#include "runtime/meter.h"

#include "cluster/leader.h"

// Counts wrap round, so a sign of -1 subtracts.
static void add(moe_meter *sum, const moe_meter *more, int sign) {
    sum->bytes_read += (uint64_t)sign * more->bytes_read;
    sum->disk_seconds += sign * more->disk_seconds;
    sum->expert_cache.hits += (uint64_t)sign * more->expert_cache.hits;
    sum->expert_cache.misses += (uint64_t)sign * more->expert_cache.misses;
    sum->expert_cache.device_hits += (uint64_t)sign * more->expert_cache.device_hits;
    sum->expert_cache.cpu_experts += (uint64_t)sign * more->expert_cache.cpu_experts;
    sum->expert_cache.prefetches += (uint64_t)sign * more->expert_cache.prefetches;
    sum->expert_cache.good_prefetches += (uint64_t)sign * more->expert_cache.good_prefetches;
    sum->expert_cache.wait_seconds += sign * more->expert_cache.wait_seconds;
    sum->times.experts += sign * more->times.experts;
    sum->times.head += sign * more->times.head;
    sum->times.streamed_wait += sign * more->times.streamed_wait;
    sum->times.all += sign * more->times.all;
}

void moe_meter_add(moe_meter *sum, const moe_meter *more) {
    add(sum, more, 1);
}

moe_meter moe_meter_read(const moe_engine *engine) {
    moe_meter meter = {moe_now(), moe_reader_bytes(engine->reader),
                       moe_expert_cache_count(engine->expert_cache), engine->times,
                       moe_reader_busy_seconds(engine->reader)};
    if (engine->leader)
        moe_meter_add(&meter, moe_leader_spent(engine->leader));
    return meter;
}

moe_meter moe_meter_since(const moe_engine *engine, moe_meter start) {
    moe_meter spent = moe_meter_read(engine);
    spent.clock -= start.clock;
    add(&spent, &start, -1);
    return spent;
}
