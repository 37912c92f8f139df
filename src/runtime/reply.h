// One reply in the making: what it asks for, and what it has produced. It runs nothing itself.
#pragma once

#include <stdatomic.h>

#include "runtime/defaults.h"
#include "runtime/forward.h"
#include "runtime/meter.h"
#include "text/stream.h"
#include "text/tokenizer.h"

// Restricts which tokens may come next. Zeroed, it allows all.
typedef struct {
    // Sets the logits of the forbidden tokens to -infinity. It may be asked again at one position.
    bool (*mask)(void *state, float *logits, size_t vocabulary, moe_fault *fault);
    // Moves on past an allowed token, and tells whether nothing more may follow.
    bool (*advance)(void *state, int32_t token, bool *complete, moe_fault *fault);
    void *state;
} moe_constraint;

enum { MOE_MAX_ALTERNATIVES = 20, MOE_MAX_MARKS = 32 };

// The tokenizer and the constraint must outlive the reply; the rest is copied.
typedef struct {
    const int32_t *prompt;
    size_t prompt_count;
    const size_t *boundaries; // between the prompt's messages, in tokens, ascending
    size_t boundary_count;
    size_t max_tokens; // SIZE_MAX for as many as the context holds
    moe_sampling_rules sampling;
    moe_stop_tokens stop_tokens;
    const char *const *stop_strings;
    size_t stop_string_count;
    const moe_tokenizer *tokenizer; // without one the reply has no text
    moe_constraint constraint;
    bool logprobs;
    size_t alternatives; // the likeliest tokens to note beside each chosen one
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
    MOE_ENDED_BY_FAULT,
} moe_ending;

typedef struct moe_reply {
    moe_sequence *sequence;
    moe_generation request;
    moe_sampler *sampler; // only while it runs: the budget counts no more than a step's
    moe_text_stream *stream;

    moe_token_list tokens; // the prompt, then the reply; a stop token ends it and adds no text
    moe_output *outputs;
    moe_likely *alternatives; // request.alternatives for each output
    size_t output_capacity, alternative_capacity;
    moe_buffer text;
    moe_ending ending;
    moe_fault fault;

    // Chosen during a step, and accepted only if the step succeeds.
    moe_likely chosen, chosen_alternatives[MOE_MAX_ALTERNATIVES];
    moe_fault choice_fault;

    // Where the next prompt is likely to part from this one, and recurrent state is worth keeping.
    size_t marks[MOE_MAX_MARKS], mark_count;
    moe_fault cache_note;

    // The scheduler's.
    struct moe_reply *next;
    bool running, begun;
    atomic_bool cancelled;
    size_t cached_tokens, prefilled;        // of the prompt
    moe_meter phase_start, prefill, decode; // up to the first token, and after it
} moe_reply;

moe_reply *moe_reply_create(moe_sequence *sequence, const moe_generation *request,
                            moe_fault *fault);
void moe_reply_destroy(moe_reply *reply);

static inline size_t moe_reply_length(const moe_reply *reply) {
    return reply->tokens.count - reply->request.prompt_count;
}

// From the logits that follow its last token, which are overwritten.
void moe_reply_choose(moe_reply *reply, float *logits);

// Adds the chosen token. Returns how that ends the reply, if it does.
moe_ending moe_reply_accept(moe_reply *reply);

// Frees what it can make again, when it must wait.
void moe_reply_pause(moe_reply *reply);

// Releases the text that was held back.
void moe_reply_end(moe_reply *reply, moe_ending ending);
