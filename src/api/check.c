// A sanity check of a loaded model: its cross-entropy on a built-in text, in bits per byte, which
// unlike perplexity does not depend on the tokenizer.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "api/session.h"

// The opening only sets the scene, and is not scored.
#define OPENING "A public library"
#define PROSE                                                                                      \
    " is a place where people can borrow books and read them at home. When you want to take a "    \
    "book with you, you give your card to the person at the desk, who tells you when you have to " \
    "bring it back. Most libraries are open from Monday to Saturday, and many of them also have "  \
    "computers that anyone can use. If you cannot find what you are looking for, you can always "  \
    "ask for help."
// Every word recurs with different neighbours, so copying the list takes a sense of position. A
// model whose RoPE is wrong still guesses prose passably, but cannot do this.
#define LIST                                                                                    \
    " the red book, the green map, the old clock, the red map, the green clock, the old book, " \
    "the red clock, the old map and the green book."
#define FIRST_LIST                                         \
    " On the first day, Anna wrote this list:" LIST " On " \
    "the second day, Anna wrote the same list again:"
#define TEXT OPENING PROSE FIRST_LIST LIST

// Some chat models have lost the knack of bare text, and are fairly judged only on a reply.
static const char CHAT[] =
    "{\"continue_final_message\": true, \"chat_template_kwargs\": {\"enable_thinking\": false}, "
    "\"messages\": [{\"role\": \"user\", \"content\": \"Say in plain words what a public library "
    "is, then tell of a list that Anna wrote twice.\"}, "
    "{\"role\": \"assistant\", \"content\": \"" TEXT "\"}]}";

// docs/command-line.md has the figures of sound and of broken models that lie on either side of
// these.
static const double PROSE_LIMIT = 1.2, REPEAT_LIMIT = 0.3;

typedef struct {
    moe_model *model;
    const int32_t *ids;
    size_t count;
    size_t bytes_left; // that the tokens not yet predicted spell
    double prose_bits, repeat_bits;
} tally;

static size_t bytes_of(const tally *self, size_t position) {
    size_t length;
    moe_token_bytes(self->model, self->ids[position], &length);
    return length;
}

// A token's place is counted from the end, since what precedes the text varies.
static bool add_surprise(void *user, size_t position, const float *logits, size_t vocabulary) {
    tally *self = user;
    if (position + 1 == self->count)
        return true;
    double bits = (moe_log_sum_exp(logits, vocabulary) - logits[self->ids[position + 1]]) / M_LN2;
    size_t after = self->bytes_left -= bytes_of(self, position + 1);
    if (after < strlen(LIST))
        self->repeat_bits += bits;
    else if (after >= strlen(FIRST_LIST LIST) && after < strlen(PROSE FIRST_LIST LIST))
        self->prose_bits += bits;
    return true;
}

static bool ends_sentence(moe_model *model, int32_t token) {
    size_t length;
    const char *bytes = moe_token_bytes(model, token, &length);
    return length && bytes[length - 1] == '.';
}

static bool read_text(moe_session *session, const int32_t *ids, size_t count,
                      const moe_watcher *watcher, moe_check_result *result, moe_error *error) {
    // A tokenizer may close the text with tokens of its own.
    while (count && !ends_sentence(session->model, ids[count - 1]))
        count--;
    tally sums = {session->model, ids, count, .bytes_left = 0};
    for (size_t position = 1; position < count; position++)
        sums.bytes_left += bytes_of(&sums, position);
    moe_score_request request = {.size = sizeof request,
                                 .ids = ids,
                                 .count = count,
                                 .on_logits = add_surprise,
                                 .user = &sums,
                                 .watcher = watcher ? *watcher : (moe_watcher){0}};
    if (!moe_score(session, &request, error))
        return false;
    *result = (moe_check_result){.prose = sums.prose_bits / strlen(PROSE),
                                 .repeat = sums.repeat_bits / strlen(LIST),
                                 .prose_limit = PROSE_LIMIT,
                                 .repeat_limit = REPEAT_LIMIT,
                                 .text = TEXT};
    result->passed = result->prose <= PROSE_LIMIT && result->repeat <= REPEAT_LIMIT;
    return true;
}

static bool read_bare(moe_session *session, const moe_watcher *watcher, moe_check_result *result,
                      moe_error *error) {
    size_t count;
    int32_t *ids = moe_tokenize(session->model, TEXT, strlen(TEXT), MOE_ADD_SPECIAL, &count, error);
    bool read = ids && read_text(session, ids, count, watcher, result, error);
    free(ids);
    return read;
}

// Keeps the better of the two readings.
static bool read_as_reply(moe_session *session, const moe_watcher *watcher, moe_check_result *best,
                          moe_error *error) {
    moe_error refusal;
    moe_turn *turn = moe_turn_new(session->model, CHAT, strlen(CHAT), &refusal);
    if (!turn && refusal.status != MOE_ERROR_MEMORY)
        return true; // there is no template, or none that continues a reply
    if (!turn) {
        if (error)
            *error = refusal;
        return false;
    }
    size_t count;
    const int32_t *ids = moe_turn_prompt(turn, &count);
    moe_check_result reply;
    bool read = read_text(session, ids, count, watcher, &reply, error);
    if (read && (reply.passed || reply.prose + reply.repeat < best->prose + best->repeat)) {
        *best = reply;
        best->as_reply = true;
    }
    moe_turn_free(turn);
    return read;
}

const moe_check_result *moe_check(moe_session *session, const moe_watcher *watcher,
                                  moe_error *error) {
    moe_check_result *result = &session->check;
    return read_bare(session, watcher, result, error) &&
                   (result->passed || read_as_reply(session, watcher, result, error))
               ? result
               : NULL;
}
