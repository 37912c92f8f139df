// The log-probabilities of a reply's tokens. They are kept as numbers and written one token at a
// time, since as JSON values a token with 20 alternatives would take 30 KB.
#pragma once

#include "reply.h"

// The memory that each token's will come to; 0 if they were not asked for.
size_t logprob_bytes(const reply *self);

// Keeps those of the prompt's tokens, before any that is generated. The first has none.
bool score_prompt(reply *self);
void keep_scores(reply *self, const moe_event *event);
size_t score_count(const reply *self);

// From token `first` on: [{token, logprob, bytes, top_logprobs}]. NULL if they were not asked for.
json_object *token_logprobs(reply *self, size_t first);
// The same as /v1/completions has them: {tokens, token_logprobs, top_logprobs, text_offset}.
json_object *column_logprobs(reply *self, size_t first);

// The first token whose scores no chunk has carried; from now on, they all count as carried.
size_t first_untold(reply *self);
