// A tokenizer's files, and a text for it.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "fuzz/fuzz.h"
#include "text/stream.h"
#include "text/unicode.h"

static void check_decoding(const moe_tokenizer *tokenizer, const moe_token_list *tokens) {
    moe_buffer text = {0};
    moe_text_stream *stream =
        moe_text_stream_open((const char *[]){"aab", "é\n"}, 2, &(moe_error){0});
    REQUIRE(stream);
    for (size_t i = 0, length; i < tokens->count; i++) {
        REQUIRE(tokens->ids[i] >= 0 && (size_t)tokens->ids[i] < moe_tokenizer_count(tokenizer));
        const char *bytes = moe_tokenizer_bytes(tokenizer, tokens->ids[i], &length);
        moe_text_stream_push(stream, bytes, length, &text);
    }
    moe_text_stream_finish(stream, &text);
    REQUIRE(moe_utf8_valid_length(moe_slice_of(&text).data, text.length) == text.length);
    moe_text_stream_close(stream);
    moe_buffer_free(&text);
}

void check_tokenizing(const moe_tokenizer *tokenizer, moe_slice text) {
    moe_text_span half = {0, text.length / 2};
    for (size_t plain = 0; plain < 2; plain++) {
        moe_error error = {0};
        moe_token_list tokens = {0};
        moe_encode_options options = {.add_special = !plain, .plain = &half, .plain_count = plain};
        if (check_outcome(
                moe_tokenizer_encode(tokenizer, text.data, text.length, &options, &tokens, &error),
                &error))
            check_decoding(tokenizer, &tokens);
        free(tokens.ids);
    }
}

static bool run(moe_slice input) {
    moe_error error = {0};
    moe_tokenizer *tokenizer = moe_tokenizer_open(write_parts(input), &error);
    if (!check_outcome(tokenizer, &error))
        return false;
    check_tokenizing(tokenizer, part_named(input, "text"));
    moe_tokenizer_close(tokenizer);
    return true;
}

static void add_tokenizer(const char *path, slice_list *seeds) {
    moe_buffer input = {0};
    begin_part(&input, "text", 0);
    moe_buffer_text(&input, "<|im_start|>It's e\xCC\x81 12345 界😀 \r\n\t aab <|endoftext|>  ");
    begin_part(&input, "tokenizer.json", 0);
    append_file(path, &input);
    list_add(seeds, moe_slice_of(&input));
    moe_buffer_free(&input);
}

// Protocol buffers: pieces with their scores and types, then the trainer's and normalizer's
// settings.
static void add_sentencepiece(slice_list *seeds) {
    static const struct {
        const char *text;
        char type;
    } pieces[] = {{"<unk>", 2}, {"<s>", 3}, {"</s>", 3}, {"<0xC3>", 6}, {"<0xA9>", 6}, {"▁", 1},
                  {"a", 1},     {"b", 1},   {"ab", 1},   {"▁ab", 1},    {"<u>", 4},    {"ba", 5}};
    static const char settings[] = "\x12\x08\x18\x02\xC8\x02\x01\xD0\x02\x02"
                                   "\x1A\x06\x18\x01\x20\x00\x28\x01";
    moe_buffer input = {0};
    begin_part(&input, "text", 0);
    moe_buffer_text(&input, "ab é<u> ab</s>ba界");
    begin_part(&input, "tokenizer.model", 0);
    for (size_t i = 0; i < MOE_COUNT(pieces); i++) {
        int length = (int)strlen(pieces[i].text);
        moe_buffer_printf(&input, "\n%c\n%c%s\x15", length + 9, length, pieces[i].text);
        moe_buffer_append(&input, &(float){-(float)i}, sizeof(float));
        moe_buffer_printf(&input, "\x18%c", pieces[i].type);
    }
    moe_buffer_append(&input, settings, sizeof settings - 1);
    list_add(seeds, moe_slice_of(&input));
    moe_buffer_free(&input);
}

static void seed(slice_list *seeds) {
    each_path("tests/fixtures/*qwen3_5_moe*/tokenizer.json", add_tokenizer, seeds);
    each_path("tests/text/*/tokenizer.json", add_tokenizer, seeds);
    add_sentencepiece(seeds);
    add_written_seeds("tokenizer", seeds);
}

const fuzz_target TOKENIZER_TARGET = {"tokenizer", {"src/text/*.c"}, seed, run, 500};
