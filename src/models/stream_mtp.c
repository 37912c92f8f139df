#include "models/stream_mtp.h"

moe_stream_mtp *moe_stream_mtp_bind(const moe_bound_model *model, moe_binder *binder,
                                    const moe_config *config) {
    size_t hidden = binder->architecture->hidden;
    moe_stream_mtp *head = moe_binder_alloc(binder, 1, sizeof *head);
    if (!head)
        return NULL;
    head->joined = binder->checkpoint->gguf_tensors;
    if (!head->joined)
        moe_bind_matrix(binder, &head->from_embedding, MOE_NAMES("fc_embedding|e_proj", ""), hidden,
                        hidden);
    moe_bind_matrix(binder, &head->from_stream, MOE_NAMES("fc_hidden|h_proj", "nextn.eh_proj"),
                    hidden, (1 + head->joined) * hidden);
    head->end = model->family->bind_end(binder, config);
    return head;
}

static void enter(moe_step *step, const moe_draft_head_run *run) {
    const moe_architecture *shape = step->architecture;
    const moe_stream_mtp *head = run->model->draft.weights;
    size_t found = step->scratch_used, hidden = shape->hidden;
    moe_view token = moe_step_scratch(step, (1 + head->joined) * hidden);
    moe_view normed = moe_step_scratch(step, run->hidden_states.width);
    moe_step_norm(step, run->embeddings, run->embeddings, head->norms.embedding, shape->epsilon);
    if (head->joined)
        MOE_OP(step, copy, moe_view_part(token, 0, hidden), run->embeddings);
    else
        moe_step_project(step, token, run->embeddings, &head->from_embedding);
    MOE_OP(step, norm, moe_view_heads(normed, shape->streams),
           moe_view_heads(run->hidden_states, shape->streams),
           &(moe_norm){.weight = head->norms.state,
                       .grouped = head->norms.by_stream,
                       .epsilon = shape->epsilon});
    for (size_t first = 0; first < normed.width; first += hidden) {
        moe_view stream = moe_view_part(run->hidden_states, first, hidden);
        moe_view in = moe_view_part(normed, first, hidden);
        if (head->joined)
            MOE_OP(step, copy, moe_view_part(token, hidden, hidden), in);
        moe_step_project(step, stream, head->joined ? token : in, &head->from_stream);
        if (!head->joined)
            MOE_OP(step, add, stream, token, 1);
    }
    step->scratch_used = found;
}

void moe_stream_mtp_observe(moe_step *step, const moe_draft_head_run *run) {
    enter(step, run);
    const moe_layer *layer = run->model->layer[step->layer];
    layer->store(step, layer, run->hidden_states);
}

moe_view moe_stream_mtp_draft(moe_step *step, const moe_draft_head_run *run, size_t number) {
    (void)number;
    const moe_stream_mtp *head = run->model->draft.weights;
    enter(step, run);
    moe_draft_head_run_layers(step, run);
    moe_view hidden = moe_step_scratch(step, step->architecture->hidden);
    run->model->family->run_end(step, head->end, hidden, run->hidden_states);
    moe_step_project(step, run->logits, hidden, &run->model->lm_head);
    return run->logits;
}
