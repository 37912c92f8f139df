#include "runtime/step/batch_sampler.h"

#include <stdlib.h>
#include <string.h>

#include "base/platform.h"

struct moe_batch_sampler {
    moe_backend *pinned_by; // or NULL
    moe_pool *pool;
    float *logits;
    moe_sampler *samplers[MOE_MAX_SAMPLED_ROWS];
    moe_sampled_row *rows; // of the run under way
};

// In integers and without an early exit, so that it is vectorized: a GPU's token waits for it.
static bool all_finite(const float *values, size_t count) {
    uint32_t overflow = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        overflow |= (bits & 0x7F800000) + 0x00800000;
    }
    return !(overflow >> 31);
}

void moe_sample_row(moe_sampler *sampler, moe_sampled_row *row) {
    row->finite = all_finite(row->at.logits, row->at.vocabulary);
    if (row->finite && row->how)
        moe_choose(sampler, row->how, NULL, row->at, &row->choice, &(moe_error){0});
}

static size_t logit_bytes(size_t vocabulary, size_t rows) {
    return moe_round_up(rows * vocabulary * sizeof(float), MOE_DIRECT_ALIGNMENT);
}

size_t moe_batch_sampler_bytes(size_t vocabulary, size_t rows) {
    return logit_bytes(vocabulary, rows) + rows * moe_sampler_bytes(vocabulary);
}

moe_batch_sampler *moe_batch_sampler_create(moe_backend *device, moe_pool *pool, size_t vocabulary,
                                            size_t rows, moe_error *error) {
    moe_batch_sampler *self = calloc(1, sizeof *self);
    size_t bytes = logit_bytes(vocabulary, rows);
    bool ok = (self && (self->logits = aligned_alloc(MOE_DIRECT_ALIGNMENT, bytes))) ||
              moe_fail_memory(error);
    for (size_t i = 0; ok && i < rows; i++)
        ok = (self->samplers[i] = moe_sampler_create(vocabulary, error)) != NULL;
    if (!ok) {
        moe_batch_sampler_destroy(self);
        return NULL;
    }
    self->pool = pool;
    if (device->io->pin(device, self->logits, bytes, &(moe_error){0}))
        self->pinned_by = device;
    return self;
}

void moe_batch_sampler_destroy(moe_batch_sampler *sampler) {
    if (!sampler)
        return;
    if (sampler->pinned_by)
        sampler->pinned_by->io->unpin(sampler->pinned_by, sampler->logits);
    for (size_t i = 0; i < MOE_MAX_SAMPLED_ROWS; i++)
        moe_sampler_destroy(sampler->samplers[i]);
    free(sampler->logits);
    free(sampler);
}

static void sample_one(void *context, size_t index, size_t thread) {
    (void)thread;
    moe_batch_sampler *self = context;
    moe_sample_row(self->samplers[index], &self->rows[index]);
}

bool moe_batch_sampler_run(moe_batch_sampler *sampler, moe_backend *backend, moe_view logits,
                           moe_sampled_row *rows, moe_error *error) {
    backend->ops->read(backend, sampler->logits, logits.data,
                       logits.rows * logits.width * sizeof(float));
    if (!backend->ops->join(backend, error))
        return false;
    for (size_t i = 0; i < logits.rows; i++)
        rows[i].at.logits = sampler->logits + i * logits.width;
    sampler->rows = rows;
    moe_pool_run(sampler->pool, logits.rows, sample_one, sampler);
    return true;
}
