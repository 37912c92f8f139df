#include "runtime/meter.h"

#include "cluster/leader.h"

// Counts wrap round, so a sign of -1 subtracts.
static void add(moe_meter *sum, const moe_meter *more, int sign) {
    sum->bytes_read += (uint64_t)sign * more->bytes_read;
    sum->disk_seconds += sign * more->disk_seconds;
    sum->store.hits += (uint64_t)sign * more->store.hits;
    sum->store.misses += (uint64_t)sign * more->store.misses;
    sum->store.device_hits += (uint64_t)sign * more->store.device_hits;
    sum->store.cpu_experts += (uint64_t)sign * more->store.cpu_experts;
    sum->store.guesses += (uint64_t)sign * more->store.guesses;
    sum->store.good_guesses += (uint64_t)sign * more->store.good_guesses;
    sum->store.wait_seconds += sign * more->store.wait_seconds;
    sum->times.experts += sign * more->times.experts;
    sum->times.head += sign * more->times.head;
    sum->times.streamed_wait += sign * more->times.streamed_wait;
    sum->times.all += sign * more->times.all;
}

void moe_meter_add(moe_meter *sum, const moe_meter *more) {
    add(sum, more, 1);
}

moe_meter moe_meter_read(const moe_engine *engine) {
    moe_meter meter = {moe_now(), moe_reader_bytes(engine->reader), moe_store_count(engine->store),
                       engine->times, moe_reader_busy_seconds(engine->reader)};
    if (engine->lead)
        moe_meter_add(&meter, moe_lead_spent(engine->lead));
    return meter;
}

moe_meter moe_meter_since(const moe_engine *engine, moe_meter start) {
    moe_meter spent = moe_meter_read(engine);
    spent.clock -= start.clock;
    add(&spent, &start, -1);
    return spent;
}
