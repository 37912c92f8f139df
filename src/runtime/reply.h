// A generation request's state: what it asks for, and what it has produced. It runs nothing itself.
#pragma once

#include <stdatomic.h>

#include "chat/format.h"
#include "runtime/defaults.h"
#include "runtime/meter.h"
#include "runtime/vision/prompt_images.h"
#include "speculative/drafts.h"
#include "text/stream.h"
#include "text/tokenizer.h"

enum { MOE_MAX_CHECKPOINTS = 32 };

// Narrows stop strings to a part of the reply. Zeroed, they apply to all of it.
typedef struct {
    // Takes each token's bytes. False if memory runs out.
    bool (*follow)(void *state, const char *bytes, size_t length, moe_stop_reach *reach);
    void *state;
} moe_stop_scope;

// The tokenizer, the format, the config, the scope, the constraint and the images' files must
// outlive the reply; the rest is copied.
typedef struct {
    const int32_t *prompt;
    size_t prompt_count;
    const size_t *boundaries; // between the prompt's messages, in tokens, ascending
    size_t boundary_count;
    moe_prompt_images images;
    size_t max_tokens; // SIZE_MAX for as many as the context holds
    moe_sampling_rules sampling;
    moe_stop_tokens stop_tokens;
    const char *const *stop_strings;
    size_t stop_string_count;
    moe_stop_scope stop_scope;
    const moe_tokenizer *tokenizer;       // without one the reply has no text
    bool skips_special_tokens;            // in its text, but for those in the marks of `format`
    const moe_chat_format *format;        // or NULL
    const json_object *generation_config; // for its logits processors, or NULL
    moe_constraint constraint;
    bool logprobs;
    size_t alternatives; // the likeliest tokens to note beside each chosen one
    const int32_t *bias_tokens;
    const float *biases;
    size_t bias_count;
    size_t kept_per_token; // by the caller
    size_t max_bytes;      // it ends once moe_reply_bytes reaches this
} moe_generation;

// One generated token.
typedef struct {
    size_t text_end; // of the text that was certain once it was chosen
    float logprob;
} moe_output;

typedef enum {
    MOE_NOT_ENDED,
    MOE_ENDED_BY_STOP,
    MOE_ENDED_BY_LENGTH,
    MOE_ENDED_BY_CALLER,
    MOE_ENDED_BY_ERROR,
} moe_ending;

// What went wrong in a reply's steps. It is dealt with once they have all landed.
typedef struct {
    moe_error error; // the first
    bool shared;     // its step had other replies or drafts, which may be to blame
    bool torn;       // the sequence is good only for clearing
} moe_step_failure;

typedef struct moe_reply {
    moe_sequence *sequence;
    moe_generation request;
    moe_choosing choosing;
    moe_text_stream *stream;
    moe_buffer bias_tokens, biases;

    moe_token_list tokens; // the prompt, then the reply; a stop token ends it and adds no text
    moe_prompt_images images;
    moe_output *outputs;
    moe_likely *alternatives; // request.alternatives for each output
    size_t output_capacity, alternative_capacity;
    moe_buffer text;
    size_t most_bytes; // with log-probabilities, what moe_reply_bytes may come to
    moe_ending ending;
    moe_error error;

    // Chosen during a step, without the lock, and accepted after it.
    moe_choice choices[1 + MOE_MOST_DRAFTS];
    size_t choice_count;
    bool complete;          // nothing may follow the last of them
    moe_error choice_error; // of the constraint, after the last of them
    moe_drafts drafts;

    // Where the next prompt is likely to part from this one, and recurrent state is worth keeping.
    size_t checkpoints[MOE_MAX_CHECKPOINTS], checkpoint_count;
    size_t *boundaries, boundary_count; // the other messages' ends, latest first
    moe_error cache_note;

    // The scheduler's.
    struct moe_reply *next;
    bool running, begun;
    size_t microbatches;
    size_t claimed_bytes; // of the memory for replies
    bool choosing_now;    // a microbatch has its outputs
    bool alone; // a step that it shared has failed, so the next is its own, without drafts
    moe_step_failure failure;
    atomic_bool cancelled;
    size_t cached_tokens, prefilled; // of the prompt
    size_t encoded_images;
    double image_seconds;
    moe_meter phase_start, prefill, decode; // up to the first token, and after it
} moe_reply;

moe_reply *moe_reply_create(moe_sequence *sequence, const moe_generation *request,
                            moe_error *error);
void moe_reply_destroy(moe_reply *reply);

static inline size_t moe_reply_length(const moe_reply *reply) {
    return reply->tokens.count - reply->request.prompt_count;
}

// Keeps a choice that was made for it elsewhere.
void moe_reply_take(moe_reply *reply, const moe_choice *choice);

// Chooses under its constraint, from the logits that follow `position`, which are overwritten.
// Those that follow a rejected draft are ignored.
void moe_reply_choose(moe_reply *reply, size_t position, float *logits);

// Adds the chosen tokens, as far as the reply goes on. Returns how it ends, if it does.
moe_ending moe_reply_accept(moe_reply *reply);

// What its generated tokens take, here, in a chat turn and with the caller.
size_t moe_reply_bytes(const moe_reply *reply);

// How many more tokens it may have.
size_t moe_reply_room(const moe_reply *reply);

// Releases the text that was held back.
void moe_reply_end(moe_reply *reply, moe_ending ending);
