// The logits processors that a generation config may ask for, as transformers defines them:
// sequence_bias, bad_words_ids, suppress_tokens, begin_suppress_tokens, no_repeat_ngram_size,
// min_length and min_new_tokens.
#pragma once

#include "runtime/choice.h"
#include "runtime/defaults.h"

// Fails, naming the key, if one has a value of the wrong form.
bool moe_processors_check(const moe_checkpoint *checkpoint, size_t vocabulary, moe_error *error);

// `config` may be NULL, and must have passed the check.
bool moe_processors_any(const json_object *config);
void moe_processors_apply(const json_object *config, moe_choice_input at, size_t prompt_count,
                          const moe_stop_tokens *stops);
