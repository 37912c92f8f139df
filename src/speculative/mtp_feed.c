#include "speculative/mtp_feed.h"

#include <string.h>

#include "cluster/leader.h"
#include "nn/image_tokens.h"
#include "speculative/draft_head.h"

void moe_mtp_apply_update(moe_sequence *sequence, const moe_mtp_update *mtp_update) {
    moe_engine *engine = sequence->engine;
    double start = moe_now();
    const float *hidden_states =
        mtp_update->in_aux_hidden ? sequence->aux_hidden : engine->residual;
    moe_draft_head_observe(
        sequence, mtp_update->position, mtp_update->count,
        hidden_states + mtp_update->row * moe_hidden_states_width(&engine->model->architecture),
        engine->speculation.embeddings, &(moe_error){0});
    engine->times.all += moe_now() - start;
}

bool moe_mtp_serve_request(moe_sequence *sequence, moe_draft_request *draft_request,
                           moe_error *error) {
    moe_engine *engine = sequence->engine;
    const moe_architecture *shape = &engine->model->architecture;
    const float *embeddings = engine->speculation.embeddings;
    double start = moe_now();
    bool drafted =
        draft_request->index
            ? moe_draft_head_continue(sequence, draft_request->token, embeddings, error)
            : moe_draft_head_begin(sequence, sequence->length - 1,
                                   sequence->aux_hidden +
                                       draft_request->aux_index * moe_hidden_states_width(shape),
                                   draft_request->token, embeddings, error);
    engine->times.all += moe_now() - start;
    if (!drafted)
        return false;
    // With the noise and the penalties that the real choice will have, the two agree wherever the
    // logits nearly do. The tokens past the sequence's end lie in the room made for the drafts.
    size_t position = sequence->length + draft_request->index;
    sequence->tokens[position] = draft_request->token;
    moe_choice_input at = {engine->logits, shape->vocabulary, position, sequence->tokens};
    moe_choice choice;
    draft_request->choosing.logprobs = false;
    moe_choose(engine->sampler, &draft_request->choosing, NULL, at, &choice, error);
    draft_request->token = choice.chosen.token;
    return true;
}

// Returns their size, or 0 if they cannot be read.
static size_t embed(const moe_engine *engine, const int32_t *tokens, size_t count) {
    bool read = moe_table_read(engine->embedding, tokens, count, engine->speculation.embeddings,
                               &(moe_error){0});
    return read ? count * engine->model->architecture.hidden * sizeof(float) : 0;
}

static void feed(moe_sequence *sequence, moe_mtp_update mtp_update, const int32_t *following) {
    const moe_engine *engine = sequence->engine;
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_MTP_UPDATE, sequence);
    message.mtp_update = mtp_update;
    message.payload_bytes[0] = embed(engine, following, mtp_update.count);
    if (message.payload_bytes[0] && engine->leader)
        moe_leader_tell(engine->leader, &message, engine->speculation.embeddings);
    else if (message.payload_bytes[0])
        moe_mtp_apply_update(sequence, &mtp_update);
}

// The step has read nearly the same rows of the table, but keeping them would take a chunk's worth
// of memory from the cache, and a row costs little beside its token's experts.
void moe_mtp_feed_step(const moe_step_part *part, size_t row) {
    moe_sequence *sequence = part->sequence;
    if (!sequence->engine->traits.head_drafts)
        return;
    size_t known = part->count - (part->choosing ? part->outputs : 0);
    size_t position = sequence->length - part->count;
    for (size_t done = 0; done < known; done += MOE_MTP_UPDATE_ROWS) {
        int32_t following[MOE_MTP_UPDATE_ROWS];
        size_t count = moe_min(known - done, MOE_MTP_UPDATE_ROWS);
        for (size_t i = 0, next = done + 1; i < count; i++, next++)
            following[i] =
                moe_vocabulary_id(&sequence->engine->model->architecture,
                                  next < part->count ? part->tokens[next] : part->following);
        feed(sequence, (moe_mtp_update){position + done, count, row + done, false}, following);
    }
}

void moe_mtp_feed_aux_hidden(moe_sequence *sequence, size_t position, size_t count,
                             const int32_t *following) {
    if (count && sequence->engine->traits.head_drafts)
        feed(sequence, (moe_mtp_update){position, count, 0, true}, following);
}

bool moe_mtp_request_draft(moe_sequence *sequence, moe_draft_request *draft_request) {
    const moe_engine *engine = sequence->engine;
    int32_t tokens[] = {draft_request->token, (int32_t)engine->traits.noise_token};
    size_t bytes =
        embed(engine, tokens, !draft_request->index && engine->traits.has_noise_token ? 2 : 1);
    moe_error error = {0};
    if (!bytes || !engine->leader)
        return bytes && moe_mtp_serve_request(sequence, draft_request, &error);
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_DRAFT, sequence);
    message.draft_request = *draft_request;
    message.payload_bytes[0] = bytes;
    moe_leader_ask(engine->leader, &message, engine->speculation.embeddings, &error);
    *draft_request = message.draft_request;
    return !moe_failed(&error);
}
