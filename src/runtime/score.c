#include "runtime/score.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "prompt_cache/prompt_cache.h"
#include "runtime/step/layer_major.h"
#include "runtime/step/pipeline.h"

enum { PAGE = MOE_PAGE_POSITIONS };

typedef struct {
    moe_sequence *sequence;
    const int32_t *tokens;
    size_t count, scored;
    moe_step_hooks caller;
    EVP_MD_CTX *logits_digest, *digest; // the second is the hidden states', then the state's
    float *hidden_page;                 // the rows of the page being scored
    double surprise;
} scorer;

static bool begin_digest(EVP_MD_CTX *digest, moe_error *error) {
    return (digest && EVP_DigestInit_ex(digest, EVP_sha256(), NULL)) || moe_fail_memory(error);
}

static bool add_to_digest(void *digest, const void *bytes, size_t length, moe_error *error) {
    return EVP_DigestUpdate(digest, bytes, length) || moe_fail_memory(error);
}

static bool end_digest(EVP_MD_CTX *digest, char hex[65], moe_error *error) {
    unsigned char sum[32];
    if (!EVP_DigestFinal_ex(digest, sum, NULL))
        return moe_fail_memory(error);
    for (size_t i = 0; i < sizeof sum; i++)
        snprintf(hex + 2 * i, 3, "%02x", sum[i]);
    return true;
}

static bool score_row(void *context, size_t part, size_t position, float *logits,
                      moe_error *error) {
    scorer *self = context;
    const moe_engine *engine = self->sequence->engine;
    size_t vocabulary = engine->model->architecture.vocabulary;
    size_t hidden = engine->model->architecture.hidden, row_bytes = hidden * sizeof(float);
    memcpy(self->hidden_page + position % PAGE * hidden, engine->hidden, row_bytes);
    if (position < self->scored)
        return true;
    if (++self->scored < self->count)
        self->surprise += moe_log_sum_exp(logits, vocabulary) - logits[self->tokens[self->scored]];
    if (self->scored % PAGE == 0 || self->scored == self->count)
        moe_prompt_cache_save_hidden(engine->prompt_cache, self->tokens, self->scored,
                                     self->hidden_page);
    return add_to_digest(self->logits_digest, logits, vocabulary * sizeof *logits, error) &&
           add_to_digest(self->digest, engine->hidden, row_bytes, error) &&
           (!self->caller.sink ||
            self->caller.sink(self->caller.context, part, position, logits, error));
}

// Restores as much as has its hidden states cached too, and scores that part from them.
static bool score_cached(scorer *self, const moe_step_hooks *hooks, moe_error *error) {
    moe_sequence *sequence = self->sequence;
    moe_prompt_cache *cache = sequence->engine->prompt_cache;
    moe_sequence_restore(sequence, self->tokens,
                         moe_prompt_cache_hidden_known(cache, self->tokens, self->count));
    for (size_t first = 0; first < sequence->length && !moe_failed(error); first += PAGE) {
        size_t end = moe_min(first + PAGE, sequence->length);
        if (moe_prompt_cache_load_hidden(cache, self->tokens, end, self->hidden_page))
            moe_logits_of_hidden(sequence->engine, self->hidden_page, first, end - first, hooks,
                                 error);
        else
            sequence->length = 0;
    }
    return !moe_failed(error);
}

// False if the next tokens are better run in ordinary steps.
static bool score_by_layer(scorer *self, const moe_step_hooks *hooks, moe_error *error) {
    moe_sequence *sequence = self->sequence;
    size_t start = sequence->length, left = self->count - start;
    moe_prefill_request request = {sequence, self->tokens + start, left, .outputs = left};
    if (!moe_layer_major_begin(&request))
        return false;
    size_t count = moe_layer_major_count(sequence), done = 0;
    while (done < count && !moe_failed(error) && moe_layer_major_advance(sequence->engine, error)) {
        done = moe_layer_major_progress(sequence->engine);
        moe_progress_report(hooks->progress, "prefill", hooks->done + done, hooks->total, error);
    }
    moe_step_part part = {.sequence = sequence,
                          .tokens = request.tokens,
                          .count = count,
                          .outputs = count,
                          .following = self->tokens[moe_min(start + count, self->count - 1)]};
    if (moe_failed(error))
        moe_layer_major_drop(sequence);
    else
        moe_layer_major_finish(&part, hooks, error);
    return true;
}

static bool score_rest(scorer *self, moe_step_hooks hooks, moe_error *error) {
    moe_sequence *sequence = self->sequence;
    moe_prompt_cache *cache = sequence->engine->prompt_cache;
    size_t cached = sequence->length;
    hooks.total = self->count - cached;
    while (sequence->length < self->count && !moe_failed(error)) {
        size_t start = sequence->length;
        size_t end = moe_min(moe_prompt_cache_next_pause(cache, start, NULL, 0), self->count);
        hooks.done = start - cached;
        if (score_by_layer(self, &hooks, error))
            continue;
        moe_extend(sequence, self->tokens + start, end - start,
                   self->tokens[moe_min(end, self->count - 1)], hooks, error);
        moe_sequence_save(sequence, true);
    }
    return !moe_failed(error);
}

static bool score(scorer *self, moe_scores *scores, moe_error *error) {
    moe_sequence *sequence = self->sequence;
    moe_step_hooks hooks = {
        .sink = score_row, .context = self, .hidden = true, .progress = self->caller.progress};
    moe_meter start = moe_meter_read(sequence->engine);
    if (!begin_digest(self->logits_digest, error) || !begin_digest(self->digest, error) ||
        !moe_sequence_reserve(sequence, self->count, error) || !score_cached(self, &hooks, error))
        return false;
    scores->cached_tokens = sequence->length;
    if (!score_rest(self, hooks, error))
        return false;
    scores->cost = moe_meter_since(sequence->engine, start);
    scores->perplexity = self->count > 1 ? exp(self->surprise / (double)(self->count - 1)) : NAN;
    return end_digest(self->logits_digest, scores->logits_sha256, error) &&
           end_digest(self->digest, scores->hidden_sha256, error) &&
           begin_digest(self->digest, error) &&
           moe_sequence_visit_state(sequence, add_to_digest, self->digest, error) &&
           end_digest(self->digest, scores->state_sha256, error);
}

bool moe_score_tokens(moe_sequence *sequence, const int32_t *tokens, size_t count,
                      moe_step_hooks hooks, moe_scores *scores, moe_error *error) {
    const moe_engine *engine = sequence->engine;
    *scores = (moe_scores){0};
    if (!count)
        return moe_fail(error, MOE_ERROR_INPUT, "the text is empty; give at least one token");
    if (!moe_check_tokens(engine, tokens, count, error))
        return false;
    scorer self = {
        .sequence = sequence,
        .tokens = tokens,
        .count = count,
        .caller = hooks,
        .logits_digest = EVP_MD_CTX_new(),
        .digest = EVP_MD_CTX_new(),
        .hidden_page = calloc(PAGE * engine->model->architecture.hidden, sizeof(float)),
    };
    bool ok = self.hidden_page ? score(&self, scores, error) : moe_fail_memory(error);
    moe_prompt_cache_take_note(engine->prompt_cache, &scores->cache_note);
    EVP_MD_CTX_free(self.logits_digest);
    EVP_MD_CTX_free(self.digest);
    free(self.hidden_page);
    return ok;
}
