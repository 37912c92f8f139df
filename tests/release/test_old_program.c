// A program written against the first release's header, and linked to today's shared library.
#include "support/testing.h"

#include <json-c/json.h>
#include <string.h>

#include "0.1.0/moestream.h"

enum { MOST_IDS = 128 };

static size_t expected_ids(const char *key, int32_t ids[MOST_IDS]) {
    json_object *facts = json_object_from_file(source_path("tests/release/0.1.0/expected.json"));
    json_object *list = json_object_object_get(facts, key);
    size_t count = json_object_array_length(list);
    assert_in_range(count, 1, MOST_IDS);
    for (size_t i = 0; i < count; i++)
        ids[i] = json_object_get_int(json_object_array_get_idx(list, i));
    json_object_put(facts);
    return count;
}

// Sets the padding at the end of a struct, which a later field must not be read from.
#define SOIL_AFTER(value, last) \
    memset(&(value).last + 1, 0xff, (size_t)((char *)(&(value) + 1) - (char *)(&(value).last + 1)))

static void its_packed_folder_gives_the_oracles_reply(void **state) {
    (void)state;
    moe_error error = {0};
    moe_model *model =
        moe_model_open(source_path("tests/release/0.1.0/packed"), MOE_FOR_RUNNING, NULL, &error);
    moe_options options = {sizeof options, .precision = "f32", .device = "cpu", .expert_cache = 3};
    SOIL_AFTER(options, preload);
    const moe_plan *plan = model ? moe_model_load(model, &options, NULL, &error) : NULL;
    assert_string_equal(error.message, "");
    assert_true(plan && strcmp(plan->family, "qwen3_moe") == 0 && plan->ram->cached_experts == 3);

    moe_sampling sampling = {.size = sizeof sampling};
    moe_model_sampling(model, &sampling);
    sampling.temperature = 0;
    int32_t prompt[MOST_IDS], greedy[MOST_IDS];
    moe_request request = {sizeof request, prompt, expected_ids("ids", prompt),
                           expected_ids("greedy", greedy), .sampling = &sampling};
    moe_session *session = moe_session_new(model, &error);
    const moe_completion *reply = moe_generate(session, &request, &error);
    assert_string_equal(error.message, "");
    assert_int_equal(reply->count, request.max_tokens);
    assert_memory_equal(reply->ids, greedy, reply->count * sizeof *greedy);
    assert_int_equal(reply->stats->prompt_tokens, request.prompt_count);
    moe_session_free(session);
    moe_model_close(model);
}

static void it_packs_and_verifies(void **state) {
    (void)state;
    moe_error error = {0};
    moe_packing packing = {sizeof packing, .output = scratch_path("packed")};
    assert_true(moe_model_pack(source_path("tests/fixtures/olmoe"), &packing, &error));
    const char *folders[] = {packing.output, source_path("tests/release/0.1.0/packed")};
    for (size_t i = 0; i < 2; i++) {
        moe_soundness *found = moe_model_verify(folders[i], NULL, &error);
        assert_true(found && found->checksums);
        moe_free(found);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(its_packed_folder_gives_the_oracles_reply),
        cmocka_unit_test(it_packs_and_verifies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
