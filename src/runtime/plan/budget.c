#include "runtime/plan/budget.h"

#include "runtime/runtime.h"

// A desktop on the same GPU needs to breathe.
enum { DESKTOP_MARGIN = 384 << 20 };

static size_t minus(size_t bytes, size_t taken) {
    return bytes - moe_min(bytes, taken);
}

// A budget bounds the whole process, so of several the least holds.
static void choose(moe_budget *budget, const moe_ledger *ledger, moe_tier tier, size_t asked,
                   size_t by_default) {
    size_t earlier = moe_ledger_asked(ledger, tier);
    asked = asked && earlier ? moe_min(asked, earlier) : moe_max(asked, earlier);
    budget->asked = asked;
    budget->bytes = asked ? moe_min(asked, budget->usable) : by_default;
    budget->other_models = moe_ledger_committed(ledger, tier);
    budget->held = budget->process + budget->reserve;
}

static moe_budget host_budget(const moe_ledger *ledger, const moe_settings *settings,
                              size_t sharers) {
    moe_trim_heap();
    size_t in_models = moe_ledger_resident(ledger);
    moe_budget budget = {
        .usable = moe_max(moe_usable_memory(), settings->hypothetical ? settings->memory : 0),
        .process = minus(moe_resident_memory(), in_models),
        .reserve = settings->reserve};
    // Unasked, a tenth stays free: a system that starts to page is far slower than a smaller cache.
    choose(&budget, ledger, MOE_TIER_HOST, settings->memory,
           (budget.usable - budget.usable / 10) / sharers);
    return budget;
}

// A back end reports the device's context and its own memory, and not that of other models.
static moe_budget device_budget(const moe_ledger *ledger, moe_backend *device,
                                const moe_settings *settings, size_t sharers) {
    size_t own, available;
    device->io->memory(device, &own, &available);
    moe_budget budget = {.process = own};
    budget.usable = budget.process + available + moe_ledger_granted(ledger, MOE_TIER_DEVICE);
    for (const moe_grant *grant = ledger->grants; grant; grant = grant->next)
        budget.usable += grant->ops ? grant->account[MOE_TIER_DEVICE].fixed : 0;
    choose(&budget, ledger, MOE_TIER_DEVICE, settings->vram,
           minus(budget.usable, DESKTOP_MARGIN) / sharers);
    return budget;
}

void moe_find_budgets(const moe_machine *machine, const moe_settings *settings,
                      moe_budget budgets[MOE_TIERS]) {
    size_t sharers = settings->ring ? moe_ring_on_host(settings->ring) : 1;
    moe_backend *device = machine->backend[MOE_TIER_DEVICE];
    moe_ledger *ledger = &moe_process_runtime()->ledger;
    pthread_mutex_lock(&ledger->lock);
    budgets[MOE_TIER_HOST] = host_budget(ledger, settings, sharers);
    budgets[MOE_TIER_DEVICE] =
        device ? device_budget(ledger, device, settings, sharers) : (moe_budget){0};
    pthread_mutex_unlock(&ledger->lock);
}
