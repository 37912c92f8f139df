#include "chat/special_token_escape.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

#include "chat/call_marks.h"

// The secret is followed by a number: 0 after the first character of a spelling, or else one more
// than a reply's index.
enum { NUMBER_DIGITS = 9 };

bool moe_random_text(char *text, size_t size, const char *alphabet, moe_error *error) {
    if (getentropy(text, size) != 0)
        return moe_fail(error, MOE_ERROR_IO, "the system gives no random bytes (getentropy)");
    for (size_t i = 0; i + 1 < size; i++)
        text[i] = alphabet[(unsigned char)text[i] % strlen(alphabet)];
    text[size - 1] = 0;
    return true;
}

bool moe_token_escape_begin(moe_token_escape *escape, const moe_tokenizer *tokenizer,
                            const moe_call_syntax *syntax, moe_error *error) {
    // Its first digit comes nowhere else in it, so digits before a sentinel cannot shift it.
    *escape = (moe_token_escape){.tokenizer = tokenizer, .syntax = syntax, .secret = "9"};
    return moe_random_text(escape->secret + 1, sizeof escape->secret - 1, "01234567", error);
}

void moe_token_escape_free(moe_token_escape *escape) {
    for (size_t i = 0; i < escape->reply_count; i++)
        free(escape->replies[i].reply);
    free(escape->replies);
}

static void put_sentinel(const moe_token_escape *escape, size_t number, moe_buffer *out) {
    moe_buffer_printf(out, "%s%0*zu", escape->secret, NUMBER_DIGITS, number);
}

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

static void protect_text(const moe_token_escape *escape, moe_slice text, moe_buffer *out) {
    size_t done = 0;
    for (size_t at = 0; at < text.length && !out->failed;) {
        if (!moe_tokenizer_begins_control(escape->tokenizer, text.data + at, text.length - at)) {
            at++;
            continue;
        }
        while (++at < text.length && continues_character(text.data[at]))
            continue;
        moe_buffer_append(out, text.data + done, at - done);
        put_sentinel(escape, 0, out);
        done = at;
    }
    moe_buffer_append(out, text.data + done, text.length - done);
}

// NULL for null too.
static json_object *protect(const moe_token_escape *escape, json_object *value, bool *failed) {
    moe_buffer text = {0};
    json_object *copy;
    if (json_object_is_type(value, json_type_string)) {
        protect_text(escape, moe_chat_string(value), &text);
        copy = text.failed || text.length > INT32_MAX
                   ? NULL
                   : json_object_new_string_len(text.data, (int)text.length);
    } else if (json_object_is_type(value, json_type_array)) {
        copy = json_object_new_array();
        for (size_t i = 0; copy && !*failed && i < moe_json_length(value); i++) {
            json_object *item = protect(escape, json_object_array_get_idx(value, i), failed);
            if ((*failed |= json_object_array_add(copy, item) != 0) && i == moe_json_length(copy))
                json_object_put(item);
        }
    } else if (json_object_is_type(value, json_type_object)) {
        copy = json_object_new_object();
        json_object_object_foreach(value, key, member) {
            moe_buffer_truncate(&text, 0);
            protect_text(escape, (moe_slice){key, strlen(key)}, &text);
            json_object *item = protect(escape, member, failed);
            if (!copy || text.failed || json_object_object_add(copy, text.data, item) != 0) {
                json_object_put(item);
                *failed = true;
            }
        }
    } else {
        return json_object_get(value);
    }
    *failed |= !copy;
    moe_buffer_free(&text);
    return copy;
}

json_object *moe_token_escape_protect(const moe_token_escape *escape, json_object *value,
                                      moe_error *error) {
    bool failed = false;
    json_object *copy = protect(escape, value, &failed);
    if (!failed)
        return copy;
    json_object_put(copy);
    moe_fail_memory(error);
    return NULL;
}

void moe_token_escape_follow_reply(moe_token_escape *escape, moe_recalled_reply reply,
                                   moe_buffer *content) {
    if (moe_reserve(&escape->replies, &escape->reply_capacity, escape->reply_count + 1,
                    sizeof reply)) {
        escape->replies[escape->reply_count++] = reply;
        put_sentinel(escape, escape->reply_count, content);
    } else {
        free(reply.reply);
        content->failed = true;
    }
}

typedef struct {
    const moe_tokenizer *tokenizer;
    moe_buffer *text;
    moe_token_list *tokens;
    moe_error *error;
    size_t encoded;       // of the text
    moe_text_span *plain; // counted from there
    size_t plain_count, plain_capacity;
} resolver;

static bool encode_rest(resolver *r) {
    moe_encode_options options = {
        .continues = r->encoded > 0, .plain = r->plain, .plain_count = r->plain_count};
    size_t start = r->encoded;
    r->encoded = r->text->length;
    r->plain_count = 0;
    return (!r->text->failed || moe_fail_memory(r->error)) &&
           moe_tokenizer_encode(r->tokenizer, r->text->data + start, r->encoded - start, &options,
                                r->tokens, r->error);
}

static bool note_plain(resolver *r) {
    size_t end = r->text->length - r->encoded, start = end;
    size_t floor = r->plain_count ? r->plain[r->plain_count - 1].end : 0;
    while (start > floor && continues_character(r->text->data[r->encoded + --start]))
        continue;
    if (!moe_reserve(&r->plain, &r->plain_capacity, r->plain_count + 1, sizeof *r->plain))
        return moe_fail_memory(r->error);
    r->plain[r->plain_count++] = (moe_text_span){start, end};
    return true;
}

// Only if the prompt so far is the one that the reply followed. A model that was trained without
// the reasoning of earlier turns is not shown it.
static bool can_repeat(const resolver *r, moe_recalled_reply recalled) {
    const moe_past_reply *reply = recalled.reply;
    const moe_buffer *text = r->text;
    size_t stem = reply->stem_length;
    return stem >= r->encoded && stem <= text->length &&
           XXH3_64bits(text->data, stem) == reply->stem_hash &&
           (recalled.current || memmem(text->data + stem, text->length - stem,
                                       reply->reasoning.data, reply->reasoning.length));
}

static bool append_reply(resolver *r, const moe_past_reply *reply) {
    moe_token_list *tokens = r->tokens;
    size_t count = reply->ids.length / sizeof *tokens->ids;
    while (r->plain_count && r->encoded + r->plain[r->plain_count - 1].end > reply->stem_length)
        r->plain_count--;
    moe_buffer_truncate(r->text, reply->stem_length);
    moe_buffer_append(r->text, reply->opening.data, reply->opening.length);
    if (!encode_rest(r))
        return false;
    moe_buffer_append(r->text, reply->text.data, reply->text.length);
    if (!count)
        return encode_rest(r);
    if (!moe_reserve(&tokens->ids, &tokens->capacity, tokens->count + count, sizeof *tokens->ids))
        return moe_fail_memory(r->error);
    memcpy(tokens->ids + tokens->count, reply->ids.data, reply->ids.length);
    tokens->count += count;
    r->encoded = r->text->length;
    return true;
}

// Puts the reply in place of what the template made of it, which ends where its calls do.
static bool repeat(resolver *r, const moe_call_syntax *syntax, const moe_past_reply *reply) {
    moe_slice ending = moe_call_ending(syntax, true), text = moe_slice_of(r->text);
    const char *found = moe_slice_find_last(
        moe_slice_between(text.data + reply->stem_length, moe_slice_end(text)), ending);
    if (!found)
        return true;
    moe_slice after = moe_slice_between(found + ending.length, moe_slice_end(text));
    if (r->plain_count && text.data + r->encoded + r->plain[r->plain_count - 1].end > after.data)
        return true;
    if (moe_slice_find(after, reply->trailer) == after.data)
        after = moe_slice_between(after.data + reply->trailer.length, moe_slice_end(after));
    moe_buffer rest = {0};
    moe_buffer_text(&rest, reply->run_open ? syntax->last : "");
    moe_buffer_append(&rest, after.data, after.length);
    bool repeated = rest.failed ? moe_fail_memory(r->error) : append_reply(r, reply);
    moe_buffer_append(r->text, rest.data, rest.length);
    moe_buffer_free(&rest);
    return repeated;
}

bool moe_token_escape_resolve(const moe_token_escape *escape, const moe_buffer *rendered,
                              moe_buffer *text, moe_token_list *tokens, moe_error *error) {
    resolver r = {escape->tokenizer, text, tokens, error, .encoded = 0};
    const char *at = rendered->length ? rendered->data : "", *end = at + rendered->length;
    size_t secret = strlen(escape->secret);
    bool ok = true;
    for (const char *sentinel;
         ok && (sentinel = memmem(at, (size_t)(end - at), escape->secret, secret));) {
        moe_buffer_append(text, at, (size_t)(sentinel - at));
        size_t number = 0;
        at = sentinel + secret;
        for (int i = 0; i < NUMBER_DIGITS && *at >= '0' && *at <= '9'; i++)
            number = number * 10 + (size_t)(*at++ - '0');
        if (text->failed)
            ok = moe_fail_memory(error);
        else if (!number)
            ok = note_plain(&r);
        else if (number <= escape->reply_count && can_repeat(&r, escape->replies[number - 1]))
            ok = repeat(&r, escape->syntax, escape->replies[number - 1].reply);
    }
    moe_buffer_append(text, at, (size_t)(end - at));
    ok = ok && encode_rest(&r);
    free(r.plain);
    return ok;
}
