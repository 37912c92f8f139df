#include "models/qwen4/ngram_embedding.h"

#include "nn/rollback_log.h"
#include "nn/table_rows.h"

const moe_ngram_embedding *moe_ngram_embedding_bind(moe_binder *binder, moe_ngram_hash *hash) {
    const moe_architecture *model = binder->architecture;
    moe_ngram_embedding *weights = moe_binder_alloc(binder, 1, sizeof *weights);
    if (!weights)
        return NULL;
    const moe_ngram_config *config = weights->config = &hash->config;
    size_t width = model->streams * model->hidden;
    moe_bind_ngram_table(binder, hash);
    moe_bind_matrix(binder, &weights->key, MOE_NAMES("ple.key_proj", "ple_key"), width,
                    config->width);
    moe_bind_matrix(binder, &weights->value, MOE_NAMES("ple.value_proj", "ple_value"),
                    model->hidden, config->width);
    moe_bind_norm(binder, &weights->key_norm, MOE_NAMES("ple.norm_key", "ple_norm_key"), width);
    moe_bind_norm(binder, &weights->query_norm, MOE_NAMES("ple.norm_query", "ple_norm_query"),
                  width);
    moe_bind_norm(binder, &weights->convolution_norm, MOE_NAMES("ple.norm_conv", "ple_norm_conv"),
                  width);
    moe_bind_vector(binder, &weights->convolution,
                    MOE_NAMES("ple.conv1d|ple.conv_weight", "ple_conv1d"), width,
                    config->kernel_size, MOE_AS_STORED);
    weights->history_offset = moe_bind_recurrent(
        binder, (config->kernel_size - 1) * config->longest * width * sizeof(float));
    return weights;
}

void moe_ngram_embedding_run(moe_step *step, const moe_ngram_embedding *weights, moe_view streams) {
    const moe_architecture *model = step->architecture;
    const moe_ngram_config *config = weights->config;
    size_t found = step->scratch_used, count = streams.heads;

    moe_view rows = moe_table_rows(step, config->width);
    moe_view wide = moe_step_scratch(step, count * streams.width);
    moe_view value = moe_step_scratch(step, streams.width);
    moe_product products[] = {{wide, &weights->key}, {value, &weights->value}};
    MOE_OP(step, matmul, rows, products, MOE_COUNT(products));

    // The keys become the gated values, and those make way for the convolution's output.
    moe_view update = moe_view_heads(wide, count);
    moe_agreement agreement = {streams, update, weights->query_norm, weights->key_norm,
                               model->epsilon};
    MOE_OP(step, gate_streams, update, value, &agreement);
    MOE_OP(step, add, streams, update, 1);

    moe_view normed = moe_step_scratch(step, wide.width);
    MOE_OP(step, norm, moe_view_heads(normed, count), update,
           &(moe_norm){
               .weight = weights->convolution_norm, .grouped = true, .epsilon = model->epsilon});
    moe_step_convolve(
        step, wide, normed,
        &(moe_convolution){.weights = weights->convolution,
                           .kernel_size = config->kernel_size,
                           .dilation = config->longest,
                           .silu = true,
                           .state_offset = step->state.recurrent + weights->history_offset});
    MOE_OP(step, add, streams, update, 1);
    step->scratch_used = found;
}
