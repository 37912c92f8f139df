#include "models/deepseek_v41/windowed_attention.h"

#include <math.h>

#include "nn/rollback_log.h"
#include "ops/kv_quant.h"

static const moe_kv_quant WINDOW_QUANT = MOE_KV_FP8;

void moe_windowed_attention_bind(moe_binder *binder, moe_windowed_attention *weights,
                                 const moe_windowed_config *config,
                                 const moe_windowed_attention *before) {
    weights->config = *config;
    weights->rope = moe_bind_rope(binder, &config->rope);
    size_t hidden = binder->architecture->hidden, width = config->width;
    size_t queries = config->heads * width, outputs = config->groups * config->output_rank;

    moe_bind_matrix(binder, &weights->query_down, MOE_NAMES("attn.wq_a", "attn_q_a"),
                    config->query_rank, hidden);
    moe_bind_norm(binder, &weights->query_norm, MOE_NAMES("attn.q_norm", "attn_q_a_norm"),
                  config->query_rank);
    moe_bind_matrix(binder, &weights->query_up, MOE_NAMES("attn.wq_b", "attn_q_b"), queries,
                    config->query_rank);
    moe_bind_matrix(binder, &weights->key, MOE_NAMES("attn.wkv", "attn_kv"), width, hidden);
    moe_bind_norm(binder, &weights->key_norm, MOE_NAMES("attn.kv_norm", "attn_kv_a_norm"), width);
    moe_bind_vector(binder, &weights->sinks, MOE_NAMES("attn.attn_sink", "attn_sinks"), 1,
                    config->heads, MOE_AS_STORED);
    moe_bind_heads(binder, &weights->output_down, MOE_NAMES("attn.wo_a", "attn_output_a"),
                   config->groups, config->output_rank, queries / config->groups);
    moe_bind_matrix(binder, &weights->output_up, MOE_NAMES("attn.wo_b", "attn_output_b"), hidden,
                    outputs);

    size_t kept = config->window - (binder->layer < binder->architecture->layers);
    size_t window_bytes = kept * moe_kv_quant_bytes(WINDOW_QUANT, width);
    weights->window_offset = moe_bind_recurrent(binder, window_bytes);
    moe_limits *limits = &binder->limits;
    limits->input_width = moe_max(limits->input_width, queries);
    limits->quantized_heads = moe_max(limits->quantized_heads, config->heads);
    limits->quantized_width = moe_max(limits->quantized_width, width);

    weights->takes_over = !before && binder->architecture->joined[binder->layer];
    weights->source = before ? before->source : NULL;
    if (config->role.compresses) {
        moe_compressor_bind(binder, &weights->compressor, &weights->config);
        weights->source = &weights->compressor;
    } else if (weights->takes_over) {
        moe_compressor_bind_copy(binder, &weights->compressor, &weights->config);
        weights->source = &weights->compressor;
    }
    if (config->role.indexes)
        moe_indexer_bind(binder, &weights->indexer, config);
}

// The values were rotated as keys, so the output is turned back by the row's own position.
static void project_output(moe_step *step, const moe_windowed_attention *weights, moe_view out,
                           moe_view mixed, moe_view angles) {
    const moe_windowed_config *config = &weights->config;
    moe_view back = moe_step_scratch(step, angles.width);
    MOE_OP(step, copy, back, angles);
    MOE_OP(step, scale, moe_view_part(back, angles.width / 2, angles.width / 2), -1);
    moe_rotate_tail(step, moe_view_heads(mixed, config->heads), back);

    moe_view narrow = moe_step_scratch(step, config->groups * config->output_rank);
    moe_head_weights by_group = {&weights->output_down, 0, config->output_rank, false};
    MOE_OP(step, matmul_heads, moe_view_heads(narrow, config->groups),
           moe_view_heads(mixed, config->groups), &by_group);
    moe_step_project(step, out, narrow, &weights->output_up);
}

static void prepare_key(moe_step *step, const moe_windowed_attention *weights, moe_view key,
                        moe_view angles) {
    moe_step_norm(step, key, key, weights->key_norm, step->architecture->epsilon);
    moe_rotate_tail(step, key, angles);
}

void moe_windowed_attention_observe(moe_step *step, const moe_windowed_attention *weights,
                                    moe_view in) {
    const moe_windowed_config *config = &weights->config;
    size_t found = step->scratch_used, row = step->rows - moe_min(step->rows, config->window);
    moe_view key = moe_step_scratch(step, config->width);
    moe_step_project(step, key, in, &weights->key);
    prepare_key(step, weights, key, moe_rope_angles(step, weights->rope));
    while (step->backend && row < step->rows) {
        char *ring = (char *)step->span->recurrent + step->state.recurrent + weights->window_offset;
        size_t place = (step->span->position + row) % config->window;
        size_t count = moe_min(step->rows - row, config->window - place);
        MOE_OP(step, quantize_kv, ring + place * moe_kv_quant_bytes(WINDOW_QUANT, key.width),
               moe_view_rows(key, row, count), WINDOW_QUANT);
        row += count;
    }
    step->scratch_used = found;
}

void moe_windowed_attention_run(moe_step *step, const moe_windowed_attention *weights, moe_view out,
                                moe_view in) {
    const moe_architecture *model = step->architecture;
    const moe_windowed_config *config = &weights->config;
    const moe_windowed_role *role = &config->role;
    moe_view angles = moe_rope_angles(step, weights->rope);
    size_t found = step->scratch_used;

    moe_view narrow = moe_step_scratch(step, config->query_rank),
             key = moe_step_scratch(step, config->width);
    moe_product products[] = {{narrow, &weights->query_down}, {key, &weights->key}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    moe_step_norm(step, narrow, narrow, weights->query_norm, model->epsilon);
    prepare_key(step, weights, key, angles);
    moe_compressed_attention window = {.fresh = moe_step_quantize_kv(step, key, WINDOW_QUANT),
                                       .kv_quant = WINDOW_QUANT,
                                       .window = config->window,
                                       .state_offset =
                                           step->state.recurrent + weights->window_offset,
                                       .sinks = weights->sinks,
                                       .scale = (float)(1 / sqrt((double)config->width))};
    if (step->layer >= model->layers) { // the order of the ring's rows does not matter
        window.window = moe_min(step->span->position, config->window) + 1;
        window.whole_span = true;
    }
    if (weights->takes_over)
        moe_compressor_take_over(step, config, role->compresses ? NULL : weights->source);
    if (role->compresses)
        moe_compressor_run(step, &weights->compressor, weights->rope, in);
    if (role->indexes)
        moe_indexer_run(step, &weights->indexer, weights->source, angles, in, narrow);
    if (role->ratio) {
        window.compressed = moe_compressed_rows(step, weights->source);
        window.listed = moe_indexer_selected(step, config);
    }

    moe_view joined = moe_step_scratch(step, config->heads * config->width),
             heads = moe_view_heads(joined, config->heads);
    moe_step_project(step, joined, narrow, &weights->query_up);
    moe_rotate_tail(step, heads, angles);
    moe_step_compressed_attention(step, heads, key, &window);
    project_output(step, weights, out, joined, angles);
    step->scratch_used = found;
}
