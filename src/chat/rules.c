#include "chat/rules.h"

#include <string.h>

#include "chat/parameters.h"

typedef struct {
    moe_grammar *grammar;
    const moe_call_syntax *syntax;
    moe_fault *fault;
} builder;

static moe_rule text(builder *b, const char *literal) {
    return moe_grammar_literal(b->grammar, literal, strlen(literal));
}

static moe_rule then(builder *b, moe_rule first, moe_rule second) {
    return moe_grammar_sequence(b->grammar, first, second);
}

static moe_rule between(builder *b, const char *before, moe_rule rule, const char *after) {
    return then(b, text(b, before), then(b, rule, text(b, after)));
}

// Must agree with read_value in call.c.
static moe_rule value_rule(builder *b, json_object *root, json_object *schema) {
    const moe_call_syntax *s = b->syntax;
    moe_spelling spelling = moe_parameter_spelling(schema);
    if (spelling == MOE_SPELL_JSON)
        return between(b, s->before_json, moe_grammar_json(b->grammar, schema, root, MOE_STRICT),
                       s->after_value);
    if (spelling == MOE_SPELL_TEXT) {
        // The bare tag, so that the value cannot hold one that the reader would take for its end.
        moe_slice tag = moe_slice_trim((moe_slice){s->after_value, strlen(s->after_value)});
        return between(b, s->before_text, moe_grammar_through(b->grammar, tag.data, tag.length),
                       "\n");
    }
    json_object *choices = moe_json_get(schema, "enum");
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t i = 0; i < moe_json_length(choices); i++) {
        moe_slice choice = moe_chat_string(json_object_array_get_idx(choices, i));
        rule = moe_grammar_choice(b->grammar, rule,
                                  moe_grammar_literal(b->grammar, choice.data, choice.length));
    }
    return between(b, s->before_text, rule, s->after_value);
}

static moe_rule tag_rule(builder *b, json_object *root, const char *key, json_object *schema) {
    if (!moe_is_call_name((moe_slice){key, strlen(key)}))
        moe_fail(b->fault, MOE_FAULT_ARGUMENT, "this model cannot spell the argument '%.80s'", key);
    return then(b, then(b, text(b, b->syntax->before_key), text(b, key)),
                value_rule(b, root, schema));
}

static bool is_required(json_object *required, const char *key) {
    for (size_t i = 0; i < moe_json_length(required); i++)
        if (moe_slice_is(moe_chat_string(json_object_array_get_idx(required, i)), key))
            return true;
    return false;
}

// The properties in their order, then any that are only required.
static moe_rule tags_rule(builder *b, json_object *root) {
    static const char *const keywords[] = {"type", "properties", "required", "additionalProperties",
                                           NULL};
    json_object *properties = moe_json_get(root, "properties"),
                *required = moe_json_get(root, "required");
    const char *other = moe_schema_other_keyword(root, keywords);
    if (other)
        moe_fail(b->fault, MOE_FAULT_ARGUMENT,
                 "'%.40s' cannot be enforced on a tool's parameters in this model's syntax", other);
    bool listed = json_object_is_type(properties, json_type_object);
    if (moe_json_length(required) > MOE_MAX_CHOICES ||
        (listed && json_object_object_length(properties) > MOE_MAX_CHOICES))
        moe_fail(b->fault, MOE_FAULT_ARGUMENT, "a tool has more than %d parameters; give it fewer",
                 MOE_MAX_CHOICES);
    if (moe_failed(b->fault))
        return MOE_RULE_NOTHING;
    moe_rule rule = text(b, "");
    if (listed) {
        json_object_object_foreach(properties, key, schema) {
            rule = then(b, rule,
                        moe_grammar_repeat(b->grammar, tag_rule(b, root, key, schema),
                                           is_required(required, key), 1));
        }
    }
    for (size_t i = 0; i < moe_json_length(required); i++) {
        const char *key = moe_chat_string(json_object_array_get_idx(required, i)).data;
        if (!moe_json_get(properties, key))
            rule =
                then(b, rule, tag_rule(b, root, key, moe_json_get(root, "additionalProperties")));
    }
    return rule;
}

static moe_rule call_rule(builder *b, json_object *function) {
    const moe_call_syntax *s = b->syntax;
    json_object *root = moe_json_get(function, "parameters");
    moe_rule arguments = s->form == MOE_CALL_TAGS ? tags_rule(b, root)
                         : root ? moe_grammar_object(b->grammar, root, root, MOE_STRICT)
                                : text(b, "{}");
    moe_rule name =
        between(b, s->before_name, text(b, moe_json_text(function, "name")), s->after_name);
    return between(b, s->open, then(b, name, then(b, arguments, text(b, s->after_arguments))),
                   s->close);
}

static moe_rule run_rule(builder *b, const moe_reply_options *reply_options) {
    moe_rule call = MOE_RULE_NOTHING;
    for (size_t i = 0; i < moe_json_length(reply_options->tools); i++) {
        json_object *function =
            moe_chat_function(json_object_array_get_idx(reply_options->tools, i));
        if (!reply_options->named || function == reply_options->named)
            call = moe_grammar_choice(b->grammar, call, call_rule(b, function));
    }
    moe_rule more = moe_grammar_repeat(b->grammar, then(b, text(b, b->syntax->between), call), 0,
                                       reply_options->single_call ? 0 : MOE_UNBOUNDED);
    return between(b, b->syntax->first, then(b, call, more), b->syntax->last);
}

moe_rule moe_chat_turn_rule(const moe_chat_turn *turn, moe_grammar *grammar, moe_fault *fault) {
    const moe_reply_options *reply_options = &turn->reply_options;
    builder b = {grammar, turn->reader.reading.calls.syntax, fault};
    moe_rule answer = MOE_RULE_NOTHING;
    if (!reply_options->must_call)
        answer = reply_options->schema ? moe_grammar_json(grammar, reply_options->schema,
                                                          reply_options->schema, MOE_STRICT)
                                       : moe_grammar_object(grammar, NULL, NULL, MOE_STRICT);
    if (reply_options->tools)
        answer = moe_grammar_choice(grammar, answer, run_rule(&b, reply_options));
    moe_rule thought = then(&b, moe_grammar_through(grammar, MOE_THINK_END, strlen(MOE_THINK_END)),
                            moe_grammar_repeat(grammar, text(&b, "\n"), 0, 2));
    if (turn->reader.reading.thinking == MOE_THINKING)
        return then(&b, thought, answer);
    if (turn->may_open_think)
        return then(&b, moe_grammar_repeat(grammar, then(&b, text(&b, MOE_THINK), thought), 0, 1),
                    answer);
    return answer;
}
