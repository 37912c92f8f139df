// Gathers products in the workspace, and runs them together on the pool.
#pragma once

#include "backends/cpu/matmul/kernels.h"

// Rows [first_row, first_row + rows) of the weights times the tokens. With a gate, its product is
// made in `gate_out`.
typedef struct {
    const moe_matrix *weights, *gate;
    size_t first_row, rows;
    const float *const *in;
    float *const *out, *const *gate_out;
    size_t tokens;
    moe_bias bias, gate_bias;
    const moe_activation *activation; // or NULL
    // If any, the rows are pairs of a gate and a value, and each pair leaves one number here.
    float *const *pair_out;
} moe_product_term;

typedef struct moe_product_batch moe_product_batch;

// Each stage runs when the one before has ended.
enum { MOE_STAGES = 2 };

// Adds the terms for tokens [first, first + count) of one item. False if something did not fit.
typedef bool moe_slice_adder(moe_product_batch *batch, const void *context, size_t item,
                             size_t first, size_t count);
typedef size_t moe_token_counter(const void *context, size_t item);

// Cuts the tokens of each item into pieces of at most `most_tokens`, and computes them all.
void moe_product_batch_run(moe_cpu *cpu, size_t items, size_t most_tokens,
                           moe_token_counter *count_tokens, moe_slice_adder *add_piece,
                           const void *context);

// For a moe_slice_adder. Consecutive terms of one stage that have the same tokens share their
// preparation.
bool moe_product_batch_add(moe_product_batch *batch, size_t stage, const moe_product_term *term);
// Room for the addresses of `count` tokens, or NULL. With a width, they point at room of their own.
float **moe_product_batch_tokens(moe_product_batch *batch, size_t count, size_t width);

// A thread's part of the workspace.
void *moe_product_batch_scratch(const moe_cpu *cpu, size_t thread);
// Records a failure if the workspace has no such parts.
bool moe_product_batch_has_scratch(moe_cpu *cpu, const char *op);

// The `experts` op where moe_expert.transposed is set.
void moe_cpu_transposed_experts(moe_backend *backend, moe_view out, moe_view in,
                                const moe_expert_job *jobs, size_t count,
                                moe_activation activation);
