// Infers the syntax of tool calls. The template writes sample calls; what stays the same from one
// to the next is the marks. A syntax counts only if it then reads a harder sample rightly.
#include "base/numbers.h"
#include "chat/call.h"
#include "chat/sample.h"

#define VALUE "\7" // where a sample's value stands, once its known words are placeholders
#define TEXT "PROBE_VALUE"
#define NUMBER "7531"
#define KEY(number) "\"" MOE_PROBE_KEY "_" number "\": "
#define ONE_TEXT "{" KEY("1") "\"" TEXT "\"}"

static const char HARD_ARGUMENTS[] = "{" KEY("1") "\"two words\", " KEY("3") "12, " KEY(
    "4") "true, " KEY("5") "[1, 2], " KEY("6") "{\"n\": 3}}";

typedef struct {
    moe_samples *samples;
    moe_call_syntax *syntax;
    bool quotes_arguments;  // the template takes them only as a string of JSON
    moe_buffer pattern;     // the last sample, with placeholders
    moe_mark before, after; // the arguments of a call that stands alone, to the ends of the reply
} inferrer;

static const char *find(moe_slice text, const char *word) {
    return moe_slice_find(text, moe_slice_text(word));
}

static void set(inferrer *in, moe_mark mark, moe_slice text) {
    moe_sample_set(in->samples, mark, text);
}

// What the model would write for so many calls with these arguments.
static moe_slice write_calls(inferrer *in, size_t count, const char *arguments) {
    moe_buffer message = {0}, calls = {0}, spelled = {0};
    if (in->quotes_arguments)
        moe_chat_quote(&spelled, moe_slice_text(arguments));
    else
        moe_buffer_text(&spelled, arguments);
    for (size_t i = 0; i < count; i++)
        moe_buffer_printf(&calls, "%s" MOE_PROBE_CALL("%zu", MOE_PROBE_TOOL, "%s"), i ? "," : "", i,
                          moe_slice_of(&spelled).data);
    moe_buffer_printf(&message, MOE_PROBE_CALLS("", "", "%s"), moe_slice_of(&calls).data);
    if (message.failed || calls.failed || spelled.failed)
        moe_fail_memory(in->samples->probe.error);
    moe_slice reply = moe_sample_reply(in->samples, moe_slice_of(&message).data);
    moe_buffer_free(&message);
    moe_buffer_free(&calls);
    moe_buffer_free(&spelled);
    return moe_sample_skip_marks(in->samples->format, reply);
}

static moe_slice write_pattern(inferrer *in, size_t count, const char *arguments) {
    static const struct {
        const char *word, *placeholder;
        size_t suffix;
    } words[] = {{MOE_PROBE_TOOL, MOE_NAME, 0},
                 {MOE_PROBE_KEY, MOE_KEY, 2},
                 {MOE_PROBE_ID, MOE_ID, 1},
                 {TEXT, VALUE, 0},
                 {NUMBER, VALUE, 0}};
    moe_slice text = write_calls(in, count, arguments);
    moe_buffer_truncate(&in->pattern, 0);
    for (const char *at = text.data, *end = moe_slice_end(text); at < end;) {
        size_t i = 0;
        while (i < MOE_COUNT(words) && strncmp(at, words[i].word, strlen(words[i].word)) != 0)
            i++;
        bool counts = *at >= '0' && *at <= '2' && at > text.data && !moe_is_word_byte(at[-1]) &&
                      !moe_is_word_byte(at[1]);
        bool known = i < MOE_COUNT(words);
        moe_buffer_append(&in->pattern, known ? words[i].placeholder : counts ? MOE_INDEX : at, 1);
        at += known ? moe_min(strlen(words[i].word) + words[i].suffix, (size_t)(end - at)) : 1;
    }
    return moe_slice_of(&in->pattern);
}

// {"KEY": "VALUE"}, wherever the text has it.
static moe_slice find_json_arguments(moe_slice text) {
    for (const char *at = text.data; (at = find(moe_slice_from(text, at), "{")); at++) {
        moe_cursor cursor = {at, moe_slice_end(text), .final = true};
        bool found = true;
        for (const char *byte = "{\"" MOE_KEY "\":\"" VALUE "\"}"; found && *byte; byte++) {
            moe_cursor_blanks(&cursor);
            found = moe_cursor_byte(&cursor, *byte);
        }
        if (found)
            return moe_slice_between(at, cursor.at);
    }
    return (moe_slice){text.data, 0};
}

static void set_joined(inferrer *in, moe_mark mark, moe_slice first, moe_slice second) {
    moe_buffer joined = {0};
    moe_buffer_append(&joined, first.data, first.length);
    moe_buffer_append(&joined, second.data, second.length);
    in->pattern.failed |= joined.failed;
    set(in, mark, moe_slice_of(&joined));
    moe_buffer_free(&joined);
}

// From two arguments of one call, and then from one that is a number.
static bool infer_tags(inferrer *in) {
    moe_call_syntax *syntax = in->syntax;
    moe_slice text = write_pattern(in, 1, "{" KEY("1") "\"" TEXT "\", " KEY("2") "\"" TEXT "\"}");
    const char *key = find(text, MOE_KEY), *value = find(text, VALUE);
    const char *last_value = moe_slice_find_last(text, moe_slice_text(VALUE));
    const char *last_key =
        value ? moe_slice_find_last(moe_slice_between(value, last_value), moe_slice_text(MOE_KEY))
              : NULL;
    if (!key || !last_key || key > value)
        return false;
    // These end with the key, so that a tag which holds it counts as one.
    moe_slice lead = moe_slice_between(text.data, value),
              middle = moe_slice_between(value + 1, last_value);
    moe_slice rest = moe_slice_from(text, last_value + 1);
    size_t closing = moe_min(moe_shared_start(middle, rest), (size_t)(last_key - middle.data));
    set(in, syntax->text_close, (moe_slice){middle.data, closing});
    middle = moe_slice_from(middle, middle.data + closing);
    size_t opening = moe_shared_end(lead, middle);
    if (opening < (size_t)(value - key))
        return false;
    set(in, syntax->text_open, (moe_slice){value - opening, opening});
    set(in, syntax->separator, (moe_slice){middle.data, middle.length - opening});
    set(in, in->before, (moe_slice){lead.data, lead.length - opening});
    set(in, in->after, moe_slice_from(rest, rest.data + closing));

    text = write_pattern(in, 1, "{" KEY("3") NUMBER "}");
    size_t before = strlen(in->before), after = strlen(in->after);
    if (!(value = find(text, VALUE)) || value < text.data + before ||
        (size_t)(moe_slice_end(text) - value) <= after)
        return false;
    moe_slice open = moe_slice_between(text.data + before, value);
    set(in, syntax->json_close, moe_slice_between(value + 1, moe_slice_end(text) - after));
    const char *type = find(open, "number") ? "number" : "integer", *typed = find(open, type);
    set(in, syntax->json_open, open);
    if (typed) {
        set_joined(in, syntax->json_open, moe_slice_between(open.data, typed),
                   moe_slice_text(MOE_TYPE));
        set_joined(in, syntax->json_open, moe_slice_text(syntax->json_open),
                   moe_slice_from(open, typed + strlen(type)));
    }
    // A quote is what only a string has, on both sides.
    size_t plain = strlen(syntax->json_open);
    const char *quote = syntax->text_open + moe_min(plain, strlen(syntax->text_open));
    if (strncmp(syntax->text_open, syntax->json_open, plain) == 0 &&
        strncmp(syntax->text_close, quote, strlen(quote)) == 0)
        set(in, syntax->quote, moe_slice_text(quote));
    syntax->cdata = find(write_calls(in, 1, "{" KEY("1") "\"<a>\\n&\"}"), "<![CDATA[");
    return *moe_mark_trimmed(syntax->text_close).data;
}

// What lies between the arguments of one call and those of the next; false if there is only one.
static bool find_middle(inferrer *in, moe_mark middle) {
    moe_slice text = write_pattern(in, 2, ONE_TEXT);
    const char *value = find(text, VALUE);
    const char *second = value ? find(moe_slice_from(text, value + 1), VALUE) : NULL;
    if (!second)
        return false;
    const char *start = value + 1 + strlen(in->syntax->text_close);
    const char *end = second - strlen(in->syntax->text_open);
    if (in->syntax->form == MOE_CALL_JSON) {
        start = moe_slice_end(find_json_arguments(text));
        end = find_json_arguments(moe_slice_from(text, start)).data;
    }
    if (start > end)
        return false;
    set(in, middle, moe_slice_between(start, end));
    return true;
}

static size_t count_parts(const char *mark) {
    size_t count = 0;
    while (moe_mark_next_part(&mark).length)
        count++;
    return count;
}

// Cuts off the end of the turn, which may be another one after calls than after an answer.
static moe_slice without_turn_end(inferrer *in, moe_slice text) {
    moe_slice turn_end = moe_slice_of(&in->samples->turn_end);
    const char *end = moe_slice_find(text, turn_end);
    end = end ? end : moe_slice_find(text, moe_first_tag(turn_end));
    return moe_slice_between(text.data, end ? end : moe_slice_end(text));
}

// What ends a run closes what began it, part for part. Any tag after that ends the turn.
static void set_last(inferrer *in, moe_slice text) {
    moe_call_syntax *syntax = in->syntax;
    set(in, syntax->last, without_turn_end(in, text));
    const char *rest = syntax->last, *end = rest;
    for (size_t i = count_parts(syntax->first); i && moe_mark_trimmed(rest).length; i--)
        end = moe_slice_end(moe_mark_next_part(&rest));
    set(in, in->samples->format->end_tokens[1], moe_first_tag(moe_slice_text(end)));
    syntax->last[end - syntax->last] = 0;
}

static void infer_run(inferrer *in) {
    moe_call_syntax *syntax = in->syntax;
    moe_mark joint = "";
    moe_slice before = moe_slice_text(in->before), after = moe_slice_text(in->after);
    if (!find_middle(in, joint)) {
        syntax->one_call = !*syntax->between;
        set(in, syntax->head, before);
        after = without_turn_end(in, after);
        while (after.length && moe_is_blank(moe_slice_end(after)[-1]))
            after.length--;
        set(in, syntax->tail, after);
        return;
    }
    moe_slice middle = moe_slice_text(joint);
    size_t closing = moe_shared_start(middle, after);
    while (closing && moe_is_blank(middle.data[closing - 1]))
        closing--;
    middle = moe_slice_from(middle, middle.data + closing);
    size_t opening = moe_shared_end(before, middle);
    while (opening && moe_is_blank(*(moe_slice_end(middle) - opening)))
        opening--;
    set(in, syntax->tail, (moe_slice){after.data, closing});
    set(in, syntax->between, (moe_slice){middle.data, middle.length - opening});
    set(in, syntax->first, (moe_slice){before.data, before.length - opening});
    set(in, syntax->head, (moe_slice){moe_slice_end(before) - opening, opening});
    set_last(in, moe_slice_from(after, after.data + closing));
}

// The key of the JSON member whose value begins at `value`.
static moe_slice key_before(const char *start, const char *value) {
    moe_slice text = moe_slice_between(start, value), quote = moe_slice_text("\"");
    const char *open = moe_mark_drop_ending(&text, ":") && moe_mark_drop_ending(&text, "\"")
                           ? moe_slice_find_last(text, quote)
                           : NULL;
    return open ? moe_slice_from(text, open + 1) : moe_slice_text("");
}

// A call whose name is a member of the object around its arguments, and is nowhere else.
static bool find_object(inferrer *in) {
    moe_call_syntax *syntax = in->syntax;
    const char *brace = strrchr(syntax->head, '{'), *end = strchr(syntax->tail, '}');
    if (!brace || !end || find(moe_slice_between(syntax->head, brace), MOE_NAME))
        return false;
    const char *holder = strstr(brace, MOE_NAME) ? brace : syntax->tail;
    const char *name = strstr(holder, "\"" MOE_NAME "\"");
    moe_slice name_key = name ? key_before(holder, name) : moe_slice_text("");
    if (!name_key.length)
        return false;
    set(in, syntax->name_key, name_key);
    set(in, syntax->arguments_key, key_before(brace, brace + strlen(brace)));
    set(in, syntax->open, moe_slice_between(syntax->head, brace));
    set(in, syntax->head, moe_slice_text(brace));
    set(in, syntax->close, moe_slice_text(end + 1));
    set(in, syntax->tail, moe_slice_between(syntax->tail, end + 1));
    syntax->form = MOE_CALL_OBJECT;
    return true;
}

// Tags before the one that holds the name can be left out.
static void split_head(inferrer *in) {
    moe_call_syntax *syntax = in->syntax;
    const char *tag = moe_slice_find_last(
        (moe_slice){syntax->head, strcspn(syntax->head, MOE_NAME MOE_ID)}, moe_slice_text("<"));
    if (!tag)
        return;
    set(in, syntax->open, moe_slice_between(syntax->head, tag));
    set(in, syntax->head, moe_slice_text(tag));
}

static bool reads_hard_sample(inferrer *in) {
    moe_error *error = in->samples->probe.error;
    moe_slice text = write_calls(in, 1, HARD_ARGUMENTS);
    moe_cursor cursor = {text.data, moe_slice_end(text), .final = true};
    moe_call_context context = {
        in->syntax, moe_json_take(moe_probe_tools, strlen(moe_probe_tools), &(size_t){0}, error),
        .finished = true};
    moe_call call = {0};
    json_object *given = moe_json_take(HARD_ARGUMENTS, strlen(HARD_ARGUMENTS), &(size_t){0}, error);
    json_object *read = NULL;
    if (moe_call_read(&context, &cursor, MOE_BEFORE_TEXT, &call) && call.tool)
        read = moe_json_take(moe_slice_of(&call.arguments).data, call.arguments.length,
                             &(size_t){0}, error);
    in->pattern.failed |= call.name.failed || call.arguments.failed;
    bool right = read && json_object_equal(read, given);
    moe_call_free(&call);
    json_object_put(read);
    json_object_put(given);
    json_object_put(context.tools);
    return right;
}

static bool infer_syntax(inferrer *in) {
    moe_call_syntax *syntax = in->syntax;
    moe_slice text = moe_slice_of(&in->pattern), arguments = find_json_arguments(text);
    syntax->form = arguments.length ? MOE_CALL_JSON : MOE_CALL_TAGS;
    set(in, in->before, moe_slice_between(text.data, arguments.data));
    set(in, in->after,
        moe_slice_from(text, arguments.length ? moe_slice_end(arguments) : moe_slice_end(text)));
    if (!arguments.length && !infer_tags(in))
        return false;
    infer_run(in);
    if (!arguments.length || !find_object(in))
        split_head(in);
    size_t blanks = strspn(syntax->first, " \n");
    set(in, syntax->gap, blanks ? (moe_slice){syntax->first, blanks} : moe_slice_text("\n"));
    set(in, syntax->first, moe_slice_text(syntax->first + blanks));
    return !in->samples->overflowed && reads_hard_sample(in);
}

static bool shows_a_call(inferrer *in) {
    moe_slice text = write_pattern(in, 1, ONE_TEXT);
    return find(text, MOE_NAME) && find(text, VALUE);
}

moe_call_support moe_infer_calls(moe_samples *samples) {
    inferrer in = {samples, &samples->format->calls, .quotes_arguments = false};
    samples->overflowed = false;
    bool shown = shows_a_call(&in);
    if (!shown) {
        in.quotes_arguments = true;
        shown = shows_a_call(&in);
    }
    bool inferred = shown && infer_syntax(&in);
    if (in.pattern.failed)
        moe_fail_memory(samples->probe.error);
    moe_buffer_free(&in.pattern);
    if (inferred)
        return MOE_CALLS_OWN;
    in.syntax->form = MOE_CALL_UNKNOWN;
    *samples->format->end_tokens[1] = 0;
    return shown ? MOE_CALLS_UNREADABLE : MOE_CALLS_TAUGHT;
}
