#include "models/deepseek_v4/mqa.h"

#include <math.h>

#include "nn/ring_buffer.h"
#include "nn/rollback_log.h"

void moe_mqa_bind(moe_binder *binder, moe_mqa *mqa, const moe_mqa_config *config) {
    mqa->config = *config;
    mqa->in_dspark = binder->architecture->draft.aux_hidden;
    mqa->rope = moe_bind_rope(binder, &config->rope);
    size_t hidden = binder->architecture->hidden, width = config->width;
    size_t queries = config->heads * width, outputs = config->groups * config->output_rank;

    moe_bind_matrix(binder, &mqa->query_down, MOE_NAMES("attn.wq_a", "attn_q_a"),
                    config->query_rank, hidden);
    moe_bind_norm(binder, &mqa->query_norm, MOE_NAMES("attn.q_norm", "attn_q_a_norm"),
                  config->query_rank);
    moe_bind_matrix(binder, &mqa->query_up, MOE_NAMES("attn.wq_b", "attn_q_b"), queries,
                    config->query_rank);
    moe_bind_matrix(binder, &mqa->key, MOE_NAMES("attn.wkv", "attn_kv"), width, hidden);
    moe_bind_norm(binder, &mqa->key_norm, MOE_NAMES("attn.kv_norm", "attn_kv_a_norm"), width);
    moe_bind_vector(binder, &mqa->sinks, MOE_NAMES("attn.attn_sink", "attn_sinks"), 1,
                    config->heads, MOE_AS_STORED);
    moe_bind_heads(binder, &mqa->output_down, MOE_NAMES("attn.wo_a", "attn_output_a"),
                   config->groups, config->output_rank, queries / config->groups);
    moe_bind_matrix(binder, &mqa->output_up, MOE_NAMES("attn.wo_b", "attn_output_b"), hidden,
                    outputs);

    // In a draft head, a layer's own row takes no place in its window.
    size_t kept = config->window - !moe_binder_in_draft_head(binder);
    mqa->window_offset =
        moe_bind_recurrent(binder, kept * moe_kv_quant_bytes(config->window_quant, width));
    moe_limits *limits = &binder->limits;
    limits->input_width = moe_max(limits->input_width, queries);
    limits->quantized_heads = moe_max(limits->quantized_heads, config->heads);
    limits->quantized_width = moe_max(limits->quantized_width, width);
}

void moe_rotate_tail(moe_step *step, moe_view x, moe_view angles) {
    MOE_OP(step, rope, moe_view_part(x, x.width - angles.width, angles.width), angles,
           MOE_PAIRS_ADJACENT);
}

static void prepare_key(moe_step *step, const moe_mqa *mqa, moe_view key) {
    moe_step_norm(step, key, key, mqa->key_norm, step->architecture->epsilon);
    moe_rotate_tail(step, key, moe_rope_angles(step, mqa->rope));
}

moe_view moe_mqa_key(moe_step *step, const moe_mqa *mqa, moe_view in) {
    moe_view key = moe_step_scratch(step, mqa->config.width);
    moe_step_project(step, key, in, &mqa->key);
    prepare_key(step, mqa, key);
    return key;
}

void moe_mqa_observe(moe_step *step, const moe_mqa *mqa, moe_view in) {
    const moe_mqa_config *config = &mqa->config;
    size_t found = step->scratch_used;
    size_t row_bytes = moe_kv_quant_bytes(config->window_quant, config->width);
    moe_view key = moe_mqa_key(step, mqa, in);
    moe_ring_piece piece = {0};
    while (step->backend &&
           moe_next_ring_piece(&piece, step->span->position, step->rows, config->window)) {
        char *ring = (char *)step->span->recurrent + step->state.recurrent + mqa->window_offset;
        MOE_OP(step, quantize_kv, ring + piece.place * row_bytes,
               moe_view_rows(key, piece.row, piece.count), config->window_quant);
    }
    step->scratch_used = found;
}

moe_mqa_inputs moe_mqa_start(moe_step *step, const moe_mqa *mqa, moe_view in) {
    const moe_mqa_config *config = &mqa->config;
    moe_view narrow = moe_step_scratch(step, config->query_rank);
    moe_view key = moe_step_scratch(step, config->width);
    moe_product products[] = {{narrow, &mqa->query_down}, {key, &mqa->key}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    moe_step_norm(step, narrow, narrow, mqa->query_norm, step->architecture->epsilon);
    prepare_key(step, mqa, key);
    moe_compressed_attention attention = {
        .fresh = moe_step_quantize_kv(step, key, config->window_quant),
        .kv_quant = config->window_quant,
        .window = config->window,
        .state_offset = step->state.recurrent + mqa->window_offset,
        .sinks = mqa->sinks,
        .scale = (float)(1 / sqrt((double)config->width)),
    };
    // The order of DSpark's ring does not matter.
    if (mqa->in_dspark) {
        attention.window = moe_min(step->span->position, config->window) + 1;
        attention.whole_span = true;
    }
    return (moe_mqa_inputs){narrow, key, attention};
}

// The values were rotated as keys, so the output is turned back by the row's own position.
static void project_output(moe_step *step, const moe_mqa *mqa, moe_view out, moe_view mixed,
                           moe_view angles) {
    const moe_mqa_config *config = &mqa->config;
    moe_view back = moe_step_scratch(step, angles.width);
    MOE_OP(step, copy, back, angles);
    MOE_OP(step, scale, moe_view_part(back, angles.width / 2, angles.width / 2), -1);
    moe_rotate_tail(step, moe_view_heads(mixed, config->heads), back);

    moe_view narrow = moe_step_scratch(step, config->groups * config->output_rank);
    moe_head_weights by_group = {&mqa->output_down, 0, config->output_rank, false};
    MOE_OP(step, matmul_heads, moe_view_heads(narrow, config->groups),
           moe_view_heads(mixed, config->groups), &by_group);
    moe_step_project(step, out, narrow, &mqa->output_up);
}

void moe_mqa_finish(moe_step *step, const moe_mqa *mqa, moe_view out,
                    const moe_mqa_inputs *inputs) {
    const moe_mqa_config *config = &mqa->config;
    moe_view angles = moe_rope_angles(step, mqa->rope);
    moe_view joined = moe_step_scratch(step, config->heads * config->width);
    moe_view heads = moe_view_heads(joined, config->heads);
    moe_step_project(step, joined, inputs->narrow, &mqa->query_up);
    if (config->norms_queries)
        moe_step_norm(step, heads, heads, NULL, step->architecture->epsilon);
    moe_rotate_tail(step, heads, angles);
    moe_step_compressed_attention(step, heads, inputs->key, &inputs->attention);
    project_output(step, mqa, out, joined, angles);
}
