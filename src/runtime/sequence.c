#include "runtime/sequence.h"

#include <stdlib.h>

#include "cluster/leader.h"
#include "prompt_cache/prompt_cache.h"

static void share_room(moe_engine *engine) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        if (moe_stage_runs(engine->stage[tier].plan))
            moe_store_resize(engine->store, tier, moe_state_heap_floor(&engine->stage[tier].heap));
}

// `engine` is not written, not even with itself: an idle sequence's owner may be reading it.
void moe_sequence_clear(moe_sequence *sequence) {
    moe_engine *engine = sequence->engine;
    if (engine->lead) {
        moe_order order;
        moe_order_init(&order, MOE_ORDER_CLEAR, sequence);
        moe_lead_tell(engine->lead, &order, NULL);
    }
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        moe_stage *stage = &engine->stage[tier];
        if (moe_stage_runs(stage->plan))
            moe_holding_release(&sequence->holding[tier], &stage->heap, stage->plan->state);
    }
    share_room(engine);
    free(sequence->tokens);
    free(sequence->taps);
    sequence->tokens = NULL;
    sequence->taps = NULL;
    sequence->length = sequence->capacity = sequence->reserved = 0;
    sequence->drafts_fit = false;
}

static bool grow_here(moe_sequence *sequence, size_t length, moe_fault *fault) {
    moe_engine *engine = sequence->engine;
    size_t taps = (engine->speculation.most + 1) * moe_flow_width(&engine->model->architecture);
    if (!moe_reserve(&sequence->tokens, &sequence->capacity, length, sizeof(int32_t)) ||
        (moe_engine_has_head(engine) && !sequence->taps &&
         !(sequence->taps = calloc(taps, sizeof(float)))))
        return moe_fail_memory(fault);
    for (moe_tier tier = 0; tier < MOE_TIERS && !moe_failed(fault); tier++) {
        moe_stage *stage = &engine->stage[tier];
        if (moe_stage_runs(stage->plan))
            moe_holding_grow(&sequence->holding[tier], &stage->heap, stage->plan->state, length,
                             fault);
    }
    return !moe_failed(fault);
}

bool moe_sequence_reserve(moe_sequence *sequence, size_t length, moe_fault *fault) {
    moe_engine *engine = sequence->engine;
    if (length > engine->plan.context)
        return moe_fail_long_prompt(fault, length, engine->plan.context);
    if (length <= sequence->reserved)
        return true;
    // Whole pages, so that a cluster is asked only once for each.
    size_t positions = moe_min(moe_round_up(length, MOE_PAGE_POSITIONS), engine->plan.context);
    moe_order order;
    moe_order_init(&order, MOE_ORDER_RESERVE, sequence);
    order.count = positions;
    sequence->drafts_fit = false;
    if (grow_here(sequence, positions, fault) &&
        (!engine->lead || moe_lead_ask(engine->lead, &order, NULL, fault)))
        sequence->reserved = positions;
    // A reply that waits for room asks before every step, which must not cost the cached experts.
    else if (!sequence->length)
        moe_sequence_clear(sequence);
    share_room(engine);
    return !moe_failed(fault);
}

bool moe_sequence_allow_drafts(moe_sequence *sequence, size_t length) {
    moe_engine *engine = sequence->engine;
    moe_fault fault = {0};
    if (!moe_sequence_reserve(sequence, length, &fault) || sequence->drafts_fit)
        return !moe_failed(&fault);
    moe_order order;
    moe_order_init(&order, MOE_ORDER_RESERVE, sequence);
    order.count = length;
    order.flag = order.drafts_fit = true;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        order.drafts_fit &=
            moe_holding_add_journal(&sequence->holding[tier], &engine->stage[tier].heap,
                                    engine->speculation.journal[tier].floats * sizeof(float));
    share_room(engine);
    if (order.drafts_fit && engine->lead)
        moe_lead_ask(engine->lead, &order, NULL, &fault);
    sequence->drafts_fit = order.drafts_fit && !moe_failed(&fault);
    return sequence->drafts_fit;
}

// The step has swapped the two recurrent blocks, so the spare one holds the state from before it.
static void replay(const moe_sequence *sequence, moe_tier tier, size_t position, size_t rows,
                   moe_fault *fault) {
    const moe_engine *engine = sequence->engine;
    const moe_stage *stage = &engine->stage[tier];
    moe_holding before = sequence->holding[tier];
    moe_holding_commit(&before);
    moe_span span = moe_holding_span(&before, 0, rows, position);
    moe_step step = {.backend = stage->backend, .rows = rows, .scratch = stage->scratch};
    MOE_OP(&step, begin, &span, 1);
    moe_journal_replay(&engine->speculation.journal[tier], &step, before.journal);
    MOE_OP(&step, join, fault);
}

bool moe_sequence_retract(moe_sequence *sequence, size_t rows, size_t kept) {
    moe_engine *engine = sequence->engine;
    if (kept == rows)
        return true;
    double start = moe_now();
    if (engine->lead) {
        moe_order order;
        moe_order_init(&order, MOE_ORDER_RETRACT, sequence);
        order.count = rows;
        order.kept = kept;
        moe_lead_tell(engine->lead, &order, NULL);
    }
    moe_fault fault = {0};
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        if (engine->speculation.journal[tier].count)
            replay(sequence, tier, sequence->length - rows, kept, &fault);
    sequence->length -= rows - kept;
    engine->times.all += moe_now() - start;
    if (moe_failed(&fault))
        moe_sequence_clear(sequence);
    return !moe_failed(&fault);
}

// Other ranks learn the new length with the next order.
void moe_sequence_keep_prefix(moe_sequence *sequence, const int32_t *tokens, size_t count) {
    size_t common = 0;
    while (common < moe_min(count, sequence->length) && sequence->tokens[common] == tokens[common])
        common++;
    if (common == 0 || (sequence->engine->traits.recurrent && common < sequence->length))
        moe_sequence_clear(sequence);
    else
        sequence->length = common;
}

void moe_sequence_save(const moe_sequence *sequence, bool checkpoint) {
    const moe_engine *engine = sequence->engine;
    if (engine->lead && engine->prompt_cache) {
        moe_order order;
        moe_order_init(&order, MOE_ORDER_SAVE, sequence);
        order.flag = checkpoint;
        moe_lead_tell(engine->lead, &order, NULL);
    }
    moe_prompt_cache_save(engine->prompt_cache, sequence, checkpoint);
}

// Every rank has its own cache. Where they differ, all start again with what the poorest has.
size_t moe_sequence_restore(moe_sequence *sequence, const int32_t *tokens, size_t count) {
    const moe_engine *engine = sequence->engine;
    for (size_t known = 0;;) {
        moe_order order;
        moe_order_init(&order, MOE_ORDER_RESTORE, sequence);
        known =
            moe_max(known, moe_prompt_cache_restore(engine->prompt_cache, sequence, tokens, count));
        if (!engine->lead || sequence->length == order.length)
            return known;
        order.length = moe_min(order.length, sequence->length);
        order.least = order.most = sequence->length;
        order.load_bytes[0] = sequence->length * sizeof *tokens;
        bool answered = moe_lead_ask(engine->lead, &order, tokens, &(moe_fault){0});
        if (answered && order.least == order.most)
            return known;
        sequence->length = 0;
        count = answered ? order.least : 0;
    }
}
