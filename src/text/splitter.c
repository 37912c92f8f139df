#include "text/splitter.h"

#include <string.h>

#include "text/spelling.h"
#include "text/unicode.h"

static const char byte_level_words[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

// These two steps use no regular expression in `tokenizers`, and so have other Unicode versions:
// 17 for digits, and 8 for punctuation, to which all of ASCII's symbols belong too.
static const char digit[] = "[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]";
static const char punctuation[] =
    "[!-/:-@\\[-`{-~\\p{P}\\x{166D}\\x{111C9}](?<!["
    "\\x{61D}\\x{9FD}\\x{A76}\\x{C77}\\x{C84}\\x{1B4E}-\\x{1B4F}\\x{1B7D}-\\x{1B7F}"
    "\\x{2E43}-\\x{2E63}\\x{10D6E}-\\x{10F89}\\x{113D4}-\\x{1145D}\\x{11660}-\\x{116B9}"
    "\\x{1183B}-\\x{11FFF}\\x{12FF1}-\\x{12FF2}\\x{16D6D}-\\x{16FE2}\\x{1E5FF}-\\x{1E95F}"
    "])";

static bool add_step(moe_splitter *splitter, moe_split_step step, moe_error *error) {
    if (splitter->count == MOE_MAX_SPLIT_STEPS) {
        moe_pattern_free(step.pattern);
        return moe_fail(error, MOE_ERROR_INPUT, "the pre-tokenizer is over the limit of %d steps",
                        MOE_MAX_SPLIT_STEPS);
    }
    splitter->steps[splitter->count++] = step;
    return true;
}

bool moe_splitter_add_split(moe_splitter *splitter, const char *source, size_t length,
                            moe_pattern_syntax syntax, moe_split_behavior behavior, bool invert,
                            moe_error *error) {
    moe_pattern *pattern = moe_pattern_compile(source, length, syntax, error);
    return pattern &&
           add_step(splitter, (moe_split_step){MOE_STEP_SPLIT, pattern, behavior, invert}, error);
}

static bool add_regex(moe_splitter *splitter, const char *source, moe_split_behavior behavior,
                      moe_error *error) {
    return moe_splitter_add_split(splitter, source, strlen(source), MOE_SYNTAX_ONIGURUMA, behavior,
                                  false, error);
}

bool moe_splitter_add_digits(moe_splitter *splitter, bool individual, moe_error *error) {
    return add_regex(splitter, digit, individual ? MOE_SPLIT_ISOLATED : MOE_SPLIT_CONTIGUOUS,
                     error);
}

bool moe_splitter_add_punctuation(moe_splitter *splitter, moe_split_behavior behavior,
                                  moe_error *error) {
    return add_regex(splitter, punctuation, behavior, error);
}

bool moe_splitter_add_byte_level(moe_splitter *splitter, bool prefix_space, bool use_regex,
                                 moe_error *error) {
    if (splitter->byte_level)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED, "a second ByteLevel step is not supported");
    splitter->byte_level = true;
    return (!prefix_space ||
            add_step(splitter, (moe_split_step){.kind = MOE_STEP_PREFIX_SPACE}, error)) &&
           (!use_regex || add_regex(splitter, byte_level_words, MOE_SPLIT_ISOLATED, error)) &&
           add_step(splitter, (moe_split_step){.kind = MOE_STEP_SPELL}, error);
}

bool moe_splitter_add_metaspace(moe_splitter *splitter, moe_prepend_scheme prepend, bool split,
                                moe_error *error) {
    if (splitter->metaspace)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED, "a second Metaspace step is not supported");
    splitter->metaspace = true;
    splitter->prepend = prepend;
    return add_step(splitter, (moe_split_step){.kind = MOE_STEP_METASPACE}, error) &&
           (!split || add_regex(splitter, MOE_METASPACE, MOE_SPLIT_MERGED_WITH_NEXT, error));
}

bool moe_splitter_finish(moe_splitter *splitter, moe_error *error) {
    // Merges work on bytes, so the spelling is needed only by steps that come after ByteLevel.
    if (!splitter->count || splitter->steps[splitter->count - 1].kind != MOE_STEP_SPELL)
        return add_step(splitter, (moe_split_step){.kind = MOE_STEP_UNSPELL}, error);
    splitter->count--;
    return true;
}

void moe_splitter_free(moe_splitter *splitter) {
    for (size_t i = 0; i < splitter->count; i++)
        moe_pattern_free(splitter->steps[i].pattern);
}

static bool run_step(const moe_split_job *job, size_t step, const char *text, size_t length);

// A piece that may yet grow by the stretch of text that follows it.
typedef struct {
    const moe_split_job *job;
    size_t step;
    const char *text;
    moe_text_span span;
    bool matched; // its last stretch
} piece;

static bool joins(moe_split_behavior behavior, bool previous_matched, bool matched) {
    switch (behavior) {
    case MOE_SPLIT_MERGED_WITH_PREVIOUS:
        return matched && !previous_matched;
    case MOE_SPLIT_MERGED_WITH_NEXT:
        return previous_matched && !matched;
    case MOE_SPLIT_CONTIGUOUS:
        return matched == previous_matched;
    default:
        return false;
    }
}

static bool pass_on(const piece *p) {
    if (p->matched && p->job->splitter->steps[p->step].behavior == MOE_SPLIT_REMOVED)
        return true;
    return run_step(p->job, p->step + 1, p->text + p->span.start, p->span.end - p->span.start);
}

static bool add_stretch(piece *p, size_t end, bool matched) {
    const moe_split_step *step = &p->job->splitter->steps[p->step];
    matched ^= step->invert;
    if (!joins(step->behavior, p->matched, matched)) {
        if (!pass_on(p))
            return false;
        p->span.start = p->span.end;
    }
    p->span.end = end;
    p->matched = matched;
    return true;
}

static bool split(const moe_split_job *job, size_t step, const char *text, size_t length) {
    const moe_pattern *pattern = job->splitter->steps[step].pattern;
    piece p = {.job = job, .step = step, .text = text};
    moe_text_span match;
    size_t from = 0, previous_end = SIZE_MAX;
    while (moe_pattern_find(pattern, job->matcher, text, length, from, &match, job->error)) {
        if (match.end == previous_end) { // empty, and right after a match: it does not count
            if (from == length)
                break;
            moe_utf8_next(text, &from);
            continue;
        }
        if ((match.start > p.span.end && !add_stretch(&p, match.start, false)) ||
            !add_stretch(&p, match.end, true))
            return false;
        from = previous_end = match.end;
    }
    return !moe_failed(job->error) && (p.span.end == length || add_stretch(&p, length, false)) &&
           pass_on(&p);
}

static bool lacks_prefix(const moe_split_job *job, const char *text, size_t length) {
    moe_prepend_scheme scheme = job->splitter->prepend;
    size_t size = strlen(MOE_METASPACE);
    return (scheme == MOE_PREPEND_ALWAYS ? text != job->continued
                                         : scheme == MOE_PREPEND_FIRST && text == job->start) &&
           text[0] != ' ' && (length < size || memcmp(text, MOE_METASPACE, size) != 0);
}

static bool rewrite(const moe_split_job *job, size_t step, const char *text, size_t length) {
    moe_buffer out = {0};
    switch (job->splitter->steps[step].kind) {
    case MOE_STEP_SPELL:
        moe_spell_bytes(text, length, &out);
        break;
    case MOE_STEP_UNSPELL:
        if (job->splitter->byte_level)
            moe_unspell_bytes(text, length, &out);
        else
            moe_unspell_characters(text, length, &out);
        break;
    case MOE_STEP_METASPACE:
        moe_buffer_text(&out, lacks_prefix(job, text, length) ? " " : "");
        moe_buffer_append(&out, text, length);
        moe_escape_spaces(&out, 0);
        break;
    default:
        moe_buffer_text(&out, text[0] == ' ' ? "" : " ");
        moe_buffer_append(&out, text, length);
    }
    bool ok =
        out.failed ? moe_fail_memory(job->error) : run_step(job, step + 1, out.data, out.length);
    moe_buffer_free(&out);
    return ok;
}

static bool run_step(const moe_split_job *job, size_t step, const char *text, size_t length) {
    if (length == 0)
        return true;
    if (step == job->splitter->count)
        return job->take_word(job->context, text, length);
    return job->splitter->steps[step].kind == MOE_STEP_SPLIT ? split(job, step, text, length)
                                                             : rewrite(job, step, text, length);
}

bool moe_split(const moe_split_job *job, const char *text, size_t length) {
    return run_step(job, 0, text, length);
}
