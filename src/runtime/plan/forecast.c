#include "runtime/plan/forecast.h"

#include <math.h>

#include "runtime/plan/matmul_timing.h"

// The share of its best rate at which the disk delivers experts, and the time of a layer's dense
// part for each second of its matrix products; see docs/performance.md.
static const double STREAMING_SHARE = 0.95, DECODE_LAYER = 1.5, PREFILL_LAYER = 1.2;

enum { PREFILL_TOKENS = 512, QUICK_BLOCK = 192 << 20, THOROUGH_BLOCK = 1 << 30 };
static const double QUICK_SECONDS = 0.4, THOROUGH_SECONDS = 2;

// Reads overlap arithmetic, but not the part of it that the next router waits for: the head, the
// way to the first router, and wherever prefetching falls short.
static double step_seconds(double disk, moe_matmul_timing timing, size_t layers) {
    static const double NOT_PREFETCHED = 0.15;
    double first = timing.dense / (double)layers, rest = timing.dense - first + timing.experts;
    return timing.head + first + fmax(disk, rest) + NOT_PREFETCHED * fmin(disk, rest);
}

static bool predict(const moe_bound_model *model, const moe_memory_plan *plan, moe_backend *cpu,
                    const moe_trial *trial, moe_forecast *forecast, moe_error *error) {
    size_t rows = moe_min(plan->chunk, PREFILL_TOKENS), layers = moe_depth(&model->architecture);
    moe_matmul_timing decode, prefill;
    if (!moe_time_matmuls(cpu, model, trial, rows, &decode, &prefill, error))
        return false;
    decode.dense *= DECODE_LAYER;
    prefill.dense *= PREFILL_LAYER;

    moe_demand demand = moe_model_demand(model, plan);
    moe_slot_count cached = moe_slots_count(&plan->stage[MOE_TIER_HOST].slots);
    forecast->hit_rate =
        cached.complete ? 1 : fmin((double)cached.slots / (double)demand.experts, 1);
    double per_byte = forecast->rates.disk > 0 ? 1 / forecast->rates.disk / STREAMING_SHARE : 0;
    double missed = 1 - forecast->hit_rate;
    double bytes = demand.routed_bytes * missed + demand.streamed_bytes;
    forecast->decode_rate = 1 / step_seconds(bytes * per_byte, decode, layers);

    double picked =
        demand.experts ? moe_share_selected(demand.routed_bytes / demand.expert_bytes, (double)rows)
                       : 0;
    double runs = (double)layers / (double)model->architecture.layers; // of a layer, on average
    bytes = demand.expert_bytes * runs * picked * missed + demand.streamed_bytes;
    forecast->prefill_rate = (double)rows / step_seconds(bytes * per_byte, prefill, layers);
    return true;
}

bool moe_forecast_speed(const moe_bound_model *model, const moe_memory_plan *plan,
                        const moe_machine *machine, const moe_settings *settings, bool thorough,
                        moe_forecast *forecast, moe_error *error) {
    const moe_stage_plan *host = &plan->stage[MOE_TIER_HOST];
    moe_demand demand = moe_model_demand(model, plan);
    bool streams = !moe_slots_count(&host->slots).complete || demand.streamed_bytes > 0;
    *forecast = (moe_forecast){0};
    moe_trial trial = {.method = settings->io,
                       .mirrors = settings->mirrors,
                       .mirror_count = settings->mirror_count,
                       .read_bytes = demand.experts ? (size_t)demand.expert_bytes / demand.experts
                                                    : MOE_HUGE_PAGE,
                       .seconds = thorough ? THOROUGH_SECONDS : QUICK_SECONDS};
    size_t block = moe_min(thorough ? THOROUGH_BLOCK : QUICK_BLOCK, host->weights + host->room);
    if (!moe_trial_open(&trial, block, error))
        return false;
    moe_measure_processor(machine, &trial, &forecast->rates);
    bool ok = (!(thorough || streams) ||
               moe_measure_disk(model->checkpoint, &trial, &forecast->rates.disk, error)) &&
              (machine->backend[MOE_TIER_DEVICE] ||
               predict(model, plan, machine->backend[MOE_TIER_HOST], &trial, forecast, error));
    moe_trial_close(&trial);
    return ok;
}
