#include "runtime/generate.h"

#include <stdlib.h>

#include "text/stream.h"

typedef struct {
    moe_sequence *sequence;
    const moe_generation *request;
    moe_reply *reply;
    moe_sampler *sampler;
    moe_text_stream *stream;
    int32_t next;
    moe_fault *fault;
} generator;

static bool choose(void *context, size_t part, size_t position, float *logits, moe_fault *fault) {
    (void)part, (void)fault;
    generator *self = context;
    self->next = moe_sampler_pick(self->sampler, logits, position);
    return true;
}

static bool emit(const generator *self, int32_t token, size_t text_start) {
    const moe_buffer *text = &self->reply->text;
    if (text->failed)
        return moe_fail_memory(self->fault);
    return !self->request->emit ||
           self->request->emit(self->request->user, token, text->data + text_start,
                               text->length - text_start) ||
           moe_fail(self->fault, MOE_FAULT_CANCELLED, "interrupted");
}

// Adds the chosen token to the reply, and tells whether the reply goes on.
static bool accept(generator *self) {
    const moe_generation *request = self->request;
    moe_reply *reply = self->reply;
    moe_token_list *tokens = &reply->tokens;
    if (!moe_reserve(&tokens->ids, &tokens->capacity, tokens->count + 1, sizeof(int32_t)))
        return moe_fail_memory(self->fault);
    tokens->ids[tokens->count++] = self->next;
    moe_sampler_notice(self->sampler, self->next, true);

    bool stop_token = moe_stops_have(&request->stop_tokens, self->next);
    size_t text_start = reply->text.length, length;
    if (request->tokenizer && !stop_token) {
        const char *bytes = moe_tokenizer_bytes(request->tokenizer, self->next, &length);
        moe_text_stream_push(self->stream, bytes, length, &reply->text);
    }
    if (stop_token || moe_text_stream_stop(self->stream))
        reply->ending = MOE_ENDED_BY_STOP;
    return emit(self, self->next, text_start) && reply->ending != MOE_ENDED_BY_STOP &&
           tokens->count < request->max_tokens &&
           self->sequence->length + 1 < self->sequence->engine->plan.context;
}

static void run(generator *self) {
    const moe_generation *request = self->request;
    moe_reply *reply = self->reply;
    const moe_engine *engine = self->sequence->engine;
    for (size_t i = 0; i < request->prompt_count; i++)
        moe_sampler_notice(self->sampler, request->prompt[i], false);

    // The last token always runs, since its logits are needed.
    moe_meter start = moe_meter_read(engine);
    moe_sequence_keep_prefix(self->sequence, request->prompt, request->prompt_count - 1);
    size_t cached = reply->cached_tokens = self->sequence->length;
    moe_step_hooks hooks = {choose, self, .progress = &request->progress};
    bool going = moe_extend(self->sequence, request->prompt + cached,
                            request->prompt_count - cached, 1, hooks, self->fault) &&
                 request->max_tokens;
    reply->prefill = moe_meter_since(engine, start);

    start = moe_meter_read(engine);
    hooks.progress = NULL;
    while (going && accept(self)) {
        int32_t token = self->next;
        going = moe_extend(self->sequence, &token, 1, 1, hooks, self->fault);
    }
    reply->decode = moe_meter_since(engine, start);

    size_t text_start = reply->text.length;
    moe_text_stream_finish(self->stream, &reply->text);
    if (reply->text.length > text_start || reply->text.failed)
        emit(self, MOE_NO_TOKEN, text_start);
}

bool moe_generate_reply(moe_sequence *sequence, const moe_generation *request, moe_reply *reply,
                        moe_fault *fault) {
    const moe_engine *engine = sequence->engine;
    *reply = (moe_reply){.ending = MOE_ENDED_BY_LENGTH};
    moe_buffer_text(&reply->text, "");
    if (!request->prompt_count)
        return moe_fail(fault, MOE_FAULT_INPUT, "the prompt is empty; give at least one token");
    if (request->prompt_count > engine->plan.context)
        return moe_fail_long_prompt(fault, request->prompt_count, engine->plan.context);
    generator self = {.sequence = sequence, .request = request, .reply = reply, .fault = fault};
    self.sampler =
        moe_sampler_create(&request->sampling, engine->model->architecture.vocabulary, fault);
    self.stream = moe_text_stream_open(request->stop_strings, request->stop_string_count, fault);
    if (self.sampler && self.stream)
        run(&self);
    moe_text_stream_close(self.stream);
    moe_sampler_destroy(self.sampler);
    if (fault->kind == MOE_FAULT_CANCELLED) {
        reply->ending = MOE_ENDED_BY_CALLER;
        *fault = (moe_fault){0};
    }
    return !moe_failed(fault);
}

void moe_reply_free(moe_reply *reply) {
    free(reply->tokens.ids);
    moe_buffer_free(&reply->text);
    *reply = (moe_reply){0};
}
