// Embeddings: OpenAI's /v1/embeddings, and Ollama's /api/embed and older /api/embeddings.
#include <math.h>
#include <openssl/evp.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "request.h"
#include "routes.h"
#include "scoring.h"
#include "submission.h"

// As text it is in the list, in that list's copy as JSON, and in the answer.
enum { MEMORY_PER_NUMBER = 3 * 2 * 16 };

typedef struct {
    request asked;
    json_object *input; // a text, a list of ids, or a list of either
    size_t dimensions;
    bool truncate, normalize, base64;
    bool as_objects; // each with its index, as OpenAI has them
    size_t tokens;
    moe_buffer list; // the embeddings as JSON, between commas
} job;

static size_t input_count(const job *self) {
    bool one = !json_object_is_type(self->input, json_type_array) ||
               (item_count(self->input) &&
                json_object_is_type(json_object_array_get_idx(self->input, 0), json_type_int));
    return one ? 1 : item_count(self->input);
}

// Those that the tokenizer puts after a text, at which the last token's pooling looks.
static size_t closing_tokens(moe_model *model) {
    size_t bare = 0, whole = 0, closing = 0;
    int32_t *text = moe_tokenize(model, "a", 1, 0, &bare, NULL);
    int32_t *all = moe_tokenize(model, "a", 1, MOE_ADD_SPECIAL, &whole, NULL);
    while (text && all && bare && closing < whole && all[whole - 1 - closing] != text[bare - 1])
        closing++;
    moe_free(text);
    moe_free(all);
    return closing;
}

static bool read_input(job *self, size_t index) {
    request *asked = &self->asked;
    const served_model *model = asked->exchange->model;
    json_object *item =
        item_count(self->input) ? json_object_array_get_idx(self->input, index) : NULL;
    item = item_count(self->input) && (index || !json_object_is_type(item, json_type_int))
               ? item
               : self->input;
    moe_buffer_truncate(&asked->ids, 0);
    if (json_object_is_type(item, json_type_string))
        read_text_prompt(asked, item, MOE_ADD_SPECIAL);
    else if (json_object_is_type(item, json_type_array))
        read_ids(asked, item, "input", &asked->ids);
    else
        invalid(asked->why, "'input' must be a string, a list of token ids, or a list of either");
    if (asked->ids.failed)
        return refuse_for_memory(asked->why);
    size_t count = request_id_count(asked), context = model->plan->context;
    if (count > context && self->truncate) {
        int32_t *ids = (void *)asked->ids.data;
        size_t closing = moe_min(closing_tokens(model->handle), context);
        memmove(ids + context - closing, ids + count - closing, closing * sizeof *ids);
        moe_buffer_truncate(&asked->ids, context * sizeof *ids);
    }
    return !asked->why->status && check_prompt_length(asked->exchange, request_id_count(asked));
}

static double length_of(const float *vector, size_t count) {
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)vector[i] * vector[i];
    return sqrt(squares);
}

// Fewer dimensions are the first ones, scaled to the length that all had.
static void shorten(const job *self, float *vector, size_t width) {
    double wanted = self->normalize ? 1 : length_of(vector, width);
    double length = length_of(vector, self->dimensions);
    for (size_t i = 0; length > 0 && i < self->dimensions; i++)
        vector[i] = (float)(vector[i] * (wanted / length));
}

static void write_vector(job *self, const float *vector) {
    moe_buffer_text(&self->list, self->base64 ? "\"" : "[");
    for (size_t i = 0; !self->base64 && i < self->dimensions; i++)
        moe_buffer_printf(&self->list, i ? ",%.9g" : "%.9g", vector[i]);
    // Three floats make whole groups of base64.
    for (size_t i = 0; self->base64 && i < self->dimensions; i += 3) {
        unsigned char text[17];
        int bytes = (int)(moe_min(3, self->dimensions - i) * sizeof *vector);
        EVP_EncodeBlock(text, (const unsigned char *)(vector + i), bytes);
        moe_buffer_text(&self->list, (const char *)text);
    }
    moe_buffer_text(&self->list, self->base64 ? "\"" : "]");
}

static void embed_one(job *self, moe_session *session, size_t index) {
    request *asked = &self->asked;
    size_t count = request_id_count(asked);
    float *vector = embed_for(asked->exchange, session, (const void *)asked->ids.data, count);
    if (!vector)
        return;
    self->tokens += count;
    asked->exchange->server->tallies.prompt_tokens += count;
    shorten(self, vector, asked->exchange->model->plan->hidden);
    moe_buffer_text(&self->list, index ? "," : "");
    if (self->as_objects)
        moe_buffer_printf(&self->list,
                          "{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", index);
    write_vector(self, vector);
    moe_buffer_text(&self->list, self->as_objects ? "}" : "");
    moe_free(vector);
}

static job begin(exchange *from, const char *key) {
    job self = {.input = field(from->body, key), .dimensions = from->model->plan->hidden};
    request_init(&self.asked, from);
    count_field(from->body, "dimensions", 1, (int64_t)self.dimensions, &self.dimensions,
                &from->why);
    return self;
}

// The embeddings between the two brackets, which may be empty.
static json_object *embed_all(job *self, const char *open, const char *close) {
    exchange *from = self->asked.exchange;
    size_t count = input_count(self), longest = 0;
    // Every input is checked before any is run.
    for (size_t i = 0; i < count && read_input(self, i); i++)
        longest = moe_max(longest, self->asked.ids.length);
    moe_error error;
    moe_session *session = NULL;
    size_t kept = longest * MEMORY_PER_BODY_BYTE +
                  count * self->dimensions * MEMORY_PER_NUMBER / (self->base64 ? 3 : 1);
    if (!from->why.status && claim_prepared(from, kept) && join_queue(from) &&
        !(session = moe_session_new(from->model->handle, &error)))
        refuse_as(&from->why, &error);
    moe_buffer_text(&self->list, open);
    for (size_t i = 0; i < count && !from->why.status && read_input(self, i); i++)
        embed_one(self, session, i);
    moe_buffer_text(&self->list, close);
    moe_session_free(session);
    return verbatim(&self->list);
}

void answer_embeddings(exchange *from) {
    job self = begin(from, "input");
    const char *format = string_field(from->body, "encoding_format", &from->why);
    self.base64 = same(format, "base64");
    self.as_objects = true;
    if (format && !self.base64 && !same(format, "float"))
        invalid(&from->why, "'encoding_format' must be float or base64");
    json_object *data = embed_all(&self, "[", "]");
    write_json(&from->out, OBJECT({"object", STRING("list")}, {"data", data},
                                  {"model", SHARED(self.asked.model)},
                                  {"usage", OBJECT({"prompt_tokens", NUMBER(self.tokens)},
                                                   {"total_tokens", NUMBER(self.tokens)})}));
    request_free(&self.asked);
}

void answer_ollama_embed(exchange *from) {
    double start = moe_now();
    job self = begin(from, "input");
    self.normalize = true;
    self.truncate = flag_field(from->body, "truncate", true, &from->why);
    // Without an input it only asks for the model to be loaded.
    bool empty = !self.input || same(json_object_get_string(self.input), "");
    json_object *embeddings = empty ? list_of(NULL) : embed_all(&self, "[", "]");
    write_json(&from->out,
               OBJECT({"model", SHARED(self.asked.model)}, {"embeddings", embeddings},
                      {"total_duration", NANOSECONDS(moe_now() - start + from->load_seconds)},
                      {"load_duration", NANOSECONDS(from->load_seconds)},
                      {"prompt_eval_count", NUMBER(self.tokens)}));
    request_free(&self.asked);
}

void answer_ollama_embeddings(exchange *from) {
    job self = begin(from, "prompt");
    self.truncate = true;
    bool empty = !json_object_get_string_len(
        typed_field(from->body, "prompt", json_type_string, &from->why));
    write_json(&from->out, OBJECT({"embedding", empty ? list_of(NULL) : embed_all(&self, "", "")}));
    request_free(&self.asked);
}
