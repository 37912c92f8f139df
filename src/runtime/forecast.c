#include "runtime/forecast.h"

#include <math.h>

// The shares of their ceilings that the kernels reach; see docs/performance.md.
static const double STREAMING_SHARE = 0.9, MEMORY_SHARE = 0.8, ARITHMETIC_SHARE = 0.55;

// Float weights take float arithmetic, which is this many times slower than int8.
static const double FLOAT_SLOWDOWN = 3;

enum { PREFILL_TOKENS = 512, QUICK_BLOCK = 192 << 20, THOROUGH_BLOCK = 1 << 30 };

// Reads overlap arithmetic, but not the part of it that the next router waits for.
static double overlapped(double disk_seconds, double compute_seconds) {
    return fmax(disk_seconds, compute_seconds) + fmin(disk_seconds, compute_seconds) / 4;
}

static bool computes_in_floats(const moe_bound_model *model, const moe_backend *cpu) {
    const moe_resident *widest = model->residents;
    for (const moe_resident *next = widest; next < model->residents + model->resident_count; next++)
        if (next->role == MOE_ROLE_MATRIX &&
            next->stored.extent[MOE_CODES].bytes > widest->stored.extent[MOE_CODES].bytes)
            widest = next;
    moe_encoding encoding = widest->stored.matrix.encoding;
    return cpu->precision == MOE_PRECISION_F32 || encoding == MOE_FP8 ||
           moe_block_values(encoding) == 1;
}

bool moe_forecast_speed(const moe_bound_model *model, const moe_memory_plan *plan,
                        const moe_machine *machine, moe_io_method method, bool thorough,
                        moe_forecast *forecast, moe_fault *fault) {
    const moe_stage_plan *host = &plan->stage[MOE_TIER_HOST];
    moe_backend *cpu = machine->backend[MOE_TIER_HOST];
    moe_demand demand = moe_model_demand(model, plan);
    moe_slot_count cached = moe_slots_count(&host->slots);
    moe_rates *rates = &forecast->rates;
    bool streams = !cached.complete || demand.streamed_bytes > 0;
    *forecast = (moe_forecast){0};

    size_t block = moe_min(thorough ? THOROUGH_BLOCK : QUICK_BLOCK, moe_stage_block_bytes(host));
    size_t read_bytes =
        demand.experts ? (size_t)demand.expert_bytes / demand.experts : MOE_HUGE_PAGE;
    if (!moe_measure_processor(cpu, block, rates, fault) ||
        ((thorough || streams) && !moe_measure_disk(model->checkpoint, method, read_bytes,
                                                    thorough ? 2 : 0.25, &rates->disk, fault)))
        return false;
    if (machine->backend[MOE_TIER_DEVICE])
        return true;

    forecast->hit_rate = cached.complete ? 1 : (double)cached.slots / (double)demand.experts;
    double per_byte = streams ? 1 / rates->disk / STREAMING_SHARE : 0,
           missed = 1 - forecast->hit_rate;
    double touched = demand.dense_bytes + demand.routed_bytes;
    forecast->decode_rate =
        1 / overlapped((demand.routed_bytes * missed + demand.streamed_bytes) * per_byte,
                       touched / rates->memory / MEMORY_SHARE);

    double rows = (double)moe_min(plan->chunk, PREFILL_TOKENS);
    double picked =
        demand.experts ? 1 - pow(1 - demand.routed_bytes / demand.expert_bytes, rows) : 0;
    double arithmetic = demand.multiply_adds / rates->multiply_adds / ARITHMETIC_SHARE *
                        (computes_in_floats(model, cpu) ? FLOAT_SLOWDOWN : 1);
    double step_bytes = demand.expert_bytes * picked * missed + demand.streamed_bytes;
    forecast->prefill_rate = 1 / overlapped(step_bytes * per_byte / rows, arithmetic);
    return true;
}
