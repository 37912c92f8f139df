#include "support/testing.h"

#include <string.h>

#include "base/buffer.h"
#include "hub/choice.h"

static const char quants[] =
    "README.md config.json mmproj-F16.gguf imatrix.gguf M-7B-Q4_K.gguf M-7B-Q4_K_M.gguf "
    "M-7B-UD-Q4_K_M.gguf M-7B-UD-Q2_K_XL.gguf M-7B.BF16.gguf Q8_0/M-7B-Q8_0-00001-of-00002.gguf "
    "Q8_0/M-7B-Q8_0-00002-of-00002.gguf m_iq4_xs.gguf";

static const char shards[] =
    "config.json tokenizer.json vocab.json pytorch_model.bin consolidated.safetensors "
    "original/model.safetensors onnx/model.onnx model.safetensors.index.json extra.safetensors "
    "model-00001-of-00002.safetensors model-00002-of-00002.safetensors m-Q4_0.gguf";

static moe_hub_listing listing_of(const char *names) {
    moe_hub_listing listing = {0};
    moe_error error = {0};
    while (*names) {
        size_t length = strcspn(names, " ");
        moe_hub_file file = {.name = moe_arena_text(&listing.arena, names, length)};
        assert_true(moe_hub_listing_add(&listing, file, &error));
        names += length + strspn(names + length, " ");
    }
    moe_hub_listing_sort(&listing);
    return listing;
}

static void expect_names(moe_hub_listing *listing, const char *expected) {
    moe_buffer names = {0};
    for (size_t i = 0; i < listing->count; i++)
        moe_buffer_printf(&names, "%s%s", i ? " " : "", listing->files[i].name);
    assert_string_equal(names.data, expected);
    moe_buffer_free(&names);
    moe_hub_listing_free(listing);
}

static void expect_choice(const char *names, const char *tag, const char *expected) {
    moe_hub_listing listing = listing_of(names);
    moe_error error = {0};
    moe_hub_choose(&listing, tag, MOE_HUB_MODEL, &error);
    assert_no_error(&error);
    expect_names(&listing, expected);
}

static void expect_refusal(const char *names, const char *tag, const char *expected) {
    moe_hub_listing listing = listing_of(names);
    moe_error error = {0};
    assert_false(moe_hub_choose(&listing, tag, MOE_HUB_MODEL, &error));
    assert_error_says(&error, expected);
    moe_hub_listing_free(&listing);
}

static void a_tag_picks_one_model(void **state) {
    (void)state;
    expect_choice(quants, "Q4_K", "M-7B-Q4_K.gguf");
    expect_choice(quants, "q4_k_m", "M-7B-Q4_K_M.gguf");
    expect_choice(quants, "UD-Q4_K_M", "M-7B-UD-Q4_K_M.gguf");
    expect_choice(quants, "Q2_K_XL", "M-7B-UD-Q2_K_XL.gguf");
    expect_choice(quants, "IQ4_XS", "m_iq4_xs.gguf");
    expect_choice(quants, "M-7B.BF16.gguf", "M-7B.BF16.gguf");
    expect_choice(quants, "Q8_0",
                  "Q8_0/M-7B-Q8_0-00001-of-00002.gguf Q8_0/M-7B-Q8_0-00002-of-00002.gguf");
    expect_choice("Q4_0/m.gguf Q5_0/m.gguf", "Q5_0", "Q5_0/m.gguf");
    expect_choice("m-q4_0.gguf m-q4_0-00001-of-00002.gguf m-q4_0-00002-of-00002.gguf", "Q4_0",
                  "m-q4_0-00001-of-00002.gguf m-q4_0-00002-of-00002.gguf");
    expect_choice("M-Q8_0.gguf dflash-M-Q8_0.gguf dspark-M-Q8_0.gguf eagle3-M-Q8_0.gguf", "Q8_0",
                  "M-Q8_0.gguf");
    expect_choice("M-MXFP4_MOE.gguf M-Q8_0.gguf", "MXFP4", "M-MXFP4_MOE.gguf");
    expect_choice(shards, "Q4_0", "m-Q4_0.gguf");
}

static void a_wrong_tag_gets_the_right_ones(void **state) {
    (void)state;
    expect_refusal(quants, "F16", "Q4_K, Q4_K_M, UD-Q2_K_XL, UD-Q4_K_M, BF16, Q8_0, m_iq4_xs");
    expect_refusal("m-Q4_K_M.gguf", "Q4_K", "no GGUF file has that tag");
    expect_refusal("a-Q4_0.gguf b-Q4_0.gguf", "Q4_0", "name one of a-Q4_0, b-Q4_0");
    expect_refusal("m-00001-of-00003.gguf m-00003-of-00003.gguf", "", "lacks part 2");
    expect_refusal("config.json model.safetensors", "Q4_0", "leave out \":Q4_0\"");
}

static void no_tag_takes_the_usual_type(void **state) {
    (void)state;
    expect_choice(quants, "", "M-7B-Q4_K_M.gguf");
    expect_choice("m-Q6_K.gguf mmproj-m-Q8_0.gguf", "", "m-Q6_K.gguf");
    expect_refusal("m-Q2_K.gguf m-Q6_K.gguf", "", "name one of Q2_K, Q6_K");
}

static void a_repository_with_no_model_is_refused(void **state) {
    (void)state;
    expect_refusal("", "", "no safetensors or GGUF model");
    expect_refusal("config.json pytorch_model.bin", "", "no safetensors or GGUF model");
    expect_refusal("adapter_config.json adapter_model.safetensors config.json model.safetensors",
                   "", "PEFT adapter");
    expect_refusal("model.safetensors", "", "no config.json");
}

static void text_needs_no_weights(void **state) {
    (void)state;
    moe_hub_listing listing = listing_of(shards);
    assert_true(moe_hub_choose(&listing, "", MOE_HUB_TEXT, &(moe_error){0}));
    expect_names(&listing, "config.json tokenizer.json");
    listing = listing_of("README.md merges.txt vocab.json");
    assert_true(moe_hub_choose(&listing, "", MOE_HUB_TEXT, &(moe_error){0}));
    expect_names(&listing, "merges.txt vocab.json");
}

static void expect_shards(const char *index, bool truthful, const char *expected) {
    moe_hub_listing listing = listing_of(shards);
    assert_true(moe_hub_choose(&listing, "", MOE_HUB_MODEL, &(moe_error){0}));
    assert_int_equal(moe_hub_follow_index(&listing, scratch_text("index.json", index)), truthful);
    expect_names(&listing, expected);
}

static void only_a_truthful_index_is_followed(void **state) {
    (void)state;
    expect_shards("{\"weight_map\": {\"a\": \"extra.safetensors\"}}", true,
                  "config.json extra.safetensors model.safetensors.index.json tokenizer.json");
    const char *lies[] = {"{\"weight_map\": {\"a\": \"extra.safetensors\", \"b\": \"gone\"}}",
                          "{\"weight_map\": {\"a\": null}}",
                          "{\"weight_map\": {}}",
                          "{\"weight_map\": {\"a\": \"config.json\"}}",
                          "{",
                          NULL};
    for (const char **lie = lies; *lie; lie++)
        expect_shards(*lie, false,
                      "config.json model-00001-of-00002.safetensors "
                      "model-00002-of-00002.safetensors model.safetensors.index.json "
                      "tokenizer.json");
}

static bool whole(const char *names) {
    moe_hub_listing listing = listing_of(names);
    bool result = moe_hub_shards_are_whole(&listing);
    moe_hub_listing_free(&listing);
    return result;
}

static void names_tell_a_whole_set(void **state) {
    (void)state;
    assert_true(whole("model.safetensors"));
    assert_true(whole("model-00001-of-00001.safetensors"));
    assert_true(whole("model-00001-of-000002.safetensors model-00002-of-000002.safetensors"));
    assert_false(whole("model-00002-of-00002.safetensors"));
    assert_false(whole("model-00001-of-00002.safetensors model-00002-of-00003.safetensors"));
    assert_false(whole("model-mtp.safetensors"));
}

static void a_draft_head_comes_along(void **state) {
    (void)state;
    static const char ggufs[] = "M-Q4_0.gguf M-Q8_0.gguf mtp-M-BF16.gguf mtp-M-Q8_0.gguf";
    expect_choice(ggufs, "Q8_0", "M-Q8_0.gguf mtp-M-Q8_0.gguf");
    expect_choice(ggufs, "Q4_0", "M-Q4_0.gguf mtp-M-Q8_0.gguf");
    expect_choice("M-Q4_K_M.gguf mtp-M-BF16.gguf mtp-M-Q4_0.gguf mtp-M-Q8_0.gguf", "",
                  "M-Q4_K_M.gguf mtp-M-Q4_0.gguf");
    expect_choice(
        "config.json model.safetensors mtp/config.json mtp/model.safetensors other/mtp.safetensors",
        "", "config.json model.safetensors mtp/model.safetensors");
}

static void a_table_comes_with_the_model_that_lacks_it(void **state) {
    (void)state;
    static const char ggufs[] = "M-Q8_0.gguf no-ple-M-Q4_0.gguf ple-M-BF16.gguf ple-M-Q8_0.gguf";
    expect_choice(ggufs, "Q4_0", "no-ple-M-Q4_0.gguf ple-M-Q8_0.gguf");
    expect_choice(ggufs, "Q8_0", "M-Q8_0.gguf");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tag_picks_one_model),
        cmocka_unit_test(a_wrong_tag_gets_the_right_ones),
        cmocka_unit_test(no_tag_takes_the_usual_type),
        cmocka_unit_test(a_repository_with_no_model_is_refused),
        cmocka_unit_test(text_needs_no_weights),
        cmocka_unit_test(only_a_truthful_index_is_followed),
        cmocka_unit_test(names_tell_a_whole_set),
        cmocka_unit_test(a_draft_head_comes_along),
        cmocka_unit_test(a_table_comes_with_the_model_that_lacks_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
