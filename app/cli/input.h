// From the command line's text, file or ids to a loaded model and its tokens.
#pragma once

#include <json-c/json.h>

#include "arguments.h"

typedef struct {
    char *data; // also ends in a zero byte
    size_t length;
} text;

// The length of the one that the text begins with, or 0.
size_t byte_order_mark(const char *data);

// From now on, input must fit the budget of this model and these options. Either may be NULL.
void bound_input(moe_model *model, const moe_options *options);

// These print their own error, and return the exit status so far. NULL or "-" is standard input.
int check_encoding(const char *name, const char *data, size_t length);
// While a text is read. `admitted` starts at 0.
int admit_growth(const char *name, text so_far, size_t *admitted);
int read_whole(const char *path, text *contents);
// --prompt, --file, or both in the order given, with a blank line between them.
int read_input(const arguments *given, text *contents);

// Whether standard input is a pipe or a file with bytes to read now.
bool has_piped_input(void);

// NULL after printing an error.
json_object *read_json(const char *path);

// The model that the command names, with any --chat-template.
moe_model *open_model(const arguments *given, moe_purpose purpose, moe_error *error);

json_object *chat_message(const char *role, const char *content, size_t length);

// A turn for these messages, or without any a raw one, under the options given. It takes over
// `messages`, and shares a raw prompt's `images`, if any. NULL after printing an error.
moe_turn *begin_turn(const arguments *given, moe_model *model, json_object *messages,
                     json_object *images);

typedef struct {
    moe_model *model;
    const moe_plan *plan;
    moe_session *session;
    int32_t *ids;
    size_t count;
    json_object *images; // data URLs, until the turn has them
    size_t image_tokens; // that `count` leaves out
    moe_turn *turn;      // if there is a chat template, a schema or an image
} job;

// With `chat`, text becomes a user's message. Returns the exit status so far; end the job anyway.
int begin_job(const arguments *given, bool chat, job *begun);
// Its last step: loads the model that is open, and makes the session.
int load_job(const arguments *given, job *begun);
void end_job(job *begun);
