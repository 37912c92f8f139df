#include "runtime/sequence.h"

#include <stdlib.h>

#include "cluster/leader.h"
#include "prompt_cache/prompt_cache.h"
#include "runtime/room.h"
#include "runtime/step/layer_major.h"

static void release_state(moe_sequence *sequence) {
    moe_engine *engine = sequence->engine;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        moe_stage *stage = &engine->stage[tier];
        if (moe_stage_runs(stage->plan))
            moe_sequence_state_release(&sequence->sequence_state[tier], &stage->heap,
                                       stage->plan->state);
    }
}

// `engine` is not written, not even with itself: an idle sequence's owner may be reading it.
void moe_sequence_clear(moe_sequence *sequence) {
    moe_engine *engine = sequence->engine;
    if (engine->leader) {
        moe_message message;
        moe_message_init(&message, MOE_MESSAGE_CLEAR, sequence);
        moe_leader_tell(engine->leader, &message, NULL);
    }
    moe_layer_major_drop(sequence);
    release_state(sequence);
    moe_room_note_freed(engine);
    free(sequence->tokens);
    free(sequence->aux_hidden);
    sequence->tokens = NULL;
    sequence->aux_hidden = NULL;
    sequence->length = sequence->capacity = sequence->reserved = 0;
    sequence->drafts_fit = false;
}

static bool grow_state(moe_sequence *sequence, size_t length, moe_error *error) {
    moe_engine *engine = sequence->engine;
    moe_room_begin_taking(engine);
    for (moe_tier tier = 0; tier < MOE_TIERS && !moe_failed(error); tier++) {
        moe_stage *stage = &engine->stage[tier];
        if (moe_stage_runs(stage->plan))
            moe_sequence_state_grow(&sequence->sequence_state[tier], &stage->heap,
                                    stage->plan->state, length, error);
    }
    // A reply that waits for room asks before every step, which must not cost the cached experts.
    if (moe_failed(error) && !sequence->length) {
        release_state(sequence);
        sequence->reserved = 0;
    }
    moe_room_end_taking(engine);
    return !moe_failed(error);
}

static bool grow_here(moe_sequence *sequence, size_t length, moe_error *error) {
    moe_engine *engine = sequence->engine;
    size_t aux_hidden =
        (engine->speculation.most + 1) * moe_hidden_states_width(&engine->model->architecture);
    if (!moe_reserve(&sequence->tokens, &sequence->capacity, length, sizeof(int32_t)) ||
        (moe_engine_has_draft_head(engine) && !sequence->aux_hidden &&
         !(sequence->aux_hidden = calloc(aux_hidden, sizeof(float)))))
        return moe_fail_memory(error);
    moe_error shortage = {0};
    return grow_state(sequence, length, &shortage) ||
           (moe_room_reclaim_elsewhere(engine)
                ? grow_state(sequence, length, error)
                : moe_fail(error, shortage.status, "%s", shortage.message));
}

bool moe_sequence_reserve(moe_sequence *sequence, size_t length, moe_error *error) {
    moe_engine *engine = sequence->engine;
    if (length > engine->plan.context)
        return moe_fail_long_prompt(error, length, &engine->plan);
    if (length <= sequence->reserved)
        return true;
    // Whole pages, so that a cluster is asked only once for each.
    size_t positions = moe_min(moe_round_up(length, MOE_PAGE_POSITIONS), engine->plan.context);
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_RESERVE, sequence);
    message.reserve.positions = positions;
    sequence->drafts_fit = false;
    if (grow_here(sequence, positions, error) &&
        (!engine->leader || moe_leader_ask(engine->leader, &message, NULL, error)))
        sequence->reserved = positions;
    else if (!sequence->length)
        moe_sequence_clear(sequence);
    return !moe_failed(error);
}

bool moe_sequence_allow_drafts(moe_sequence *sequence, size_t length) {
    moe_engine *engine = sequence->engine;
    moe_error error = {0};
    if (!moe_sequence_reserve(sequence, length, &error) || sequence->drafts_fit)
        return !moe_failed(&error);
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_RESERVE_DRAFTS, sequence);
    message.reserve.positions = length;
    message.reserve.drafts_fit = true;
    moe_room_begin_taking(engine);
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        message.reserve.drafts_fit &= moe_sequence_state_add_rollback_log(
            &sequence->sequence_state[tier], &engine->stage[tier].heap,
            engine->speculation.rollback_log[tier].floats * sizeof(float));
    moe_room_end_taking(engine);
    if (message.reserve.drafts_fit && engine->leader)
        moe_leader_ask(engine->leader, &message, NULL, &error);
    sequence->drafts_fit = message.reserve.drafts_fit && !moe_failed(&error);
    return sequence->drafts_fit;
}

static void replay(const moe_sequence *sequence, moe_tier tier, size_t position, size_t rows,
                   moe_error *error) {
    const moe_engine *engine = sequence->engine;
    const moe_stage *stage = &engine->stage[tier];
    const moe_sequence_state *state = &sequence->sequence_state[tier];
    moe_span span = moe_sequence_state_redo(state, rows, position);
    moe_step step = {.backend = stage->backend, .rows = rows, .scratch = stage->scratch};
    stage->backend->ops->begin(stage->backend, &span, 1);
    moe_rollback_log_replay(&engine->speculation.rollback_log[tier], &step, state->rollback_log);
    MOE_OP(&step, join, error);
}

bool moe_sequence_retract(moe_sequence *sequence, size_t rows, size_t kept) {
    moe_engine *engine = sequence->engine;
    if (kept == rows)
        return true;
    double start = moe_now();
    if (engine->leader) {
        moe_message message;
        moe_message_init(&message, MOE_MESSAGE_RETRACT, sequence);
        message.retract.rows = rows;
        message.retract.kept = kept;
        moe_leader_tell(engine->leader, &message, NULL);
    }
    moe_error error = {0};
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        if (engine->speculation.rollback_log[tier].count)
            replay(sequence, tier, sequence->length - rows, kept, &error);
    sequence->length -= rows - kept;
    engine->times.all += moe_now() - start;
    if (moe_failed(&error))
        moe_sequence_clear(sequence);
    return !moe_failed(&error);
}

// Other ranks learn the new length with the next command.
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
    if (engine->leader && engine->prompt_cache) {
        moe_message message;
        moe_message_init(&message, MOE_MESSAGE_SAVE, sequence);
        message.save.checkpoint = checkpoint;
        moe_leader_tell(engine->leader, &message, NULL);
    }
    moe_prompt_cache_save(engine->prompt_cache, sequence, checkpoint);
}

// Every rank has its own cache. Where they differ, all start again with what the poorest has.
size_t moe_sequence_restore(moe_sequence *sequence, const int32_t *tokens, size_t count) {
    const moe_engine *engine = sequence->engine;
    for (size_t known = 0;;) {
        moe_message message;
        moe_message_init(&message, MOE_MESSAGE_RESTORE, sequence);
        known =
            moe_max(known, moe_prompt_cache_restore(engine->prompt_cache, sequence, tokens, count));
        if (!engine->leader || sequence->length == message.length)
            return known;
        message.length = moe_min(message.length, sequence->length);
        message.restore.least = message.restore.most = sequence->length;
        message.payload_bytes[0] = sequence->length * sizeof *tokens;
        bool answered = moe_leader_ask(engine->leader, &message, tokens, &(moe_error){0});
        if (answered && message.restore.least == message.restore.most)
            return known;
        sequence->length = 0;
        count = answered ? message.restore.least : 0;
    }
}
