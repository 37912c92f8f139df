#include "logprobs.h"

#include <math.h>

#include "base/numbers.h"
#include "scoring.h"

// An entry is about 100 bytes of JSON, which is copied twice on its way out.
enum { MEMORY_PER_ENTRY = 320 };

// JSON has no infinity; this is what OpenAI gives for one.
static const double IMPOSSIBLE = -9999;

typedef struct {
    size_t offset; // of its text, in characters
    size_t top_count;
    moe_logprob chosen, top[];
} scores;

static size_t scores_size(const reply *self) {
    return sizeof(scores) + self->request.top_logprobs * sizeof(moe_logprob);
}

size_t logprob_bytes(const reply *self) {
    size_t copies = self->request.stream ? self->dialect->logprob_repeats : 1;
    size_t entries = copies * (1 + self->request.top_logprobs);
    return self->request.logprobs ? 3 * scores_size(self) + entries * MEMORY_PER_ENTRY : 0;
}

void keep_scores(reply *self, const moe_event *event) {
    static const moe_logprob padding[MAX_TOP_LOGPROBS];
    size_t width = self->request.top_logprobs;
    scores head = {self->characters, event->top_count, {event->token, event->logprob}};
    moe_buffer_append(&self->scores, &head, sizeof head);
    moe_buffer_append(&self->scores, event->top_logprobs, event->top_count * sizeof(moe_logprob));
    moe_buffer_append(&self->scores, padding, (width - event->top_count) * sizeof(moe_logprob));
    for (size_t i = 0; i < event->text_length; i++)
        self->characters += (event->text[i] & 0xC0) != 0x80;
}

size_t score_count(const reply *self) {
    return self->scores.length / scores_size(self);
}

static void keep_prompt_token(reply *self, moe_event event) {
    event.text =
        moe_token_bytes(self->request.exchange->model->handle, event.token, &event.text_length);
    keep_scores(self, &event);
}

// Ties go to the lower id, as when sampling.
static size_t find_likeliest(const float *logits, size_t vocabulary, moe_logprob *top,
                             size_t most) {
    size_t count = 0;
    for (size_t token = 0; token < vocabulary; token++) {
        size_t place = count < most ? count++ : most;
        for (; place && top[place - 1].logprob < logits[token]; place--)
            top[place] = top[place - 1];
        top[place] = (moe_logprob){(int32_t)token, logits[token]};
    }
    return count;
}

static bool score_next_token(void *user, size_t position, const float *logits, size_t vocabulary) {
    reply *self = user;
    // A position comes again if a try that ran out of memory had reached it.
    if (position + 1 != score_count(self) || position + 1 == self->prompt_tokens)
        return true;
    moe_logprob top[MAX_TOP_LOGPROBS + 2] = {0}; // the last takes what falls off
    size_t count = find_likeliest(logits, vocabulary, top, self->request.top_logprobs + 1);
    double peak = top[0].logprob, sum = 0;
    for (size_t token = 0; token < vocabulary; token++)
        sum += exp(logits[token] - peak);
    double total = peak + log(sum);
    for (size_t i = 0; i < count; i++)
        top[i].logprob = (float)(top[i].logprob - total);
    int32_t token = ((const int32_t *)(const void *)self->request.ids.data)[position + 1];
    keep_prompt_token(self, (moe_event){.token = token,
                                        .logprob = (float)(logits[token] - total),
                                        .top_logprobs = top,
                                        .top_count = moe_min(count, self->request.top_logprobs)});
    return true;
}

bool score_prompt(reply *self) {
    moe_score_request scoring = {.size = sizeof scoring,
                                 .ids = (const void *)self->request.ids.data,
                                 .count = self->prompt_tokens,
                                 .on_logits = score_next_token,
                                 .user = self};
    keep_prompt_token(self, (moe_event){.token = scoring.ids[0], .logprob = NAN});
    return score_for(self->request.exchange, self->session, &scoring) &&
           (!self->scores.failed || refuse_for_memory(self->request.why));
}

size_t first_untold(reply *self) {
    size_t first = self->told_scores;
    self->told_scores = score_count(self);
    return first;
}

// It follows an id that spells nothing, since the first token of a text may lose its space.
static json_object *spelling(moe_model *model, int32_t token) {
    size_t length = 0;
    char *text = moe_detokenize(model, (int32_t[]){-1, token}, 2, &length, NULL);
    json_object *string = text ? string_of_bytes(text, length) : checked(NULL);
    moe_free(text);
    return string;
}

static json_object *logprob_of(moe_logprob scored) {
    return isnan(scored.logprob) ? NULL : REAL(fmax(scored.logprob, IMPOSSIBLE));
}

static json_object *entry(moe_model *model, moe_logprob scored) {
    size_t length;
    const char *raw = moe_token_bytes(model, scored.token, &length);
    json_object *bytes = list_of(NULL);
    for (size_t i = 0; i < length; i++)
        add_item(bytes, NUMBER((unsigned char)raw[i]));
    return OBJECT({"token", spelling(model, scored.token)}, {"logprob", logprob_of(scored)},
                  {"bytes", bytes});
}

static json_object *entry_with_top(moe_model *model, const scores *token) {
    json_object *chosen = entry(model, token->chosen), *top = list_of(NULL);
    for (size_t i = 0; i < token->top_count; i++)
        add_item(top, entry(model, token->top[i]));
    set_member(chosen, "top_logprobs", top);
    return chosen;
}

static json_object *chosen_spelling(moe_model *model, const scores *token) {
    return spelling(model, token->chosen.token);
}

static json_object *chosen_logprob(moe_model *model, const scores *token) {
    (void)model;
    return logprob_of(token->chosen);
}

static json_object *text_offset(moe_model *model, const scores *token) {
    (void)model;
    return NUMBER(token->offset);
}

// Parts of characters are all spelled alike; the likeliest keeps the key.
static json_object *top_by_spelling(moe_model *model, const scores *token) {
    json_object *top = isnan(token->chosen.logprob) ? NULL : EMPTY_OBJECT();
    for (size_t i = 0; i < token->top_count; i++) {
        json_object *key = spelling(model, token->top[i].token);
        if (key && !field(top, json_object_get_string(key)))
            set_member(top, json_object_get_string(key), logprob_of(token->top[i]));
        json_object_put(key);
    }
    return top;
}

static json_object *column(reply *self, size_t first,
                           json_object *(*value_of)(moe_model *, const scores *)) {
    moe_buffer text = {0};
    size_t size = scores_size(self);
    moe_buffer_text(&text, "[");
    for (size_t i = first; i < self->scores.length / size; i++) {
        moe_buffer_text(&text, i > first ? "," : "");
        const void *token = self->scores.data + i * size;
        json_object *value = value_of(self->request.exchange->model->handle, token);
        value ? write_json(&text, value) : moe_buffer_text(&text, "null");
    }
    moe_buffer_text(&text, "]");
    self->out->failed |= text.failed;
    return verbatim(&text);
}

json_object *token_logprobs(reply *self, size_t first) {
    return self->request.logprobs ? column(self, first, entry_with_top) : NULL;
}

json_object *column_logprobs(reply *self, size_t first) {
    if (!self->request.logprobs)
        return NULL;
    return OBJECT({"tokens", column(self, first, chosen_spelling)},
                  {"token_logprobs", column(self, first, chosen_logprob)},
                  {"top_logprobs", column(self, first, top_by_spelling)},
                  {"text_offset", column(self, first, text_offset)});
}
