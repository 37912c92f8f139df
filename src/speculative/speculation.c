#include "speculative/speculation.h"

#include <stdlib.h>

static size_t most_drafts(const moe_settings *settings) {
    if (settings->draft == MOE_DRAFT_OFF)
        return 0;
    return settings->draft_tokens ? settings->draft_tokens : MOE_USUAL_DRAFTS;
}

// A rank that has no head still passes the embeddings on.
static bool sees_embeddings(const moe_bound_model *model, const moe_settings *settings) {
    return model->architecture.draft.layers || (settings->ring && most_drafts(settings));
}

size_t moe_speculation_bytes(const moe_bound_model *model, const moe_settings *settings) {
    const moe_architecture *shape = &model->architecture;
    size_t aux_hidden =
        (most_drafts(settings) + 1) * moe_hidden_states_width(shape) * sizeof(float);
    return (sees_embeddings(model, settings) ? moe_mtp_update_bytes(shape) : 0) +
           (shape->draft.layers ? aux_hidden * moe_max(settings->sequences, 1) : 0);
}

size_t moe_rollback_log_bytes(const moe_bound_model *model, moe_layer_range layers,
                              const moe_settings *settings) {
    moe_rollback_log rollback_log = {.rows = most_drafts(settings) + 1};
    if (most_drafts(settings))
        moe_pass_list_recurrent_ops(model, layers, &rollback_log);
    moe_rollback_log_free(&rollback_log);
    return rollback_log.floats * sizeof(float);
}

bool moe_speculation_open(moe_speculation *speculation, const moe_bound_model *model,
                          const moe_memory_plan *plan, const moe_settings *settings,
                          moe_error *error) {
    speculation->mode = settings->draft;
    speculation->most = moe_min(most_drafts(settings), plan->chunk - 1);
    speculation->fixed_length = settings->draft != MOE_DRAFT_AUTO && settings->draft_tokens;
    for (moe_tier tier = 0; speculation->most && tier < MOE_TIERS; tier++) {
        moe_rollback_log *rollback_log = &speculation->rollback_log[tier];
        rollback_log->rows = speculation->most + 1;
        rollback_log->kv_type = plan->stage[tier].kv_type;
        moe_pass_list_recurrent_ops(model, plan->stage[tier].layers, rollback_log);
        if (rollback_log->out_of_memory)
            return moe_fail_memory(error);
    }
    return !sees_embeddings(model, settings) ||
           (speculation->embeddings = malloc(moe_mtp_update_bytes(&model->architecture))) ||
           moe_fail_memory(error);
}

void moe_speculation_close(moe_speculation *speculation) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        moe_rollback_log_free(&speculation->rollback_log[tier]);
    free(speculation->embeddings);
}
