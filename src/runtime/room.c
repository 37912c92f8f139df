#include "runtime/room.h"

#include "base/size_text.h"
#include "kv/sequence_state.h"
#include "runtime/room_fit.h"
#include "runtime/runtime.h"

static moe_ledger *lock_ledger(void) {
    moe_ledger *ledger = &moe_process_runtime()->ledger;
    pthread_mutex_lock(&ledger->lock);
    return ledger;
}

static void unlock_ledger(moe_ledger *ledger) {
    pthread_mutex_unlock(&ledger->lock);
}

static bool floors_fit(const moe_ledger *ledger, const moe_grant *grant) {
    bool fit = true;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        fit &= grant->account[tier].floor <= moe_ledger_most_floor(ledger, grant, tier);
    return fit;
}

// Memory that was called back comes within a layer's time, or on a GPU within a step's.
static void await_floor(moe_ledger *ledger, moe_grant *grant) {
    while (!moe_ledger_balance(ledger, grant, moe_now()) && floors_fit(ledger, grant))
        moe_ledger_wait(ledger);
}

bool moe_room_reclaim_elsewhere(moe_engine *engine) {
    moe_ledger *ledger = lock_ledger();
    bool others = ledger->grants && (ledger->grants != &engine->grant || engine->grant.next);
    moe_ledger_drop_idle_state(ledger, &engine->grant);
    unlock_ledger(ledger);
    return others;
}

// Whether state keeps another model from giving up any of its room on the device.
static bool device_is_tied_up(const moe_ledger *ledger, const moe_grant *own) {
    for (const moe_grant *other = ledger->grants; other; other = other->next) {
        const moe_engine *engine = other->owner;
        if (other != own && engine->stage[MOE_TIER_DEVICE].state_bytes)
            return true;
    }
    return false;
}

static bool plan(moe_engine *engine, moe_bound_model *model, const moe_settings *settings,
                 moe_error *error) {
    moe_ledger *ledger = lock_ledger();
    if (engine->machine.backend[MOE_TIER_DEVICE] && device_is_tied_up(ledger, NULL))
        moe_ledger_drop_idle_state(ledger, NULL);
    unlock_ledger(ledger);
    return moe_plan_memory(&engine->plan, model, &engine->machine, settings, 0, error);
}

// The caller's reserve is the process's, and is counted once for all models. Each has its replies.
static void open_account(moe_engine *engine, const moe_settings *settings, moe_tier tier) {
    const moe_stage_plan *plan = &engine->plan.stage[tier];
    const moe_budget *budget = &engine->plan.budgets[tier];
    size_t least = plan->least_room, replies = moe_min(settings->reply_memory, budget->reserve);
    if (settings->preload && tier == MOE_TIER_HOST)
        least = moe_max(least, moe_slots_count(&plan->slots).bytes);
    engine->grant.account[tier] = (moe_account){
        .budget = plan->budget,
        .asked = budget->asked,
        .outside = budget->process + budget->reserve - replies,
        .fixed = plan->overhead - budget->held + replies + moe_stage_block_bytes(plan),
        .least = least,
        .floor = least,
        .most = plan->room};
}

static void refuse_beside_others(const moe_engine *engine, moe_tier tier, moe_error *error) {
    const moe_account *account = &engine->grant.account[tier];
    const char *name = engine->model->checkpoint->name,
               *option = tier == MOE_TIER_HOST ? "moe_options.memory" : "moe_options.vram";
    size_t needed = account->outside + account->fixed + account->least +
                    engine->plan.budgets[tier].other_models;
    // Their scratch and prompt caches take a share of a larger budget, but never half.
    if (needed + moe_kernel_share(tier, account->budget) > account->budget)
        moe_fail(error, MOE_ERROR_MEMORY,
                 "%s is too small for %s beside the models that are loaded; unload one, or load "
                 "them all with %s %s",
                 option, name, option, moe_size_format(2 * needed).text);
    else
        moe_fail(error, MOE_ERROR_MEMORY,
                 "the replies of other models are using the memory that %s needs; load it when "
                 "they have ended",
                 name);
}

// One that does not fit leaves the other models their cached experts.
static bool enter_ledger(moe_engine *engine, const moe_settings *settings, moe_error *error) {
    moe_grant *grant = &engine->grant;
    moe_ledger *ledger = lock_ledger();
    grant->owner = engine;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        if (engine->machine.backend[tier])
            open_account(engine, settings, tier);
    moe_ledger_add(ledger, grant);
    if (!floors_fit(ledger, grant))
        moe_ledger_drop_idle_state(ledger, grant);
    if (floors_fit(ledger, grant))
        await_floor(ledger, grant);
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        if (grant->account[tier].floor > moe_ledger_most_floor(ledger, grant, tier))
            refuse_beside_others(engine, tier, error);
    if (moe_failed(error))
        moe_ledger_remove(ledger, grant);
    unlock_ledger(ledger);
    return !moe_failed(error);
}

// Needs the admission lock.
static bool watch_if_unbounded(moe_runtime *runtime, moe_error *error) {
    moe_ledger *ledger = lock_ledger();
    bool wanted = ledger->grants && !moe_ledger_asked(ledger, MOE_TIER_HOST);
    unlock_ledger(ledger);
    if (wanted && !runtime->watch)
        return (runtime->watch = moe_pressure_watch_start(ledger, error));
    if (!wanted) {
        moe_pressure_watch_stop(runtime->watch);
        runtime->watch = NULL;
    }
    return true;
}

// The process's size includes the other models' tokenizers, which may be all that a plan lacks.
static bool may_fit_alone(const moe_memory_plan *plan) {
    const moe_budget *budget = &plan->budgets[MOE_TIER_HOST];
    return plan->wanted && budget->other_models && plan->wanted <= budget->bytes + budget->process;
}

bool moe_room_admit(moe_engine *engine, moe_bound_model *model, const moe_settings *settings,
                    moe_error *error) {
    moe_runtime *runtime = moe_process_runtime();
    for (;;) {
        moe_error refusal = {0};
        pthread_mutex_lock(&runtime->admission);
        bool planned = plan(engine, model, settings, &refusal);
        bool entered = planned && enter_ledger(engine, settings, &refusal);
        bool admitted = entered && watch_if_unbounded(runtime, error);
        pthread_mutex_unlock(&runtime->admission);
        if (entered)
            return admitted;
        if (!(planned || may_fit_alone(&engine->plan)) ||
            !moe_shortage_relieved(settings->on_shortage))
            return moe_fail(error, refusal.status, "%s", refusal.message);
    }
}

char *moe_stage_allocate(const moe_stage *stage, size_t bytes, moe_error *error) {
    char *block = stage->backend->ops->allocate(stage->backend, bytes);
    if (!block)
        moe_fail(error, MOE_ERROR_MEMORY, "%s was refused by the system; lower %s",
                 moe_size_format(bytes).text,
                 stage->backend->io ? "moe_options.vram" : "moe_options.memory");
    return block;
}

// RAM is only mapped, and so can be had whole. A device's room starts at its least.
bool moe_room_create(moe_engine *engine, moe_tier tier, moe_error *error) {
    moe_stage *stage = &engine->stage[tier];
    const moe_stage_plan *plan = stage->plan;
    size_t bytes = tier == MOE_TIER_HOST ? plan->room : plan->least_room;
    if (!(stage->room = moe_stage_allocate(stage, bytes, error)))
        return false;
    stage->room_bytes = bytes;
    // A stage without layers has no state, but its heap still serves loans.
    size_t unit = moe_stage_runs(plan) ? moe_sequence_state_unit(plan->state) : MOE_MIB;
    size_t units = (plan->room - moe_min(plan->room, plan->least_slot_bytes)) / unit;
    if (!moe_state_heap_init(&stage->heap, stage->room + bytes, unit, units, error))
        return false;
    stage->heap.bottom = stage->room;
    stage->heap.segment_bytes = plan->segment_bytes;
    return true;
}

static void refit(moe_engine *engine) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        moe_account *account = &engine->grant.account[tier];
        if (engine->stage[tier].backend)
            account->granted = MOE_ROOM_GRANT_OPS.fit(&engine->grant, tier, account->granted, true);
    }
}

bool moe_room_open(moe_engine *engine, moe_error *error) {
    moe_ledger *ledger = lock_ledger();
    engine->grant.ops = &MOE_ROOM_GRANT_OPS;
    // Pinning is too slow to grow by stages, and the plan has just found this much free.
    if (engine->machine.backend[MOE_TIER_DEVICE])
        ledger->host_cap = SIZE_MAX;
    moe_ledger_note_use(ledger, &engine->grant, moe_now());
    moe_ledger_balance(ledger, &engine->grant, moe_now());
    refit(engine);
    unlock_ledger(ledger);
    *error = engine->room_error;
    return !moe_failed(error);
}

void moe_room_end_preload(moe_engine *engine) {
    moe_ledger *ledger = lock_ledger();
    engine->grant.account[MOE_TIER_HOST].least = engine->plan.stage[MOE_TIER_HOST].least_room;
    moe_room_note_state(engine, MOE_TIER_HOST);
    unlock_ledger(ledger);
}

void moe_room_close(moe_engine *engine) {
    moe_ledger *ledger = lock_ledger();
    engine->grant.ops = NULL;
    for (moe_account *account = engine->grant.account; account < engine->grant.account + MOE_TIERS;
         account++)
        account->floor = account->granted;
    unlock_ledger(ledger);
}

void moe_room_destroy(moe_engine *engine) {
    moe_backend *device = engine->machine.backend[MOE_TIER_DEVICE];
    for (moe_stage *stage = engine->stage; stage < engine->stage + MOE_TIERS; stage++) {
        if (device && stage->pinned_bytes)
            device->io->unpin(device, stage->room);
        if (stage->room)
            stage->backend->ops->release(stage->backend, stage->room, stage->room_bytes);
        moe_state_heap_free(&stage->heap);
    }
    moe_runtime *runtime = moe_process_runtime();
    pthread_mutex_lock(&runtime->admission);
    moe_ledger *ledger = lock_ledger();
    moe_ledger_remove(ledger, &engine->grant);
    unlock_ledger(ledger);
    watch_if_unbounded(runtime, &(moe_error){0});
    pthread_mutex_unlock(&runtime->admission);
}

void moe_room_set_scheduler(moe_engine *engine, struct moe_scheduler *scheduler) {
    moe_ledger *ledger = lock_ledger();
    engine->scheduler = scheduler;
    unlock_ledger(ledger);
}

// The cache is about to grow back into what a prompt's preparation had borrowed.
static void note_use(moe_engine *engine, moe_ledger *ledger) {
    if (ledger->heap_grown)
        moe_trim_heap();
    ledger->heap_grown = ledger->lent;
    moe_ledger_note_use(ledger, &engine->grant, moe_now());
    moe_ledger_balance(ledger, &engine->grant, moe_now());
}

void moe_room_note_use(moe_engine *engine) {
    moe_ledger *ledger = lock_ledger();
    note_use(engine, ledger);
    unlock_ledger(ledger);
}

size_t moe_room_beside_state(moe_engine *engine, moe_tier tier) {
    moe_ledger *ledger = lock_ledger();
    size_t room = moe_ledger_attainable(ledger, &engine->grant, tier, moe_now());
    size_t bytes = room - moe_min(room, engine->stage[tier].state_bytes);
    unlock_ledger(ledger);
    return bytes;
}

void moe_room_begin_taking(moe_engine *engine) {
    moe_expert_cache_settle(engine->expert_cache);
    moe_ledger *ledger = lock_ledger();
    const moe_stage *device = &engine->stage[MOE_TIER_DEVICE];
    // This is the last chance for the device's room to grow. One that has been cut to less than
    // half is worth the state of the other models' idle sessions.
    if (device->backend && !device->state_bytes && device->room_bytes < device->plan->room / 2 &&
        device_is_tied_up(ledger, &engine->grant))
        moe_ledger_drop_idle_state(ledger, &engine->grant);
    note_use(engine, ledger);
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        moe_stage *stage = &engine->stage[tier];
        if (!stage->backend)
            continue;
        size_t most = stage->room_bytes;
        if (tier == MOE_TIER_HOST)
            most = moe_min(most, moe_ledger_most_floor(ledger, &engine->grant, tier));
        stage->heap.units =
            (most - moe_min(most, stage->plan->least_slot_bytes)) / stage->heap.unit;
    }
}

static void note_state(moe_engine *engine) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        if (engine->stage[tier].backend)
            moe_room_note_state(engine, tier);
}

void moe_room_end_taking(moe_engine *engine) {
    moe_ledger *ledger = &moe_process_runtime()->ledger;
    note_state(engine);
    refit(engine);
    await_floor(ledger, &engine->grant);
    unlock_ledger(ledger);
}

void moe_room_note_freed(moe_engine *engine) {
    moe_ledger *ledger = lock_ledger();
    note_state(engine);
    refit(engine);
    unlock_ledger(ledger);
}
