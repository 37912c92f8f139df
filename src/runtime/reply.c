#include "runtime/reply.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/logits_processors.h"

// The text is here, in the turn, and with the caller, perhaps as JSON; arrays grow by doubling.
enum { TEXT_COPIES = 8, TOKEN_BYTES = 96 };

// All but the images' own tokens.
static bool check_text(const moe_engine *engine, const moe_generation *request, moe_error *error) {
    size_t start = 0;
    for (size_t i = 0; i < request->images.count; i++) {
        const moe_prompt_image *image = &request->images.items[i];
        if (!moe_check_tokens(engine, request->prompt + start, image->first - start, error))
            return false;
        start = moe_image_end(image);
    }
    return moe_check_tokens(engine, request->prompt + start, request->prompt_count - start, error);
}

static bool check(const moe_engine *engine, const moe_generation *request, moe_error *error) {
    if (!request->prompt_count)
        return moe_fail(error, MOE_ERROR_INPUT, "the prompt is empty; give at least one token");
    if (request->prompt_count > engine->plan.context)
        return moe_fail_long_prompt(error, request->prompt_count, &engine->plan);
    if (request->alternatives > MOE_MAX_ALTERNATIVES)
        return moe_fail(error, MOE_ERROR_ARGUMENT, "top_logprobs is %zu, but the limit is %d",
                        request->alternatives, MOE_MAX_ALTERNATIVES);
    for (size_t i = 0; i < request->bias_count; i++)
        if ((size_t)request->bias_tokens[i] >= engine->model->architecture.vocabulary ||
            !isfinite(request->biases[i]))
            return moe_fail(error, MOE_ERROR_ARGUMENT,
                            "biases[%zu] needs a token of the vocabulary and a finite number", i);
    return check_text(engine, request, error) && moe_sampling_check(&request->sampling, error);
}

// Of a run of short messages, the checkpoints that matter most are those of the first, which is the
// system's, and of the last few.
static void choose_checkpoints(moe_reply *reply, const moe_generation *request) {
    enum { LAST_MESSAGES = 3, LEAST_GAP = 256 };
    size_t count = request->boundary_count, later = request->prompt_count;
    reply->checkpoints[reply->checkpoint_count++] = request->prompt_count;
    // The same prompt again can reuse all but its last token.
    reply->checkpoints[reply->checkpoint_count++] = request->prompt_count - 1;
    // So can another question about the same images.
    if (request->images.count)
        reply->checkpoints[reply->checkpoint_count++] =
            moe_image_end(&request->images.items[request->images.count - 1]);
    // The last place is left for the scheduler.
    for (size_t i = count; i--;) {
        size_t boundary = request->boundaries[i];
        bool room = reply->checkpoint_count + 2 < MOE_MAX_CHECKPOINTS;
        if (i == 0 || i + LAST_MESSAGES >= count || (room && boundary + LEAST_GAP <= later))
            reply->checkpoints[reply->checkpoint_count++] = later = boundary;
        else
            reply->boundaries[reply->boundary_count++] = boundary;
    }
}

// Beside its text.
static size_t bytes_per_token(const moe_generation *request) {
    return TOKEN_BYTES + 2 * request->alternatives * sizeof(moe_likely) + request->kept_per_token;
}

static size_t most_bytes(const moe_reply *reply) {
    const moe_generation *request = &reply->request;
    size_t longest = 0, length;
    for (size_t id = 0; request->tokenizer && id < moe_tokenizer_count(request->tokenizer); id++) {
        moe_tokenizer_bytes(request->tokenizer, (int32_t)id, &length);
        longest = moe_max(longest, length);
    }
    size_t each = bytes_per_token(request) + TEXT_COPIES * longest, room = moe_reply_room(reply);
    return room < request->max_bytes / each ? room * each : request->max_bytes;
}

static bool copy_images(moe_reply *reply, moe_prompt_images given, moe_error *error) {
    reply->request.images = (moe_prompt_images){0};
    if (!given.count)
        return true;
    moe_prompt_image *items = malloc(given.count * sizeof *items);
    if (!items)
        return moe_fail_memory(error);
    memcpy(items, given.items, given.count * sizeof *items);
    reply->images = (moe_prompt_images){given.tower, items, given.count};
    moe_write_image_tokens(&reply->images, reply->tokens.ids);
    return true;
}

static bool fill(moe_reply *reply, const moe_generation *request, moe_error *error) {
    size_t vocabulary = reply->sequence->engine->model->architecture.vocabulary;
    moe_token_list *tokens = &reply->tokens;
    reply->request = *request;
    reply->request.alternatives = moe_min(request->alternatives, vocabulary);
    reply->choosing = (moe_choosing){
        .sampling = request->sampling,
        .prompt_count = request->prompt_count,
        .alternatives = reply->request.alternatives,
        .logprobs = request->logprobs,
        .constrained = request->constraint.mask || request->constraint.advance ||
                       request->bias_count || moe_processors_any(request->generation_config)};
    moe_buffer_append(&reply->bias_tokens, request->bias_tokens,
                      request->bias_count * sizeof(int32_t));
    moe_buffer_append(&reply->biases, request->biases, request->bias_count * sizeof(float));
    reply->request.bias_tokens = (const void *)reply->bias_tokens.data;
    reply->request.biases = (const void *)reply->biases.data;
    reply->request.prompt = NULL;
    reply->request.boundaries = NULL;
    if (!(reply->boundaries = calloc(request->boundary_count + 1, sizeof *reply->boundaries)))
        return moe_fail_memory(error);
    choose_checkpoints(reply, request);
    reply->request.stop_strings = NULL;
    reply->stream = moe_text_stream_open(request->stop_strings, request->stop_string_count, error);
    if (!reply->stream)
        return false;
    moe_buffer_text(&reply->text, "");
    if (reply->text.failed || reply->bias_tokens.failed || reply->biases.failed ||
        !moe_reserve(&tokens->ids, &tokens->capacity, request->prompt_count, sizeof(int32_t)))
        return moe_fail_memory(error);
    tokens->count = request->prompt_count;
    memcpy(tokens->ids, request->prompt, tokens->count * sizeof(int32_t));
    reply->most_bytes = request->logprobs ? most_bytes(reply) : 0;
    return copy_images(reply, request->images, error);
}

moe_reply *moe_reply_create(moe_sequence *sequence, const moe_generation *request,
                            moe_error *error) {
    if (!check(sequence->engine, request, error))
        return NULL;
    moe_reply *reply = calloc(1, sizeof *reply);
    if (!reply) {
        moe_fail_memory(error);
        return NULL;
    }
    reply->sequence = sequence;
    if (fill(reply, request, error))
        return reply;
    moe_reply_destroy(reply);
    return NULL;
}

void moe_reply_destroy(moe_reply *reply) {
    if (!reply)
        return;
    moe_text_stream_close(reply->stream);
    moe_buffer_free(&reply->text);
    free(reply->tokens.ids);
    free(reply->images.items);
    free(reply->outputs);
    moe_buffer_free(&reply->bias_tokens);
    moe_buffer_free(&reply->biases);
    free(reply->boundaries);
    free(reply->alternatives);
    free(reply);
}

void moe_reply_take(moe_reply *reply, const moe_choice *choice) {
    reply->choices[reply->choice_count++] = *choice;
}

typedef struct {
    const moe_generation *request;
    moe_choice_input at;
} choice_site;

static bool bias_and_mask(void *state, float *logits, size_t vocabulary, moe_error *error) {
    const choice_site *site = state;
    const moe_generation *request = site->request;
    const moe_constraint *constraint = &request->constraint;
    moe_processors_apply(request->generation_config, site->at, request->prompt_count,
                         &request->stop_tokens);
    for (size_t i = 0; i < request->bias_count; i++)
        logits[request->bias_tokens[i]] += request->biases[i];
    return !constraint->mask || constraint->mask(constraint->state, logits, vocabulary, error);
}

void moe_reply_choose(moe_reply *reply, size_t position, float *logits) {
    const moe_constraint *constraint = &reply->request.constraint;
    const moe_sequence *sequence = reply->sequence;
    size_t count = reply->choice_count;
    if (reply->complete || moe_failed(&reply->choice_error) ||
        position + 1 != reply->tokens.count + count ||
        (count && reply->choices[count - 1].chosen.token != sequence->tokens[position]))
        return;
    moe_choice_input at = {logits, sequence->engine->model->architecture.vocabulary, position,
                           sequence->tokens};
    moe_choice choice;
    moe_constraint rules = {.mask = bias_and_mask, .state = &(choice_site){&reply->request, at}};
    if (!moe_choose(sequence->engine->sampler, &reply->choosing, &rules, at, &choice,
                    &reply->choice_error))
        return;
    moe_reply_take(reply, &choice);
    reply->complete = moe_stops_have(&reply->request.stop_tokens, choice.chosen.token);
    if (!reply->complete && constraint->advance)
        constraint->advance(constraint->state, choice.chosen.token, &reply->complete,
                            &reply->choice_error);
}

static bool record(moe_reply *reply, const moe_choice *choice) {
    moe_token_list *tokens = &reply->tokens;
    size_t index = moe_reply_length(reply), width = reply->request.alternatives;
    if (reply->text.failed ||
        !moe_reserve(&tokens->ids, &tokens->capacity, tokens->count + 1, sizeof(int32_t)) ||
        !moe_reserve(&reply->outputs, &reply->output_capacity, index + 1, sizeof(moe_output)) ||
        !moe_reserve(&reply->alternatives, &reply->alternative_capacity, (index + 1) * width + 1,
                     sizeof(moe_likely)))
        return moe_fail_memory(&reply->error);
    tokens->ids[tokens->count++] = choice->chosen.token;
    reply->outputs[index] = (moe_output){reply->text.length, choice->chosen.logprob};
    memcpy(reply->alternatives + index * width, choice->alternatives, width * sizeof(moe_likely));
    return true;
}

size_t moe_reply_bytes(const moe_reply *reply) {
    return moe_reply_length(reply) * bytes_per_token(&reply->request) +
           TEXT_COPIES * reply->text.length;
}

size_t moe_reply_room(const moe_reply *reply) {
    size_t context = reply->sequence->engine->plan.context;
    return moe_min(reply->request.max_tokens - moe_reply_length(reply),
                   context - moe_min(context, reply->tokens.count));
}

static bool is_skipped(const moe_generation *request, int32_t token) {
    if (!request->skips_special_tokens || !moe_tokenizer_is_special(request->tokenizer, token))
        return false;
    moe_slice spelling;
    spelling.data = moe_tokenizer_bytes(request->tokenizer, token, &spelling.length);
    return !request->format || !moe_chat_format_has_mark(request->format, spelling);
}

static moe_ending accept(moe_reply *reply, const moe_choice *choice, bool completes) {
    const moe_generation *request = &reply->request;
    bool stop = moe_stops_have(&request->stop_tokens, choice->chosen.token);
    if (request->tokenizer && !stop && !is_skipped(request, choice->chosen.token)) {
        size_t length;
        const char *bytes = moe_tokenizer_bytes(request->tokenizer, choice->chosen.token, &length);
        const moe_stop_scope *scope = &request->stop_scope;
        moe_stop_reach reach = {SIZE_MAX, false};
        reply->text.failed |= scope->follow && !scope->follow(scope->state, bytes, length, &reach);
        moe_text_stream_push_within(reply->stream, bytes, length, reach, &reply->text);
    }
    if (!record(reply, choice))
        return MOE_ENDED_BY_ERROR;
    if (stop || completes || moe_text_stream_stop(reply->stream))
        return MOE_ENDED_BY_STOP;
    bool room = moe_reply_room(reply) && moe_reply_bytes(reply) < request->max_bytes;
    return room ? MOE_NOT_ENDED : MOE_ENDED_BY_LENGTH;
}

moe_ending moe_reply_accept(moe_reply *reply) {
    moe_ending ending = MOE_NOT_ENDED;
    size_t count = reply->choice_count;
    for (size_t i = 0; i < count && !ending; i++)
        ending = accept(reply, &reply->choices[i], reply->complete && i + 1 == count);
    reply->choice_count = 0;
    if (ending || !moe_failed(&reply->choice_error))
        return ending;
    reply->error = reply->choice_error;
    return MOE_ENDED_BY_ERROR;
}

void moe_reply_end(moe_reply *reply, moe_ending ending) {
    moe_text_stream_finish(reply->stream, &reply->text);
    if (reply->text.failed)
        moe_fail_memory(&reply->error);
    reply->ending = moe_failed(&reply->error) ? MOE_ENDED_BY_ERROR : ending;
}
