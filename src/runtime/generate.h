// A reply to a prompt, token by token.
#pragma once

#include "runtime/defaults.h"
#include "runtime/forward.h"
#include "runtime/meter.h"
#include "text/tokenizer.h"

typedef struct {
    const int32_t *prompt;
    size_t prompt_count;
    size_t max_tokens; // SIZE_MAX for as many as the context holds
    moe_sampling_rules sampling;
    moe_stop_tokens stop_tokens;
    const char *const *stop_strings;
    size_t stop_string_count;
    const moe_tokenizer *tokenizer; // without one the reply has no text

    // Receives each token with the text that became certain with it, and at the end what was
    // still held back, with MOE_NO_TOKEN. Returning false cancels.
    bool (*emit)(void *user, int32_t token, const char *text, size_t length);
    void *user;
    moe_progress progress;
} moe_generation;

typedef enum { MOE_ENDED_BY_STOP, MOE_ENDED_BY_LENGTH, MOE_ENDED_BY_CALLER } moe_ending;

// A zeroed reply is empty.
typedef struct {
    moe_token_list tokens; // a stop token is the last of them, and adds no text
    moe_buffer text;
    moe_ending ending;
    size_t cached_tokens;
    moe_meter prefill, decode; // up to the first token, and after it
} moe_reply;

// Reuses what the sequence shares with the prompt. Being cancelled is an ending, not a failure.
bool moe_generate_reply(moe_sequence *sequence, const moe_generation *request, moe_reply *reply,
                        moe_fault *fault);
void moe_reply_free(moe_reply *reply);
