// Sample replies for format inference: what a template writes for the assistant, and how to cut
// that into marks.
#pragma once

#include "chat/probe.h"

#define MOE_SAMPLE_QUESTION MOE_PROBE_SAY("user", "PROBE_QUESTION")
#define MOE_SAMPLE_REASONING "PROBE_REASONING"
#define MOE_SAMPLE_ANSWER "PROBE_ANSWER"

typedef struct {
    moe_probe probe;
    moe_chat_format *format; // as far as it is known
    moe_buffer prompt;       // for a reply, with thinking on; from the end of the question
    moe_buffer turn_end;     // what follows an answer and its closing mark
    moe_buffer text;         // the last sample
    bool overflowed;         // a mark was too long
} moe_samples;

// Renders the question and these messages, and returns what follows the question. Valid until the
// next. Empty if the template throws.
moe_slice moe_sample_render(moe_samples *samples, const char *messages, bool thinking,
                            bool generation_prompt);
// The same, from where the model would have begun to write.
moe_slice moe_sample_reply(moe_samples *samples, const char *message);

// Takes off the text's start whatever the format has as marks of reasoning and answers.
moe_slice moe_sample_skip_marks(const moe_chat_format *format, moe_slice text);

void moe_sample_set(moe_samples *samples, moe_mark mark, moe_slice text);

// The first or last tag in a text; empty, at its end, if there is none.
moe_slice moe_first_tag(moe_slice text);
moe_slice moe_last_tag(moe_slice text);

// How many bytes two texts share at their start, or at their end, without splitting a tag.
size_t moe_shared_start(moe_slice one, moe_slice other);
size_t moe_shared_end(moe_slice one, moe_slice other);

static inline moe_slice moe_slice_from(moe_slice text, const char *start) {
    return moe_slice_between(start, moe_slice_end(text));
}

// Fills in the format's syntax of calls, or leaves its form unknown.
moe_call_support moe_infer_calls(moe_samples *samples);
