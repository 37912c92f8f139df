#include "runtime/meter.h"

moe_meter moe_meter_read(const moe_engine *engine) {
    return (moe_meter){moe_now(), moe_reader_bytes(engine->reader), moe_store_count(engine->store),
                       engine->times, moe_reader_busy_seconds(engine->reader)};
}

moe_meter moe_meter_since(const moe_engine *engine, moe_meter start) {
    moe_meter spent = moe_meter_read(engine);
    spent.clock -= start.clock;
    spent.bytes_read -= start.bytes_read;
    spent.disk_seconds -= start.disk_seconds;
    spent.store.hits -= start.store.hits;
    spent.store.misses -= start.store.misses;
    spent.store.device_hits -= start.store.device_hits;
    spent.store.guesses -= start.store.guesses;
    spent.store.good_guesses -= start.store.good_guesses;
    spent.store.wait_seconds -= start.store.wait_seconds;
    spent.times.experts -= start.times.experts;
    spent.times.head -= start.times.head;
    spent.times.streamed_wait -= start.times.streamed_wait;
    spent.times.all -= start.times.all;
    return spent;
}
