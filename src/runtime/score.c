#include "runtime/score.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "runtime/sampler.h"

typedef struct {
    const int32_t *tokens;
    size_t count, vocabulary;
    moe_step_hooks caller;
    EVP_MD_CTX *digest;
    double surprise;
} scorer;

static bool begin_digest(EVP_MD_CTX *digest, moe_fault *fault) {
    return (digest && EVP_DigestInit_ex(digest, EVP_sha256(), NULL)) || moe_fail_memory(fault);
}

static bool add_to_digest(void *digest, const void *bytes, size_t length, moe_fault *fault) {
    return EVP_DigestUpdate(digest, bytes, length) || moe_fail_memory(fault);
}

static bool end_digest(EVP_MD_CTX *digest, char hex[65], moe_fault *fault) {
    unsigned char sum[32];
    if (!EVP_DigestFinal_ex(digest, sum, NULL))
        return moe_fail_memory(fault);
    for (size_t i = 0; i < sizeof sum; i++)
        snprintf(hex + 2 * i, 3, "%02x", sum[i]);
    return true;
}

static bool score_row(void *context, size_t part, size_t position, float *logits,
                      moe_fault *fault) {
    scorer *self = context;
    if (position + 1 < self->count)
        self->surprise +=
            moe_log_sum_exp(logits, self->vocabulary) - logits[self->tokens[position + 1]];
    return add_to_digest(self->digest, logits, self->vocabulary * sizeof *logits, fault) &&
           (!self->caller.sink ||
            self->caller.sink(self->caller.context, part, position, logits, fault));
}

bool moe_score_tokens(moe_sequence *sequence, const int32_t *tokens, size_t count,
                      moe_step_hooks hooks, moe_scores *scores, moe_fault *fault) {
    if (!count)
        return moe_fail(fault, MOE_FAULT_INPUT, "the text is empty; give at least one token");
    const moe_engine *engine = sequence->engine;
    scorer self = {tokens,           count, engine->model->architecture.vocabulary, hooks,
                   EVP_MD_CTX_new(), 0};
    hooks.sink = score_row;
    hooks.context = &self;
    moe_sequence_clear(sequence);
    moe_meter start = moe_meter_read(engine);
    bool ok = begin_digest(self.digest, fault) &&
              moe_extend(sequence, tokens, count, count, hooks, fault);
    scores->cost = moe_meter_since(engine, start);
    scores->perplexity = count > 1 ? exp(self.surprise / (double)(count - 1)) : NAN;
    ok = ok && end_digest(self.digest, scores->logits_sha256, fault) &&
         begin_digest(self.digest, fault) &&
         moe_sequence_visit_state(sequence, add_to_digest, self.digest, fault) &&
         end_digest(self.digest, scores->state_sha256, fault);
    EVP_MD_CTX_free(self.digest);
    return ok;
}
