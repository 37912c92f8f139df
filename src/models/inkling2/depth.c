#include "models/inkling2/depth.h"

#include <math.h>
#include <stdio.h>

static const float MIX_EPSILON = 1e-6F; // whatever the config says

void moe_inkling_mix(moe_step *step, moe_view out, moe_view sources, const float *queries) {
    MOE_OP(step, attend_streams, out, moe_view_heads(sources, sources.width / out.width),
           &(moe_stream_attention){.queries = queries,
                                   .scale = 1 / sqrtf((float)out.width),
                                   .epsilon = MIX_EPSILON,
                                   .mixes_normed = true});
}

// x = (1 - tanh(forget z)) x + tanh(gain z) message, where z = down [rms x | rms message].
void moe_inkling_gate_run(moe_step *step, const moe_inkling_message_gate *gate, moe_view x,
                          moe_view blocks) {
    size_t found = step->scratch_used;
    float epsilon = step->architecture->epsilon;
    moe_view message = moe_step_scratch(step, x.width), both = moe_step_scratch(step, 2 * x.width);
    moe_view first = moe_view_part(both, 0, x.width),
             second = moe_view_part(both, x.width, x.width);
    moe_view z = moe_step_scratch(step, gate->rank);
    moe_inkling_mix(step, message, blocks, gate->query);
    moe_step_norm(step, first, x, NULL, epsilon);
    moe_step_norm(step, second, message, NULL, epsilon);
    moe_step_project(step, z, both, &gate->down);
    moe_product products[] = {{first, &gate->forget}, {second, &gate->gain}};
    MOE_OP(step, matmul, z, products, MOE_COUNT(products));
    MOE_OP(step, gate, first, x, first, moe_soft_cap(1));
    MOE_OP(step, gate, second, message, second, moe_soft_cap(1));
    MOE_OP(step, add, x, first, -1);
    MOE_OP(step, add, x, second, 1);
    step->scratch_used = found;
}

// The second name on the hub is that of mlx-vlm's early conversions.
static void bind_gate_matrix(moe_binder *binder, moe_matrix *matrix, size_t input, const char *part,
                             const char *module, size_t rows, size_t cols) {
    static const struct {
        const char *published, *mlx, *gguf;
    } INPUTS[] = {{"attn", "q", "q"}, {"k", "k", "k"}, {"v", "v", "v"}, {"mlp", "mlp", "ffn"}};
    char hub[MOE_NAME_BYTES], gguf[MOE_NAME_BYTES];
    snprintf(hub, sizeof hub, "controllers.%s.%s_weight|%s_message_gate.%s",
             INPUTS[input].published, part, INPUTS[input].mlx, module);
    snprintf(gguf, sizeof gguf, "loop_%s_ctrl_%s", INPUTS[input].gguf, part);
    moe_bind_sensitive(binder, matrix, MOE_NAMES(hub, gguf), rows, cols);
}

void moe_inkling_gate_bind(moe_binder *binder, moe_inkling_message_gate *gate, size_t input,
                           size_t rank) {
    size_t hidden = binder->architecture->hidden;
    gate->rank = rank;
    bind_gate_matrix(binder, &gate->down, input, "down", "down_proj", rank, 2 * hidden);
    bind_gate_matrix(binder, &gate->forget, input, "forget", "forget_gate_proj", hidden, rank);
    bind_gate_matrix(binder, &gate->gain, input, "gain", "message_gate_proj", hidden, rank);
}

void moe_inkling_gate_bind_query(moe_binder *binder, moe_inkling_message_gate *gate, size_t input) {
    moe_layer_loop loop = binder->architecture->loop;
    size_t layers = loop.end - loop.first, layer = binder->layer - loop.first;
    size_t per_layer = MOE_INKLING_INPUTS, row = input;
    char gguf[MOE_NAME_BYTES];
    snprintf(gguf, sizeof gguf, "blk.%zu.loop_msg_query", binder->layer);
    moe_names names = {"message_queries|message_input.query", gguf};
    if (binder->checkpoint->gguf_tensors) {
        layers = 1;
        layer = 0;
    } else if (!moe_binder_has(binder, names)) { // as published: two tensors, with two inputs each
        bool kv = input == MOE_INKLING_KEY || input == MOE_INKLING_VALUE;
        names.hub = kv ? "middle_cycle_cross_pass_kv_queries" : "middle_cycle_cross_pass_queries";
        per_layer = 2;
        row = input >= MOE_INKLING_VALUE;
    }
    moe_bind_vector_part(binder, &gate->query, names, layers * per_layer, layer * per_layer + row,
                         1, binder->architecture->hidden);
}
