// Prefix caching: the state that earlier prompts left, so that no prefix is run twice. It is
// derived data: nothing that goes wrong with it fails a request. Every function takes a NULL cache,
// and then does nothing.
#pragma once

#include "runtime/sequence.h"

typedef struct moe_prompt_cache moe_prompt_cache;

// What it holds in memory besides its RAM tier.
size_t moe_prompt_cache_overhead(void);

moe_prompt_cache *moe_prompt_cache_open(const moe_engine *engine, const moe_settings *settings,
                                        moe_error *error);
void moe_prompt_cache_close(moe_prompt_cache *cache);

// What its RAM tier holds. Any thread may ask.
size_t moe_prompt_cache_ram_bytes(const moe_prompt_cache *cache);

// Makes the sequence, which is a prefix of `tokens` and has room for them, the longest prefix that
// can be restored. Returns how far the cache knows the tokens, which is further where recurrent
// state has no checkpoint there.
size_t moe_prompt_cache_restore(moe_prompt_cache *cache, moe_sequence *sequence,
                                const int32_t *tokens, size_t count);

// Stores what is new of the sequence, and with `checkpoint`, its recurrent state as it stands.
void moe_prompt_cache_save(moe_prompt_cache *cache, const moe_sequence *sequence, bool checkpoint);

// Where a prefill that has reached `position` must next pause for a checkpoint: at the nearest of
// the `boundaries`, or at a fixed interval. SIZE_MAX where there is no need.
size_t moe_prompt_cache_next_pause(const moe_prompt_cache *cache, size_t position,
                                   const size_t *boundaries, size_t boundary_count);

// Final hidden states, from which scoring gets logits without the layers. `rows` has room for a
// page, [MOE_PAGE_POSITIONS, hidden], and both calls are about the page that holds token count - 1.
size_t moe_prompt_cache_hidden_known(moe_prompt_cache *cache, const int32_t *tokens, size_t count);
bool moe_prompt_cache_load_hidden(moe_prompt_cache *cache, const int32_t *tokens, size_t count,
                                  float *rows);
void moe_prompt_cache_save_hidden(moe_prompt_cache *cache, const int32_t *tokens, size_t count,
                                  float *rows);

// Moves to `note`, unless that has one already, why an entry was not used or not stored. The
// same trouble over again is not repeated.
void moe_prompt_cache_take_note(moe_prompt_cache *cache, moe_error *note);
