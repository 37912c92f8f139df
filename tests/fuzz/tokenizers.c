// A tokenizer's files, and a text for it.
#include <stdlib.h>
#include <string.h>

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

void check_encoding(const moe_tokenizer *tokenizer, moe_slice text) {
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
    check_encoding(tokenizer, part_named(input, "text"));
    moe_tokenizer_close(tokenizer);
    return true;
}

static void add_tokenizer(const char *path, text_list *seeds) {
    moe_buffer input = {0};
    begin_part(&input, "text", 0);
    moe_buffer_text(&input, "<|im_start|>It's e\xCC\x81 12345 界😀 \r\n\t aab <|endoftext|>  ");
    begin_part(&input, "tokenizer.json", 0);
    append_file(path, &input);
    list_add(seeds, moe_slice_of(&input));
    moe_buffer_free(&input);
}

static void seed(text_list *seeds) {
    each_path("tests/fixtures/*qwen3_5_moe*/tokenizer.json", add_tokenizer, seeds);
    each_path("tests/text/*/tokenizer.json", add_tokenizer, seeds);
    add_written_seeds("tokenizer", seeds);
}

const fuzz_target TOKENIZER_TARGET = {"tokenizer", {"src/text/*.c"}, seed, run, 500};
