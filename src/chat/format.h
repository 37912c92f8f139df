// A chat format: how a model spells its reasoning, its answer and its tool calls. One description
// serves to read replies, to write past calls and to force new ones. Most of it is inferred from
// the model's template; a file in formats/ gives what that template cannot show.
#pragma once

#include "chat/mark.h"

typedef enum {
    MOE_CALL_UNKNOWN,
    MOE_CALL_OBJECT, // the name and the arguments are members of one JSON object, in any order
    MOE_CALL_JSON,   // the arguments are a JSON object
    MOE_CALL_TAGS,   // each argument has marks of its own
} moe_call_form;

// A run of calls is: first, call, between, call, ..., last.
// A call is: open, head, the arguments, tail, close. The head or the tail holds MOE_NAME.
typedef struct {
    moe_call_form form;
    moe_mark gap; // between content and calls
    moe_mark first, between, last;
    moe_mark open, head, tail, close;
    moe_mark other_first, other_heads[2]; // which are read too
    bool one_call;                        // a reply ends with its first

    moe_mark name_key, arguments_key; // of MOE_CALL_OBJECT

    // Of MOE_CALL_TAGS: around a string, around any other value, and between arguments. Both
    // openings hold MOE_KEY. With a `quote`, strings have it on both sides at every depth.
    moe_mark text_open, text_close, json_open, json_close, separator, quote;
    bool cdata; // a string may be in an XML CDATA section
} moe_call_syntax;

enum { MOE_MAX_END_TOKENS = 2, MOE_MAX_ROLE_TOKENS = 3 };

// A template that the model's files may lack.
typedef struct {
    const char *name;
    const char *model_types[2];
    void (*write)(moe_buffer *source);
    const char *variables[3];   // members of the request that it reads
    const char *part_separator; // between the text parts of a message
} moe_built_in_template;

typedef struct {
    // It is the format of a template whose source holds all the texts of either row.
    const char *signs[2][2];
    const moe_built_in_template *built_in;

    moe_mark reasoning_open, reasoning_close;
    moe_mark answer_open, answer_close;
    moe_mark other_answer_open, other_close; // which are read too
    // Where a reply is several messages, or channels: what begins each. Any may be reasoning.
    moe_mark message_start;
    moe_call_syntax calls;

    moe_mark call_id;                   // the only spelling of a call's id that the model knows
    bool templates_garble_calls;        // so past ones are written from `calls`, as text
    moe_mark result_open, result_close; // around a tool's result in a user's message
    const char *effort_variable;        // if not reasoning_effort
    const char *efforts[4];             // the levels, lowest first, if the template takes any word

    moe_mark end_tokens[MOE_MAX_END_TOKENS];   // what a turn may end with, besides EOS
    moe_mark role_tokens[MOE_MAX_ROLE_TOKENS]; // what the messages of a prompt begin with
} moe_chat_format;

#define MOE_CHAT_FORMAT(name) extern const moe_chat_format moe_##name##_format;
#include "chat/formats/formats.def"
#undef MOE_CHAT_FORMAT

// Fills in for a template that shows no reasoning, and is taught to one that shows no calls.
extern const moe_chat_format *const moe_default_chat_format;

// Whether the text is part of a mark that a reply may hold.
bool moe_chat_format_has_mark(const moe_chat_format *format, moe_slice text);

// The first format whose signs are in a template's source, or NULL.
const moe_chat_format *moe_chat_format_by_signs(moe_slice source);
// The one with a built-in template for the config's model_type, or NULL.
const moe_chat_format *moe_chat_format_by_model_type(const char *model_type);
