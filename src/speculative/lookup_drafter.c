#include "nn/image_tokens.h"
#include "speculative/drafter.h"

// The longer the match, the likelier it goes on. Each kind begins at one of these lengths.
static const size_t KIND_STARTS[MOE_DRAFT_KINDS] = {1, 2, 3, 4, 5, 7, 10, 16};

// Enough to tell apart the lines of a text that are much alike.
enum { LONGEST_MATCH = 64 };

static uint8_t kind_of(size_t match) {
    uint8_t kind = MOE_DRAFT_KINDS - 1;
    while (match < KIND_STARTS[kind])
        kind--;
    return kind;
}

// A plain scan: at 100,000 tokens it takes less time than any model's step, and needs no index.
static void propose(const moe_draft_context *context, size_t most, moe_proposal *proposal) {
    const int32_t *tokens = context->tokens, *last = tokens + context->count - 1;
    size_t longest = 0, after = 0;
    for (size_t end = context->count - 1; end > longest && longest < LONGEST_MATCH; end--) {
        size_t match = 0;
        while (match < moe_min(end, LONGEST_MATCH) && tokens[end - 1 - match] == *(last - match))
            match++;
        if (match > longest) {
            longest = match;
            after = end;
        }
    }
    proposal->count = longest ? most : 0;
    // A copy that catches up with itself repeats.
    for (size_t i = 0; i < proposal->count; i++) {
        proposal->tokens[i] = tokens[after + i % (context->count - after)];
        proposal->kinds[i] = kind_of(longest + i);
    }
    proposal->count = moe_next_image_token(proposal->tokens, 0, proposal->count);
}

const moe_drafter moe_lookup_drafter = {
    .propose = propose, .chances = {0.1F, 0.25F, 0.4F, 0.5F, 0.6F, 0.7F, 0.8F, 0.9F}};
