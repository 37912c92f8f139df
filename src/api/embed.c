// Text embeddings: a text's final hidden states, pooled.
#include <math.h>
#include <stdlib.h>

#include "api/session.h"
#include "format/pooling.h"
#include "runtime/step/pipeline.h"

typedef struct {
    const moe_engine *engine;
    moe_embedding_pooling pooling;
    size_t tokens, width;
    double *sum; // of the hidden states, each times its weight
    double weights;
} pooler;

static double weight_at(const pooler *self, size_t position) {
    switch (self->pooling.mode) {
    case MOE_POOL_FIRST:
        return position == 0;
    case MOE_POOL_LAST:
        return position + 1 == self->tokens;
    case MOE_POOL_WEIGHTED_MEAN:
        return (double)position + 1;
    case MOE_POOL_MEAN:
        break;
    }
    return 1;
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is a moe_logit_sink
static bool add_row(void *context, size_t part, size_t position, float *logits,
                    moe_error *failure) {
    (void)part, (void)logits, (void)failure;
    pooler *self = context;
    double weight = weight_at(self, position);
    self->weights += weight;
    for (size_t i = 0; i < self->width; i++)
        self->sum[i] += weight * self->engine->hidden[i];
    return true;
}

// Past the prompt cache: a text is embedded once, and thousands of them would evict all else.
static bool run(moe_session *session, const int32_t *ids, pooler *self, const moe_watcher *watcher,
                moe_error *failure) {
    moe_scheduler *scheduler = session->model->scheduler;
    moe_watcher progress = {moe_report_between_turns,
                            &(moe_callers_watcher){watcher, self->engine}};
    moe_step_hooks hooks = {.sink = add_row,
                            .context = self,
                            .hidden = true,
                            .no_logits = true,
                            .progress = &progress,
                            .total = self->tokens};
    moe_session_settle(session);
    moe_scheduler_borrow(scheduler);
    if (moe_scheduler_make_room(scheduler, session->sequence, self->tokens, failure))
        moe_extend(session->sequence, ids, self->tokens, ids[self->tokens - 1], hooks, failure);
    moe_scheduler_return(scheduler);
    return !moe_failed(failure);
}

static bool conclude(const pooler *self, float *vector, moe_error *failure) {
    double squares = 0;
    for (size_t i = 0; i < self->width; i++)
        squares += self->sum[i] * self->sum[i];
    double divisor = self->pooling.normalize && squares > 0 ? sqrt(squares) : self->weights;
    for (size_t i = 0; i < self->width; i++)
        vector[i] = (float)(self->sum[i] / divisor);
    return isfinite(squares) ||
           moe_fail(
               failure, MOE_ERROR_INPUT,
               "%s gives an embedding that is not finite; its weights are probably damaged, so "
               "download it again",
               self->engine->model->checkpoint->name);
}

float *moe_embed(moe_session *session, const int32_t *ids, size_t count, const moe_watcher *watcher,
                 moe_error *error) {
    moe_model *model = session->model;
    moe_error failure = {0};
    pooler self = {model->engine, .tokens = count, .width = model->bound->architecture.hidden};
    float *vector = malloc(self.width * sizeof *vector);
    self.sum = calloc(self.width, sizeof *self.sum);
    if (!vector || !self.sum)
        moe_fail_memory(&failure);
    else if (!count)
        moe_fail(&failure, MOE_ERROR_INPUT, "the text is empty; give at least one token");
    else if (moe_pooling_read(model->checkpoint, &self.pooling, &failure) &&
             moe_check_tokens(model->engine, ids, count, &failure) &&
             run(session, ids, &self, watcher, &failure))
        conclude(&self, vector, &failure);
    free(self.sum);
    if (moe_conclude(&failure, error))
        return vector;
    free(vector);
    return NULL;
}

// An embedding model may have none. It is then bound to the embedding table, which is no LM head
// unless the config ties the two.
bool moe_require_lm_head(const moe_model *model, moe_error *failure) {
    const moe_bound_model *bound = model->bound;
    const moe_tensor *table = bound->embedding.tensor[MOE_CODES];
    for (size_t i = 0; i < bound->resident_count && !bound->architecture.tied_lm_head; i++)
        if (bound->residents[i].stored.tensor[MOE_CODES] == table)
            return moe_fail(
                failure, MOE_ERROR_UNSUPPORTED,
                "%s has no LM head, so it gives only embeddings; use another model for text",
                model->checkpoint->name);
    return true;
}
