// Sampling for several rows of a batch at once, a thread for each. Beside a GPU, one row after
// another would take as long as the model's layers.
#pragma once

#include "base/pool.h"
#include "ops/ops.h"
#include "runtime/choice.h"

enum { MOE_MAX_SAMPLED_ROWS = 16 };

// One row of logits in host memory.
typedef struct {
    const moe_choosing *how; // NULL where no token is to be chosen
    moe_choice_input at;
    bool finite;
    moe_choice choice;
} moe_sampled_row;

// Sets `finite`, and then if it can the choice.
void moe_sample_row(moe_sampler *sampler, moe_sampled_row *row);

typedef struct moe_batch_sampler moe_batch_sampler;

size_t moe_batch_sampler_bytes(size_t vocabulary, size_t rows);
moe_batch_sampler *moe_batch_sampler_create(moe_backend *device, moe_pool *pool, size_t vocabulary,
                                            size_t rows, moe_error *error);
void moe_batch_sampler_destroy(moe_batch_sampler *sampler);

// Reads the logits, whose rows lie side by side, and does moe_sample_row for each. `at.logits` then
// holds until the next call.
bool moe_batch_sampler_run(moe_batch_sampler *sampler, moe_backend *backend, moe_view logits,
                           moe_sampled_row *rows, moe_error *error);
