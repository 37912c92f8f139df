// The one form that every API's request is put into.
#pragma once

#include "exchange.h"
#include "line_limits.h"

enum { MAX_REQUEST_STOPS = 64, MAX_TOP_LOGPROBS = 20, MAX_CHOICES = 128 };

typedef struct {
    exchange *exchange;
    json_object *body; // as it was sent, and its problem, for short
    problem *why;

    // A request is read once for each of its choices, of which each prompt has `samples`.
    size_t choice, choices, samples;

    json_object *chat; // the body for moe_turn_new; with `raw`, only its response_format counts
    bool raw;
    moe_buffer ids; // int32_t: a raw prompt, or what goes before a chat's
    moe_sampling sampling;
    size_t max_tokens, top_logprobs;
    const char *stops[2 * MAX_REQUEST_STOPS]; // the server's, then the request's
    size_t stop_count;
    line_limits lines;
    moe_buffer stop_tokens, bias_tokens; // int32_t
    moe_buffer biases;                   // float
    bool stream, logprobs, ignore_eos, skip_special_tokens;
    bool only_load;     // asks for no reply
    bool only_prefill;  // asks for none either, but for its prompt to be cached
    json_object *echo;  // the prompt's text, where the reply is to begin with it
    json_object *items; // the whole input of a response that is to be stored
    json_object *model;
    json_object *definitions; // by each tool's name: its own while it is yet to be shown, else true
    json_object *notes;       // whatever the API keeps for writing its reply
} request;

// Starts from the server's defaults, with a chat of no messages.
void request_init(request *self, exchange *from);
void request_free(request *self);

// The sampling fields, which all the APIs spell alike, of the body or of its options.
void read_sampling(request *self, json_object *source);
void read_stops(request *self, json_object *source, const char *key);
// -1 is no limit, as llama.cpp's and LM Studio's clients mean it, and 0 only runs the prompt.
void read_max_tokens(request *self, const char *key);
void read_top_logprobs(request *self, const char *key);
// Text, added to the request's `ids`.
void read_text_prompt(request *self, json_object *text, unsigned flags);
void read_ids(request *self, json_object *list, const char *name, moe_buffer *ids);
// The text of `ids`, to free, with its memory claimed. NULL if there is a problem.
char *spell_ids(request *self, size_t *length);

// Adds a message to the chat, and returns it, borrowed. Takes over the content.
json_object *add_message(request *self, const char *role, json_object *content);
// Appends to the list that is a member of `object`, making it if need be.
void add_to(json_object *object, const char *key, json_object *item);
// These share the values that they are given.
void add_reasoning(json_object *message, json_object *text);
json_object *text_part(json_object *text);
json_object *image_part(json_object *url); // a data URL, or base64 alone
// What is neither goes on by its type alone. The turn refuses it, or puts a note in its place.
json_object *other_part(const char *type);
json_object *tool_call(json_object *id, json_object *name, json_object *arguments);
json_object *function_tool(json_object *name, json_object *description, json_object *parameters);
json_object *named_choice(json_object *name);
json_object *schema_format(json_object *schema);

// Returns a tool from function_tool, made strict if the API's own `given` one is.
json_object *as_strict_as(request *self, json_object *given, json_object *tool);

// Passes on every spelling of a switch, an effort or a budget that the body has.
void read_thinking(request *self);
void set_thinking(request *self, bool on);
// Where the API means a last message from the assistant as the start of the reply.
void continue_last_message(request *self);

// The turn for the chat, with `ids` made the whole prompt; NULL if there is a problem.
moe_turn *request_turn(request *self);

static inline json_object *needed_string(request *self, json_object *object, const char *key) {
    return needed_field(object, key, json_type_string, self->why);
}

static inline size_t request_id_count(const request *self) {
    return self->ids.length / sizeof(int32_t);
}
