#include "runtime/loan.h"

#include "runtime/room.h"
#include "runtime/runtime.h"

// Charges the engine's account, unless that would leave its room less than it must have, or with
// `spare_only`, less than it has.
static bool charge(moe_engine *engine, moe_tier tier, size_t bytes, bool spare_only) {
    moe_ledger *ledger = &moe_process_runtime()->ledger;
    moe_grant *grant = &engine->grant;
    moe_account *account = &grant->account[tier];
    pthread_mutex_lock(&ledger->lock);
    account->fixed += bytes;
    bool fits;
    while ((fits = (spare_only ? account->granted : account->floor) <=
                   moe_ledger_most_floor(ledger, grant, tier)) &&
           !moe_ledger_balance(ledger, grant, moe_now()))
        moe_ledger_wait(ledger);
    account->fixed -= fits ? 0 : bytes;
    pthread_mutex_unlock(&ledger->lock);
    return fits;
}

static bool take_allocated(moe_engine *engine, moe_loan *loan, bool spare_only) {
    moe_backend *backend = engine->stage[loan->tier].backend;
    if (!charge(engine, loan->tier, loan->bytes, spare_only))
        return false;
    if (!(loan->memory = loan->block = backend->ops->allocate(backend, loan->bytes))) {
        moe_loan charged = *loan;
        moe_loan_return(engine, &charged);
    }
    return loan->block;
}

static bool take_from_room(moe_engine *engine, moe_loan *loan) {
    size_t bytes = loan->bytes + MOE_DIRECT_ALIGNMENT;
    moe_room_begin_taking(engine);
    char *block = moe_state_heap_take(&engine->stage[loan->tier].heap, bytes);
    moe_room_end_taking(engine);
    if (block)
        *loan = (moe_loan){block + -(uintptr_t)block % MOE_DIRECT_ALIGNMENT, block, bytes,
                           loan->tier, true};
    return block;
}

// Beside a device, a room that shrinks has to be allocated or pinned anew, so a part of it is used
// instead.
bool moe_loan_take(moe_engine *engine, moe_tier tier, size_t bytes, moe_loan *loan) {
    *loan = (moe_loan){
        .bytes = moe_round_up(bytes, tier == MOE_TIER_HOST ? MOE_DIRECT_ALIGNMENT : MOE_HUGE_PAGE),
        .tier = tier};
    if ((engine->machine.backend[MOE_TIER_DEVICE] &&
         (take_allocated(engine, loan, true) || take_from_room(engine, loan))) ||
        take_allocated(engine, loan, false))
        return true;
    *loan = (moe_loan){0};
    return false;
}

bool moe_loan_take_headroom(moe_engine *engine, size_t bytes, moe_loan *loan) {
    bool taken = charge(engine, MOE_TIER_HOST, bytes, false);
    *loan = (moe_loan){.bytes = taken ? bytes : 0, .tier = MOE_TIER_HOST};
    return taken;
}

void moe_loan_return(moe_engine *engine, moe_loan *loan) {
    moe_stage *stage = &engine->stage[loan->tier];
    if (loan->in_room) {
        moe_state_heap_give(&stage->heap, loan->block, loan->bytes);
        moe_room_note_freed(engine);
    } else if (loan->bytes) {
        if (loan->block)
            stage->backend->ops->release(stage->backend, loan->block, loan->bytes);
        else
            moe_trim_heap();
        moe_ledger *ledger = &moe_process_runtime()->ledger;
        pthread_mutex_lock(&ledger->lock);
        engine->grant.account[loan->tier].fixed -= loan->bytes;
        pthread_mutex_unlock(&ledger->lock);
    }
    *loan = (moe_loan){0};
}
