#include "chat/rules.h"

#include "base/numbers.h"
#include "chat/parameters.h"

typedef struct {
    moe_grammar *grammar;
    const moe_chat_format *format;
    const moe_call_syntax *syntax;
    moe_error *error;
    moe_mark_fields fields;    // of the call and the argument at hand
    moe_strictness strictness; // of that call's tool
} builder;

static moe_rule bytes(builder *b, moe_slice literal) {
    return moe_grammar_literal(b->grammar, literal.data, literal.length);
}

static moe_rule text(builder *b, const char *literal) {
    return bytes(b, moe_slice_text(literal));
}

static moe_rule then(builder *b, moe_rule first, moe_rule second) {
    return moe_grammar_sequence(b->grammar, first, second);
}

static moe_rule either(builder *b, moe_rule one, moe_rule other) {
    return moe_grammar_choice(b->grammar, one, other);
}

static moe_rule maybe(builder *b, moe_rule rule) {
    return rule == MOE_RULE_EMPTY ? rule : moe_grammar_repeat(b->grammar, rule, 0, 1);
}

static moe_rule run_of(builder *b, const char *set, size_t least, size_t most) {
    moe_rule any = MOE_RULE_NOTHING;
    for (; *set; set++)
        any = either(b, any, bytes(b, (moe_slice){set, 1}));
    return moe_grammar_repeat(b->grammar, any, least, most);
}

static moe_rule one_of(builder *b, json_object *strings) {
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t i = 0; i < moe_json_length(strings); i++)
        rule = either(b, rule, bytes(b, moe_chat_string(json_object_array_get_idx(strings, i))));
    return rule;
}

static moe_rule placeholder_rule(builder *b, char placeholder) {
    static const char *const types[] = {"number", "boolean", "null", "array", "object"};
    if (placeholder == *MOE_NAME || placeholder == *MOE_KEY)
        return bytes(b, placeholder == *MOE_NAME ? b->fields.name : b->fields.key);
    if (placeholder == *MOE_INDEX)
        return run_of(b, "0123456789", 1, 5);
    if (placeholder == *MOE_ID)
        return run_of(b, "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-", 1, 40);
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t i = 0; i < MOE_COUNT(types); i++)
        rule = either(b, rule, text(b, types[i]));
    return rule;
}

static moe_rule mark(builder *b, const char *pattern) {
    size_t fixed = strcspn(pattern, MOE_NAME MOE_KEY MOE_ID MOE_INDEX MOE_TYPE);
    moe_rule start = bytes(b, (moe_slice){pattern, fixed});
    return pattern[fixed]
               ? then(b, start,
                      then(b, placeholder_rule(b, pattern[fixed]), mark(b, pattern + fixed + 1)))
               : start;
}

static moe_rule between(builder *b, const char *before, moe_rule rule, const char *after) {
    return then(b, mark(b, before), then(b, rule, mark(b, after)));
}

// Any text, up to and with the mark. It ends at the bare tag, which is what the reader looks for.
static moe_rule through(builder *b, const char *pattern) {
    moe_buffer closing = {0};
    moe_mark_write(&closing, pattern, &b->fields);
    if (closing.failed)
        moe_fail_memory(b->error);
    moe_slice tag = moe_slice_trim(moe_slice_of(&closing));
    moe_rule rule =
        then(b, moe_grammar_through(b->grammar, tag.data, tag.length), text(b, moe_slice_end(tag)));
    moe_buffer_free(&closing);
    return rule;
}

// Must agree with read_argument in tagged_arguments.c.
static moe_rule value_rule(builder *b, json_object *root, json_object *schema) {
    const moe_call_syntax *s = b->syntax;
    moe_spelling spelling = moe_parameter_spelling(schema);
    // Quotes of one byte are Python's, and need the escapes that JSON has.
    if (spelling == MOE_SPELL_JSON || strlen(s->quote) == 1)
        return between(b, s->json_open, moe_grammar_json(b->grammar, schema, root, b->strictness),
                       s->json_close);
    if (spelling == MOE_SPELL_TEXT)
        return then(b, mark(b, s->text_open), through(b, s->text_close));
    return between(b, s->text_open, one_of(b, moe_json_get(schema, "enum")), s->text_close);
}

// The arguments so far: with one or more, and with none, which is possible until one is required.
typedef struct {
    moe_rule some;
    bool may_be_none;
} argument_list;

static void add_argument(builder *b, argument_list *list, json_object *root, const char *key,
                         json_object *schema, bool required) {
    b->fields.key = moe_slice_text(key);
    if (!moe_is_call_name(b->fields.key)) {
        if (required && b->strictness == MOE_STRICT)
            moe_fail(b->error, MOE_ERROR_ARGUMENT, "this model cannot spell the argument '%.80s'",
                     key);
        return;
    }
    moe_rule argument = value_rule(b, root, schema);
    moe_rule later = then(b, text(b, b->syntax->separator), argument);
    list->some = either(b, then(b, list->some, required ? later : maybe(b, later)),
                        list->may_be_none ? argument : MOE_RULE_NOTHING);
    list->may_be_none &= !required;
}

static bool is_required(json_object *required, const char *key) {
    for (size_t i = 0; i < moe_json_length(required); i++)
        if (moe_chat_says(json_object_array_get_idx(required, i), key))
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
    if (other && b->strictness == MOE_STRICT)
        moe_fail(b->error, MOE_ERROR_ARGUMENT,
                 "'%.40s' cannot be enforced on a tool's parameters in this model's syntax", other);
    bool listed = json_object_is_type(properties, json_type_object);
    if (moe_json_length(required) > MOE_MAX_CHOICES ||
        (listed && json_object_object_length(properties) > MOE_MAX_CHOICES))
        moe_fail(b->error, MOE_ERROR_ARGUMENT, "a tool has more than %d parameters; give it fewer",
                 MOE_MAX_CHOICES);
    if (moe_failed(b->error))
        return MOE_RULE_NOTHING;
    argument_list list = {MOE_RULE_NOTHING, true};
    if (listed) {
        json_object_object_foreach(properties, key, schema) {
            add_argument(b, &list, root, key, schema, is_required(required, key));
        }
    }
    for (size_t i = 0; i < moe_json_length(required); i++) {
        const char *key = moe_chat_string(json_object_array_get_idx(required, i)).data;
        if (!moe_json_get(properties, key))
            add_argument(b, &list, root, key, moe_json_get(root, "additionalProperties"), true);
    }
    return list.may_be_none ? either(b, list.some, MOE_RULE_EMPTY) : list.some;
}

static json_object *take_tool(builder *b, json_object *tools, size_t index) {
    json_object *function = moe_chat_function(json_object_array_get_idx(tools, index));
    b->fields.name = moe_chat_string(moe_json_get(function, "name"));
    b->strictness = moe_chat_is_strict(function) ? MOE_STRICT : MOE_LENIENT;
    return function;
}

static moe_rule arguments_rule(builder *b, json_object *function) {
    json_object *root = moe_json_get(function, "parameters");
    return b->syntax->form == MOE_CALL_TAGS ? tags_rule(b, root)
           : root ? moe_grammar_object(b->grammar, root, root, b->strictness)
                  : text(b, "{}");
}

static moe_rule run_rule(builder *b, const moe_reply_options *options) {
    const moe_call_syntax *s = b->syntax;
    moe_rule call = MOE_RULE_NOTHING;
    for (size_t i = 0; i < moe_json_length(options->tools); i++) {
        json_object *function = take_tool(b, options->tools, i);
        if (!options->named || function == options->named)
            call = either(b, call, between(b, s->head, arguments_rule(b, function), s->tail));
    }
    call = between(b, s->open, call, s->close);
    moe_rule more = moe_grammar_repeat(b->grammar, then(b, mark(b, s->between), call), 0,
                                       options->single_call || s->one_call ? 0 : MOE_UNBOUNDED);
    // What ends a run may be a stop token, which no rule can spell.
    return then(b, then(b, mark(b, s->first), then(b, call, more)), maybe(b, mark(b, s->last)));
}

static moe_rule content_rule(builder *b, const moe_reply_options *options) {
    moe_slice regex = moe_chat_string(options->regex);
    return options->regex     ? moe_grammar_regex(b->grammar, regex.data, regex.length)
           : options->choices ? one_of(b, options->choices)
           : options->schema
               ? moe_grammar_json(b->grammar, options->schema, options->schema, MOE_STRICT)
               : moe_grammar_object(b->grammar, NULL, NULL, MOE_STRICT);
}

static moe_rule answer_rule(builder *b, const moe_chat_turn *turn) {
    const moe_reply_options *options = &turn->options;
    const moe_chat_format *format = b->format;
    bool opened = turn->reader.reading.thinking == MOE_ANSWERING;
    moe_rule open = opened ? MOE_RULE_EMPTY : mark(b, format->answer_open);
    moe_rule content =
        options->must_call ? MOE_RULE_NOTHING : then(b, open, content_rule(b, options));
    if (!options->tools)
        return content;
    moe_rule no_text = *format->answer_close && !*format->message_start
                           ? then(b, open, mark(b, format->answer_close))
                           : MOE_RULE_EMPTY;
    moe_rule gap = *format->answer_close ? MOE_RULE_EMPTY : maybe(b, text(b, b->syntax->gap));
    moe_rule calls = then(b, gap, run_rule(b, options));
    return either(b, content, then(b, opened ? no_text : maybe(b, no_text), calls));
}

static builder builder_for(const moe_chat_turn *turn, moe_grammar *grammar, moe_error *error) {
    const moe_chat_format *format = turn->reader.reading.format;
    return (builder){grammar, format, &format->calls, error, .strictness = MOE_STRICT};
}

moe_rule moe_chat_reply_rule(const moe_chat_turn *turn, moe_grammar *grammar, moe_error *error) {
    builder b = builder_for(turn, grammar, error);
    moe_rule answer = answer_rule(&b, turn), start = mark(&b, b.format->message_start);
    bool thinking = turn->reader.reading.thinking == MOE_THINKING;
    moe_rule first = turn->starts_message ? start : MOE_RULE_EMPTY;
    if (!thinking && !turn->may_open_reasoning)
        return then(&b, first, answer);
    moe_rule thought = then(&b, through(&b, b.format->reasoning_close),
                            *b.format->message_start ? start : run_of(&b, "\n", 0, 2));
    if (!thinking)
        thought = maybe(&b, then(&b, mark(&b, b.format->reasoning_open), thought));
    return then(&b, first, then(&b, thought, answer));
}

// With white space left to the model where the mark has some, and after a bracket.
static moe_rule loose_mark(builder *b, const char *pattern, moe_rule blanks) {
    moe_rule rule = MOE_RULE_EMPTY;
    for (const char *at = pattern; *at; at++) {
        if (!moe_is_blank(*at))
            rule = then(b, rule, mark(b, (char[]){*at, 0}));
        bool opens = *at == '{' || (*at == '[' && !moe_is_tag(moe_slice_text(at)));
        if ((opens || moe_is_blank(*at)) && !moe_is_blank(at[1]))
            rule = then(b, rule, blanks);
    }
    return rule;
}

moe_rule moe_chat_strict_rule(const moe_chat_turn *turn, moe_grammar *grammar, moe_error *error) {
    builder b = builder_for(turn, grammar, error);
    const moe_call_syntax *s = b.syntax;
    json_object *tools = turn->options.tools;
    moe_rule blanks = run_of(&b, " \n", 0, 8),
             anything = maybe(&b, through(&b, MOE_STRICT_SEPARATOR));
    moe_rule heads = MOE_RULE_NOTHING, rule = MOE_RULE_NOTHING;
    for (size_t i = 0; i < moe_json_length(tools); i++) {
        json_object *function = take_tool(&b, tools, i);
        moe_rule rest = anything;
        if (b.strictness == MOE_STRICT) {
            moe_rule end =
                s->form == MOE_CALL_TAGS ? mark(&b, s->tail)
                : s->form == MOE_CALL_OBJECT
                    ? then(&b, blanks, bytes(&b, (moe_slice){moe_mark_trimmed(s->tail).data, 1}))
                    : MOE_RULE_EMPTY;
            moe_rule name = then(&b, bytes(&b, b.fields.name), text(&b, MOE_STRICT_SEPARATOR));
            rest = then(&b, arguments_rule(&b, function), then(&b, end, anything));
            rule = either(&b, rule, then(&b, name, then(&b, blanks, rest)));
        }
        heads = either(&b, heads, then(&b, loose_mark(&b, s->head, blanks), rest));
    }
    moe_rule first =
        either(&b, loose_mark(&b, s->first, blanks), loose_mark(&b, s->other_first, blanks));
    moe_rule opening = then(&b, maybe(&b, first), maybe(&b, loose_mark(&b, s->open, blanks)));
    return either(&b, rule, then(&b, text(&b, MOE_STRICT_SEPARATOR), then(&b, opening, heads)));
}
