#include "speculative/draft_head.h"

#include <math.h>

#include "nn/mrope.h"
#include "speculative/draft_head_pass.h"

typedef struct {
    moe_span span;
    moe_mrope_span after_image;
    moe_step step;
    moe_draft_head_run run;
} pass;

static moe_tier tier_of_head(const moe_engine *engine) {
    return engine->plan.stage[MOE_TIER_HOST].has_head ? MOE_TIER_HOST : MOE_TIER_DEVICE;
}

static bool start(pass *self, const moe_sequence *sequence, size_t position, size_t rows,
                  bool drafting, moe_error *error) {
    moe_engine *engine = sequence->engine;
    const moe_stage *stage = &engine->stage[tier_of_head(engine)];
    const moe_sequence_state *sequence_state = &sequence->sequence_state[tier_of_head(engine)];
    const moe_draft_head_kind *kind = engine->model->draft.kind;
    bool stores = !drafting || !kind->drafts_ahead || kind->stores_block;
    if (stores && position + rows > sequence_state->page_count * MOE_PAGE_POSITIONS)
        return moe_fail(error, MOE_ERROR_ARGUMENT, "the sequence has no room for position %zu",
                        position + rows - 1);
    self->span = moe_sequence_state_span(sequence_state, 0, rows, position);
    if (!stores) // its rows may lie past the last page
        self->span.pages = NULL;
    self->step = (moe_step){.architecture = &engine->model->architecture,
                            .backend = stage->backend,
                            .kv_type = stage->plan->kv_type,
                            .rows = rows,
                            .span = &self->span,
                            .scratch = stage->scratch,
                            .layer = stage->plan->layers.first,
                            .dispatch = engine->dispatch,
                            .error = error};
    moe_mrope_add_span(&self->step, &self->after_image, &self->span, sequence->tokens,
                       sequence->length);
    stage->backend->ops->begin(stage->backend, &self->span, 1);
    self->run = moe_draft_head_pass_begin(&self->step, engine->model, (const float *)stage->block,
                                          drafting);
    return true;
}

static void fill(moe_step *step, moe_view view, const float *values) {
    MOE_OP(step, write, view.data, values, view.rows * view.width * sizeof(float));
}

bool moe_draft_head_observe(moe_sequence *sequence, size_t position, size_t count,
                            const float *hidden_states, const float *embeddings, moe_error *error) {
    pass self;
    if (!count || !start(&self, sequence, position, count, false, error))
        return !count;
    fill(&self.step, self.run.hidden_states, hidden_states);
    fill(&self.step, self.run.embeddings, embeddings);
    sequence->engine->model->draft.kind->observe(&self.step, &self.run);
    return self.step.backend->ops->join(self.step.backend, error);
}

void moe_draft_head_carry(moe_sequence *sequence) {
    const moe_engine *engine = sequence->engine;
    const moe_bound_model *model = engine->model;
    const moe_stage *stage = &engine->stage[tier_of_head(engine)];
    const moe_sequence_state *sequence_state = &sequence->sequence_state[tier_of_head(engine)];
    if (!stage->plan->has_head)
        return;
    size_t floats = 0;
    for (size_t i = model->architecture.layers; i < moe_all_layers(&model->architecture); i++)
        floats += moe_recurrent_bytes(&model->states[i], stage->plan->kv_type) / sizeof(float);
    size_t first = stage->plan->state.recurrent / sizeof(float) - floats;
    if (floats)
        stage->backend->ops->copy(
            stage->backend, moe_view_of((float *)sequence_state->next_recurrent + first, 1, floats),
            moe_view_of((float *)sequence_state->recurrent + first, 1, floats));
}

// The row passes through engine->logits, which are about to be replaced.
static bool fill_link(moe_engine *engine, pass *self, int32_t token, moe_error *error) {
    if (!engine->draft_links)
        return true;
    if (!moe_table_read(engine->draft_links, &token, 1, engine->logits, error))
        return false;
    fill(&self->step, self->run.markov_row, engine->logits);
    return true;
}

// `hidden_states` is NULL unless the draft starts from the trunk's.
static bool draft_next(moe_sequence *sequence, const float *hidden_states, int32_t token,
                       const float *embeddings, moe_error *error) {
    moe_engine *engine = sequence->engine;
    const moe_architecture *shape = &engine->model->architecture;
    const moe_draft_head_kind *kind = engine->model->draft.kind;
    size_t number = engine->drafted++;
    size_t position = engine->drafted_from + (kind->drafts_ahead ? 1 : number);
    pass self;
    if (number >= shape->draft.most)
        return moe_fail(error, MOE_ERROR_ARGUMENT, "the draft head gives at most %zu drafts",
                        shape->draft.most);
    if (!start(&self, sequence, position, shape->draft.block, true, error))
        return false;
    if (fill_link(engine, &self, token, error)) {
        if (hidden_states)
            fill(&self.step, self.run.hidden_states, hidden_states);
        if (!number || !kind->drafts_ahead)
            fill(&self.step, self.run.embeddings, embeddings);
        moe_view logits = kind->draft(&self.step, &self.run, number);
        MOE_OP(&self.step, read, engine->logits, logits.data, logits.width * sizeof(float));
    }
    MOE_OP(&self.step, join, error);
    moe_expert_cache_settle(engine->expert_cache);
    // A damaged head makes poor drafts, and nothing worse.
    for (size_t i = 0; i < shape->vocabulary; i++)
        engine->logits[i] = fabsf(engine->logits[i]) < INFINITY ? engine->logits[i] : 0;
    return !moe_failed(error);
}

bool moe_draft_head_begin(moe_sequence *sequence, size_t position, const float *hidden_states,
                          int32_t token, const float *embeddings, moe_error *error) {
    moe_engine *engine = sequence->engine;
    engine->drafted_from = position;
    engine->drafted = 0;
    if (!engine->model->draft.kind->drafts_ahead)
        return draft_next(sequence, hidden_states, token, embeddings, error);
    return moe_draft_head_observe(sequence, position, 1, hidden_states, embeddings, error) &&
           draft_next(sequence, NULL, token, embeddings, error);
}

bool moe_draft_head_continue(moe_sequence *sequence, int32_t draft, const float *embedding,
                             moe_error *error) {
    return draft_next(sequence, NULL, draft, embedding, error);
}
