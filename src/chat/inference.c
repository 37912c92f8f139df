// Infers the marks of reasoning, answers and turns, and puts a template's format together.
#include "chat/inference.h"

#include <ctype.h>

#include "chat/sample.h"

#define ANSWER(reasoning)                                                  \
    "{\"role\": \"assistant\", \"reasoning_content\": \"" reasoning "\", " \
    "\"content\": \"" MOE_SAMPLE_ANSWER "\"}"

static const char *find(moe_slice text, const char *word) {
    return moe_slice_find(text, moe_slice_text(word));
}

// The tags on either side of the reasoning, if the model is to write the first or the prompt does.
static bool find_shown_reasoning(moe_samples *samples, const char *message, const char *next) {
    moe_slice reply = moe_sample_reply(samples, message), whole = moe_slice_of(&samples->text);
    const char *start = find(reply, MOE_SAMPLE_REASONING);
    const char *after = start ? find(moe_slice_from(reply, start), next) : NULL;
    if (!after)
        return false;
    const char *end = start + strlen(MOE_SAMPLE_REASONING);
    moe_slice open = moe_last_tag(moe_slice_between(whole.data, start));
    moe_slice close = moe_first_tag(moe_slice_between(end, after));
    // Marks that are no tags are all that lies around the reasoning.
    if (!close.length && strcmp(next, MOE_SAMPLE_ANSWER) == 0) {
        open = moe_slice_trim(moe_slice_between(reply.data, start));
        close = moe_slice_trim(moe_slice_between(end, after));
    }
    if (!open.length || !close.length || moe_slice_trim(moe_slice_between(end, close.data)).length)
        return false;
    moe_chat_format *format = samples->format;
    moe_sample_set(samples, format->reasoning_open, moe_slice_between(open.data, start));
    moe_sample_set(samples, format->reasoning_close, moe_slice_between(end, moe_slice_end(close)));
    moe_slice prompt = moe_slice_of(&samples->prompt);
    bool opened = open.data >= reply.data
                      ? !moe_slice_trim(moe_slice_between(reply.data, open.data)).length
                      : moe_mark_drop_ending(&prompt, format->reasoning_open) ||
                            (moe_mark_drop_ending(&prompt, format->reasoning_close) &&
                             moe_mark_drop_ending(&prompt, format->reasoning_open));
    if (!opened)
        *format->reasoning_open = *format->reasoning_close = 0;
    return opened;
}

static bool names_thinking(moe_slice tag) {
    enum { LONGEST = 40 };
    char lower[LONGEST + 1] = "";
    for (size_t i = 0; i < tag.length && tag.length <= LONGEST; i++)
        lower[i] = (char)tolower((unsigned char)tag.data[i]);
    return strstr(lower, "think") && !strpbrk(lower, " '\"{");
}

// For a template that never writes reasoning: a tag that would open or close it.
static bool find_mentioned_reasoning(moe_samples *samples, moe_slice text) {
    moe_chat_format *format = samples->format;
    for (moe_slice tag; (tag = moe_first_tag(text)).length;
         text = moe_slice_from(text, moe_slice_end(tag))) {
        if (!names_thinking(tag))
            continue;
        moe_slice next = moe_first_tag(moe_slice_from(text, moe_slice_end(tag)));
        if (tag.data[1] != '/' && next.data == moe_slice_end(tag) && names_thinking(next)) {
            moe_sample_set(samples, format->reasoning_open, tag);
            moe_sample_set(samples, format->reasoning_close, next);
            return true;
        }
        if (tag.data[1] == '|')
            continue;
        size_t skipped = 1 + (tag.data[1] == '/');
        moe_slice word = {tag.data + skipped, tag.length - skipped};
        format->reasoning_open[0] = format->reasoning_close[0] = *tag.data;
        format->reasoning_close[1] = '/';
        memcpy(format->reasoning_open + 1, word.data, word.length);
        memcpy(format->reasoning_close + 2, word.data, word.length);
        format->reasoning_open[1 + word.length] = format->reasoning_close[2 + word.length] = 0;
        return true;
    }
    return false;
}

static bool infer_reasoning(moe_samples *samples, moe_slice source) {
    static const char with_call[] =
        MOE_PROBE_CALLS(MOE_SAMPLE_REASONING, "", MOE_PROBE_CALL("1", MOE_PROBE_TOOL, "{}"));
    return *samples->format->reasoning_open ||
           find_shown_reasoning(samples, ANSWER(MOE_SAMPLE_REASONING), MOE_SAMPLE_ANSWER) ||
           find_shown_reasoning(samples, with_call, MOE_PROBE_TOOL) ||
           find_mentioned_reasoning(samples, moe_sample_render(samples, "", false, true)) ||
           find_mentioned_reasoning(samples, moe_slice_of(&samples->prompt)) ||
           find_mentioned_reasoning(samples, source);
}

static void infer_answer(moe_samples *samples) {
    moe_chat_format *format = samples->format;
    moe_slice reply = moe_sample_skip_marks(format, moe_sample_reply(samples, ANSWER("")));
    const char *start = find(reply, MOE_SAMPLE_ANSWER);
    if (!start)
        return;
    moe_slice open = moe_slice_between(reply.data, start);
    moe_slice rest = moe_slice_from(reply, start + strlen(MOE_SAMPLE_ANSWER));
    moe_slice close = moe_first_tag(rest);
    if (!*format->answer_open && moe_slice_trim(open).length) {
        moe_sample_set(samples, format->answer_open, open);
        // The last tag is the end of the turn.
        if (moe_is_tag(moe_slice_trim(open)) && close.data != moe_last_tag(rest).data)
            moe_sample_set(samples, format->answer_close, close);
    }
    moe_cursor cursor = {rest.data, moe_slice_end(rest), .final = true};
    moe_mark_read(&cursor, format->answer_close, NULL);
    rest = moe_slice_trim(moe_slice_from(rest, cursor.at));
    moe_buffer_append(&samples->turn_end, rest.data, rest.length);
    if (!*format->end_tokens[0])
        moe_sample_set(samples, format->end_tokens[0], moe_first_tag(rest));
}

// The first tag between an answer and the message after it that does not end the answer.
static moe_slice role_token(moe_samples *samples, const char *messages) {
    moe_slice text = moe_sample_render(samples, messages, true, false);
    const char *answer = find(text, MOE_SAMPLE_ANSWER), *next = find(text, "PROBE_NEXT");
    if (!answer || !next || next < answer)
        return moe_slice_text("");
    moe_slice gap = moe_slice_between(answer + strlen(MOE_SAMPLE_ANSWER), next);
    moe_cursor cursor = {gap.data, next, .final = true};
    moe_mark_read(&cursor, samples->format->answer_close, NULL);
    moe_slice turn_end = moe_slice_of(&samples->turn_end);
    if (!moe_mark_read_part(&cursor, turn_end, NULL))
        moe_mark_read_part(&cursor, moe_first_tag(turn_end), NULL);
    return moe_first_tag(moe_slice_from(gap, cursor.at));
}

static void infer_roles(moe_samples *samples) {
    moe_mark *tokens = samples->format->role_tokens;
    moe_sample_set(samples, tokens[0],
                   role_token(samples, ANSWER("") "," MOE_PROBE_SAY("user", "PROBE_NEXT")));
    moe_sample_set(samples, tokens[1],
                   role_token(samples, ANSWER("") "," MOE_PROBE_SAY("system", "PROBE_NEXT")));
    moe_slice prompt = moe_slice_of(&samples->prompt);
    size_t asked = moe_shared_start(prompt, moe_sample_render(samples, "", true, false));
    moe_slice opening = moe_first_tag(moe_slice_from(prompt, prompt.data + asked));
    moe_sample_set(samples, tokens[2],
                   opening.length ? opening
                                  : moe_first_tag(moe_slice_text(samples->format->message_start)));
}

static void infer(moe_samples *samples, moe_slice source, moe_reply_traits *traits) {
    const moe_chat_format *fallback = moe_default_chat_format;
    const moe_chat_format *known = samples->probe.templates->built_in;
    known = known ? known : moe_chat_format_by_signs(source);
    moe_chat_format *format = &traits->format;
    *format = known && known != fallback ? *known : (moe_chat_format){0};

    moe_slice prompt = moe_sample_render(samples, "", true, true);
    if (!samples->text.length && samples->probe.with_tools) { // it throws on tools
        samples->probe.with_tools = samples->probe.hopeless = false;
        prompt = moe_sample_render(samples, "", true, true);
    }
    moe_buffer_append(&samples->prompt, prompt.data, prompt.length);
    if (!(traits->reasons = infer_reasoning(samples, source))) {
        memcpy(format->reasoning_open, fallback->reasoning_open, sizeof(moe_mark));
        memcpy(format->reasoning_close, fallback->reasoning_close, sizeof(moe_mark));
    }
    infer_answer(samples);
    infer_roles(samples);
    traits->calls = format->calls.form ? MOE_CALLS_OWN : moe_infer_calls(samples);
    if (!format->calls.form) {
        format->calls = fallback->calls;
        traits->calls =
            known == fallback && traits->calls == MOE_CALLS_TAUGHT ? MOE_CALLS_OWN : traits->calls;
    }
    if (!*format->result_open) {
        memcpy(format->result_open, fallback->result_open, sizeof(moe_mark));
        memcpy(format->result_close, fallback->result_close, sizeof(moe_mark));
    }
}

const moe_reply_traits *moe_chat_infer(moe_chat_templates *templates, bool tools,
                                       moe_error *error) {
    bool tool_use = moe_chat_takes_tool_use(templates, tools);
    moe_chat_template *chosen = tool_use ? &templates->tool_use : &templates->plain;
    pthread_mutex_lock(&templates->inference_lock);
    if (chosen->source.length) {
        moe_samples samples = {
            .probe = {templates, error, .with_tools = tool_use || !templates->tool_use.template},
            .format = &chosen->traits.format,
        };
        infer(&samples, moe_slice_of(&chosen->source), &chosen->traits);
        if (samples.prompt.failed || samples.turn_end.failed || samples.text.failed)
            moe_fail_memory(error);
        moe_buffer_free(&samples.prompt);
        moe_buffer_free(&samples.turn_end);
        moe_buffer_free(&samples.text);
        if (!moe_failed(error))
            moe_buffer_free(&chosen->source);
    }
    pthread_mutex_unlock(&templates->inference_lock);
    return moe_failed(error) ? NULL : &chosen->traits;
}
