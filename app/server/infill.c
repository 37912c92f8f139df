#include "infill.h"

#include "base/numbers.h"
#include "extensions.h"
#include "reply.h"
#include "routes.h"

// ---- The prompt ----

// A model has the first set whose marks are each a token of its own.
typedef struct {
    const char *prefix, *suffix, *middle; // each goes before its text
    const char *file;                     // before another file's name, or NULL
} infill_marks;

static const infill_marks MARKS[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"},
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<file_sep>"},
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>", NULL},
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>", NULL},
};

// A chat model may not list these among its stop tokens, though it ends a gap with one.
static const char *const ENDS[] = {"<|endoftext|>", "<|end_of_text|>", "<|fim_pad|>",  "<fim_pad>",
                                   "<|file_sep|>",  "<file_sep>",      "<|repo_name|>"};

// -1 unless it is one token.
static int32_t token_of(moe_model *model, const char *spelling, problem *why) {
    moe_error error;
    size_t count = 0, length = 0;
    int32_t *ids = moe_tokenize(model, spelling, strlen(spelling), 0, &count, &error);
    if (!ids && error.status == MOE_ERROR_MEMORY)
        refuse_for_memory(why);
    int32_t token = ids && count ? ids[count - 1] : -1; // a space may have been put before it
    moe_free(ids);
    if (token >= 0)
        moe_token_bytes(model, token, &length);
    return length == strlen(spelling) ? token : -1;
}

static const infill_marks *marks_of(moe_model *model, problem *why) {
    for (const infill_marks *marks = MARKS; marks < MARKS + MOE_COUNT(MARKS); marks++)
        if (token_of(model, marks->prefix, why) >= 0 && token_of(model, marks->suffix, why) >= 0 &&
            token_of(model, marks->middle, why) >= 0)
            return marks;
    return NULL;
}

bool can_infill(moe_model *model) {
    return marks_of(model, &(problem){0});
}

static void write_files(request *self, json_object *files, const char *mark, moe_buffer *text) {
    for (size_t i = 0; i < item_count(files); i++) {
        json_object *file = object_item(files, i, "input_extra", self->why);
        const char *name = string_field(file, "filename", self->why);
        if (mark)
            moe_buffer_printf(text, "%s%s\n", mark, name ? name : "file");
        append_string(text, needed_string(self, file, "text"));
        moe_buffer_text(text, mark ? "" : "\n\n");
    }
    if (mark && item_count(files))
        moe_buffer_printf(text, "%sfile\n", mark);
}

void read_infill(request *self, json_object *prefix, json_object *suffix, json_object *files) {
    moe_model *model = self->exchange->model->handle;
    const infill_marks *marks = marks_of(model, self->why);
    if (!marks) {
        invalid(self->why, "the model has no tokens for fill-in-the-middle; leave out the suffix, "
                           "or serve a model that was trained on code");
        return;
    }
    moe_buffer text = {0};
    write_files(self, files,
                marks->file && token_of(model, marks->file, self->why) >= 0 ? marks->file : NULL,
                &text);
    moe_buffer_text(&text, marks->prefix);
    append_string(&text, prefix);
    moe_buffer_text(&text, marks->suffix);
    append_string(&text, suffix);
    moe_buffer_text(&text, marks->middle);
    json_object *prompt = string_from(&text);
    self->raw = true;
    read_text_prompt(self, prompt, MOE_ADD_SPECIAL);
    json_object_put(prompt);
    for (size_t i = 0; i < MOE_COUNT(ENDS) && !self->ignore_eos; i++) {
        int32_t token = token_of(model, ENDS[i], self->why);
        if (token >= 0)
            moe_buffer_append(&self->stop_tokens, &token, sizeof token);
    }
    if (self->stop_tokens.failed)
        refuse_for_memory(self->why);
}

// ---- llama-server's /infill ----

static void read_request(request *self) {
    json_object *body = self->body;
    read_sampling(self, body);
    read_stops(self, body, "stop");
    read_max_tokens(self, "max_tokens");
    read_extensions(self);
    moe_buffer text = {0};
    append_string(&text, needed_string(self, body, "input_prefix"));
    append_string(&text, typed_field(body, "prompt", json_type_string, self->why));
    json_object *prefix = string_from(&text);
    read_infill(self, prefix, needed_string(self, body, "input_suffix"),
                typed_field(body, "input_extra", json_type_array, self->why));
    json_object_put(prefix);
}

static json_object *piece(const reply *self, json_object *content) {
    return OBJECT({"index", NUMBER(0)}, {"content", content ? content : STRING("")},
                  {"stop", BOOLEAN(self->ending)},
                  {"tokens_predicted", NUMBER(self->generated_tokens)},
                  {"tokens_evaluated", NUMBER(self->prompt_tokens)});
}

static json_object *last_piece(const reply *self, json_object *content) {
    const char *how = self->ending == ENDED_BY_LENGTH ? "limit" : self->stop ? "word" : "eos";
    json_object *value = piece(self, content);
    set_member(value, "model", SHARED(self->request.model));
    set_member(value, "stop_type", STRING(how));
    set_member(value, "stopping_word", self->stop ? SHARED(self->stop) : STRING(""));
    set_member(value, "tokens_cached", NUMBER(self->cached_tokens));
    set_member(value, "truncated", BOOLEAN(false));
    set_member(value, "timings",
               OBJECT({"prompt_n", NUMBER(self->prompt_tokens - self->cached_tokens)},
                      {"prompt_ms", REAL(1000 * self->prefill_seconds)},
                      {"predicted_n", NUMBER(self->generated_tokens)},
                      {"predicted_ms", REAL(1000 * self->decode_seconds)}));
    return value;
}

static json_object *whole(reply *self) {
    return last_piece(self, joined_text(self, MOE_DELTA_CONTENT));
}

static void send_delta(reply *self, const block *grown, json_object *text) {
    (void)grown;
    write_event(self->out, piece(self, text));
}

static void end(reply *self) {
    const problem *why = self->request.why;
    write_event(self->out, why->status ? openai_error(why) : last_piece(self, NULL));
}

const dialect LLAMA_INFILL = {.read = read_request,
                              .whole = whole,
                              .stream_type = "text/event-stream",
                              .delta = send_delta,
                              .keep_alive = send_comment,
                              .end = end};
