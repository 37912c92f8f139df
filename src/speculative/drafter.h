// A drafter for speculative decoding: it proposes a reply's next tokens.
#pragma once

#include "runtime/step/forward.h"
#include "speculative/speculation.h"

enum { MOE_DRAFT_KINDS = 8 };

typedef struct {
    moe_sequence *sequence; // it has run all the tokens but the last
    const int32_t *tokens;
    size_t count;
    const moe_choosing *choosing;
    size_t aux_index; // of the sequence's last position
} moe_draft_context;

// Drafts of one kind come true about equally often, given that those before them did.
typedef struct {
    size_t count;
    int32_t tokens[MOE_MOST_DRAFTS];
    uint8_t kinds[MOE_MOST_DRAFTS];
} moe_proposal;

typedef struct {
    // Says what it could draft, up to `most`, at next to no cost.
    void (*propose)(const moe_draft_context *context, size_t most, moe_proposal *proposal);
    // Fills in the tokens one after another. NULL if `propose` has done that.
    bool (*draft)(const moe_draft_context *context, size_t index, moe_proposal *proposal);
    float chances[MOE_DRAFT_KINDS]; // until they have been measured
} moe_drafter;

// What followed the longest earlier occurrence of the latest tokens.
extern const moe_drafter moe_lookup_drafter;
// The model's own head.
extern const moe_drafter moe_head_drafter;
