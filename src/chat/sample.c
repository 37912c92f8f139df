#include "chat/sample.h"

#include <stdio.h>

#include "base/numbers.h"

moe_slice moe_sample_render(moe_samples *samples, const char *messages, bool thinking,
                            bool generation_prompt) {
    char keywords[128];
    const char *on = thinking ? "true" : "false";
    snprintf(keywords, sizeof keywords,
             "\"enable_thinking\": %s, \"thinking\": %s, \"add_generation_prompt\": %s", on, on,
             generation_prompt ? "true" : "false");
    moe_buffer all = {0};
    moe_buffer_printf(&all, MOE_SAMPLE_QUESTION "%s%s", *messages ? "," : "", messages);
    moe_buffer_truncate(&samples->text, 0);
    if (all.failed)
        moe_fail_memory(samples->probe.error);
    else
        moe_probe_render(&samples->probe, all.data, keywords, &samples->text);
    moe_buffer_free(&all);
    moe_slice text = moe_slice_of(&samples->text), question = moe_slice_text("PROBE_QUESTION");
    const char *found = moe_slice_find_last(text, question);
    return moe_slice_from(text, found ? found + question.length : moe_slice_end(text));
}

moe_slice moe_sample_reply(moe_samples *samples, const char *message) {
    moe_slice text = moe_sample_render(samples, message, true, false);
    return moe_slice_from(text, text.data + moe_shared_start(text, moe_slice_of(&samples->prompt)));
}

moe_slice moe_sample_skip_marks(const moe_chat_format *format, moe_slice text) {
    const char *const marks[] = {format->message_start,   format->reasoning_open,
                                 format->reasoning_close, format->answer_open,
                                 format->answer_close,    format->other_close};
    moe_cursor cursor = {text.data, moe_slice_end(text), .final = true};
    for (size_t i = 0; i < MOE_COUNT(marks);)
        i = moe_mark_read(&cursor, marks[i], NULL) ? 0 : i + 1;
    return moe_slice_from(text, cursor.at);
}

void moe_sample_set(moe_samples *samples, moe_mark mark, moe_slice text) {
    bool fits = text.length < MOE_MARK_SIZE;
    samples->overflowed |= !fits;
    memmove(mark, text.data, fits ? text.length : 0);
    mark[fits ? text.length : 0] = 0;
}

moe_slice moe_first_tag(moe_slice text) {
    const char *end = moe_slice_end(text);
    for (const char *at = text.data; at < end; at++) {
        moe_slice rest = moe_slice_between(at, end);
        const char *close =
            moe_is_tag(rest) ? memchr(at, *at == '<' ? '>' : ']', rest.length) : NULL;
        if (close && !memchr(at + 1, *at, (size_t)(close - at)))
            return moe_slice_between(at, close + 1);
    }
    return (moe_slice){end, 0};
}

moe_slice moe_last_tag(moe_slice text) {
    moe_slice last = {moe_slice_end(text), 0};
    for (moe_slice tag; (tag = moe_first_tag(text)).length;
         text = moe_slice_from(text, moe_slice_end(tag)))
        last = tag;
    return last;
}

// The tag that a cut at `at` would split, or an empty one there.
static moe_slice tag_around(moe_slice text, const char *at) {
    for (moe_slice tag; (tag = moe_first_tag(text)).length && tag.data < at;
         text = moe_slice_from(text, moe_slice_end(tag)))
        if (moe_slice_end(tag) > at)
            return tag;
    return (moe_slice){at, 0};
}

size_t moe_shared_start(moe_slice one, moe_slice other) {
    size_t count = 0, most = moe_min(one.length, other.length);
    while (count < most && one.data[count] == other.data[count])
        count++;
    return moe_min((size_t)(tag_around(one, one.data + count).data - one.data),
                   (size_t)(tag_around(other, other.data + count).data - other.data));
}

size_t moe_shared_end(moe_slice one, moe_slice other) {
    const char *end = moe_slice_end(one), *other_end = moe_slice_end(other);
    size_t count = 0, most = moe_min(one.length, other.length);
    while (count < most && *(end - count - 1) == *(other_end - count - 1))
        count++;
    return moe_min((size_t)(end - moe_slice_end(tag_around(one, end - count))),
                   (size_t)(other_end - moe_slice_end(tag_around(other, other_end - count))));
}
