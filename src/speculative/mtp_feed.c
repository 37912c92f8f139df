#include "speculative/mtp_feed.h"

#include <string.h>

#include "cluster/leader.h"
#include "speculative/draft_head.h"

void moe_tutor_give(moe_sequence *sequence, const moe_lesson *lesson) {
    moe_engine *engine = sequence->engine;
    double start = moe_now();
    const float *flow = lesson->in_taps ? sequence->taps : engine->residual;
    moe_head_observe(sequence, lesson->position, lesson->count,
                     flow + lesson->row * moe_flow_width(&engine->model->architecture),
                     engine->speculation.embeddings, &(moe_fault){0});
    engine->times.all += moe_now() - start;
}

bool moe_tutor_put(moe_sequence *sequence, moe_question *question, moe_fault *fault) {
    moe_engine *engine = sequence->engine;
    const moe_architecture *shape = &engine->model->architecture;
    const float *embeddings = engine->speculation.embeddings;
    double start = moe_now();
    bool drafted = question->index
                       ? moe_head_continue(sequence, question->token, embeddings, fault)
                       : moe_head_begin(sequence, sequence->length - 1,
                                        sequence->taps + question->tap * moe_flow_width(shape),
                                        question->token, embeddings, fault);
    engine->times.all += moe_now() - start;
    if (!drafted)
        return false;
    // With the noise and the penalties that the real choice will have, the two agree wherever the
    // logits nearly do. The tokens past the sequence's end lie in the room made for the drafts.
    size_t position = sequence->length + question->index;
    sequence->tokens[position] = question->token;
    moe_crossroads at = {engine->logits, shape->vocabulary, position, sequence->tokens};
    moe_choice choice;
    question->choosing.logprobs = false;
    moe_choose(engine->sampler, &question->choosing, NULL, at, &choice, fault);
    question->token = choice.chosen.token;
    return true;
}

// Returns their size, or 0 if they cannot be read.
static size_t embed(const moe_engine *engine, const int32_t *tokens, size_t count) {
    bool read = moe_table_read(engine->embedding, tokens, count, engine->speculation.embeddings,
                               &(moe_fault){0});
    return read ? count * engine->model->architecture.hidden * sizeof(float) : 0;
}

static void teach(moe_sequence *sequence, moe_lesson lesson, const int32_t *following) {
    const moe_engine *engine = sequence->engine;
    moe_order order;
    moe_order_init(&order, MOE_ORDER_TEACH, sequence);
    order.lesson = lesson;
    order.load_bytes[0] = embed(engine, following, lesson.count);
    if (order.load_bytes[0] && engine->lead)
        moe_lead_tell(engine->lead, &order, engine->speculation.embeddings);
    else if (order.load_bytes[0])
        moe_tutor_give(sequence, &lesson);
}

// The step has read nearly the same rows of the table, but keeping them would take a chunk's worth
// of memory from the cache, and a row costs little beside its token's experts.
void moe_tutor_step(const moe_step_part *part, size_t row) {
    moe_sequence *sequence = part->sequence;
    if (!sequence->engine->traits.head_drafts)
        return;
    size_t known = part->count - (part->choosing ? part->outputs : 0);
    size_t position = sequence->length - part->count;
    for (size_t done = 0; done < known; done += MOE_LESSON_ROWS) {
        int32_t following[MOE_LESSON_ROWS];
        size_t count = moe_min(known - done, MOE_LESSON_ROWS);
        for (size_t i = 0, next = done + 1; i < count; i++, next++)
            following[i] = next < part->count ? part->tokens[next] : part->following;
        teach(sequence, (moe_lesson){position + done, count, row + done, false}, following);
    }
}

void moe_tutor_taps(moe_sequence *sequence, size_t position, size_t count,
                    const int32_t *following) {
    if (count && sequence->engine->traits.head_drafts)
        teach(sequence, (moe_lesson){position, count, 0, true}, following);
}

bool moe_tutor_ask(moe_sequence *sequence, moe_question *question) {
    const moe_engine *engine = sequence->engine;
    int32_t tokens[] = {question->token, (int32_t)engine->traits.noise_token};
    size_t bytes =
        embed(engine, tokens, !question->index && engine->traits.has_noise_token ? 2 : 1);
    moe_fault fault = {0};
    if (!bytes || !engine->lead)
        return bytes && moe_tutor_put(sequence, question, &fault);
    moe_order order;
    moe_order_init(&order, MOE_ORDER_ASK, sequence);
    order.question = *question;
    order.load_bytes[0] = bytes;
    moe_lead_ask(engine->lead, &order, engine->speculation.embeddings, &fault);
    *question = order.question;
    return !moe_failed(&fault);
}
