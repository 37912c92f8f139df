// Tables that are held in memory, wholly or in part, against their rows as the files hold them.
#include <stdlib.h>

#include "models/model.h"
#include "support/testing.h"

enum { TOKENS = 9 };

static uint64_t row_count(const moe_lookup *table) {
    uint64_t rows = 0;
    for (size_t i = 0; i < table->shard_count; i++)
        rows += table->shards[i].matrix.rows;
    return rows;
}

// Spread over all the shards.
static uint64_t row_at(const moe_lookup *table, size_t place) {
    return random_bits(&(uint64_t){place}) % row_count(table);
}

static void choose(const void *context, const int32_t *tokens, size_t position, uint64_t *rows) {
    (void)tokens;
    const moe_lookup *table = context;
    for (size_t i = 0; i < table->rows_per_token; i++)
        rows[i] = row_at(table, position * table->rows_per_token + i);
}

static void check_rows(moe_reader *reader, const moe_lookup *table, const float *values) {
    size_t cols = table->shards->matrix.cols;
    float *expected = test_calloc(cols, sizeof(float));
    moe_error error = {0};
    for (size_t place = 0; place < TOKENS * table->rows_per_token; place++) {
        const moe_stored *shard = table->shards;
        uint64_t row = row_at(table, place);
        for (; row >= shard->matrix.rows; shard++)
            row -= shard->matrix.rows;
        moe_table *alone = moe_table_open(reader, shard, &error);
        assert_true(moe_table_read(alone, &(int32_t){(int32_t)row}, 1, expected, &error));
        assert_memory_equal(values + place * cols, expected, cols * sizeof(float));
        moe_table_close(alone);
    }
    test_free(expected);
}

// Returns the bytes that a step reads.
static uint64_t check_step(const moe_bound_model *model, moe_reader *reader,
                           moe_held_planes which) {
    moe_error error = {0};
    size_t layers = model->architecture.layers;
    moe_pool *pool = moe_pool_create(2, &error);
    moe_lookups *lookups = moe_lookups_open(reader, pool, model->lookups, layers, TOKENS, &error);
    assert_true(moe_lookups_hold(lookups, which, &error));
    uint64_t before = moe_reader_bytes(reader), read = UINT64_MAX;
    moe_lookups_add(lookups, NULL, 0, TOKENS);
    moe_lookups_start(lookups);
    for (size_t layer = 0, count = TOKENS; layer < layers; layer++) {
        if (!model->lookups[layer].shard_count)
            continue;
        const float *values = moe_lookups_take(lookups, layer, 0, &count, &error);
        assert_no_error(&error);
        assert_int_equal(count, TOKENS);
        read = moe_min(read, moe_reader_bytes(reader) - before);
        check_rows(reader, &model->lookups[layer], values);
    }
    moe_lookups_settle(lookups);
    moe_lookups_close(lookups);
    moe_pool_destroy(pool);
    return read;
}

static void check_fixture(const char *path, bool has_scales) {
    moe_error error = {0};
    moe_io_queues queues = MOE_IO_QUEUES_INITIALIZER;
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(source_path(path), &error);
    assert_no_error(&error);
    moe_bound_model *model = moe_model_bind(checkpoint, &error);
    assert_no_error(&error);
    for (size_t layer = 0; layer < model->architecture.layers; layer++) {
        model->lookups[layer].choose = choose;
        model->lookups[layer].context = &model->lookups[layer];
    }
    const char **paths = test_calloc(checkpoint->file_count, sizeof *paths);
    for (size_t i = 0; i < checkpoint->file_count; i++)
        paths[i] = checkpoint->files[i].path;
    moe_reader *reader =
        moe_reader_open(&queues, paths, checkpoint->file_count, MOE_IO_AUTO, &error);
    assert_no_error(&error);

    uint64_t whole = check_step(model, reader, MOE_HOLD_NONE);
    uint64_t codes = check_step(model, reader, MOE_HOLD_SCALES);
    assert_true(codes > 0 && (!has_scales || codes < whole));
    assert_int_equal(check_step(model, reader, MOE_HOLD_ALL), 0);

    moe_reader_close(reader);
    test_free(paths);
    moe_model_unbind(model);
    moe_checkpoint_close(checkpoint);
}

static void held_rows_are_those_of_the_files(void **state) {
    (void)state;
    check_fixture("tests/fixtures/mlx_qwen4_exp_shifted", true);
    check_fixture("tests/fixtures/mlx_deepseek_v41", true);
    check_fixture("tests/fixtures/fp8_deepseek_v41", true);
    check_fixture("tests/fixtures/fp8_qwen4_exp", false); // one scale for the whole table
    check_fixture("tests/fixtures/qwen4_exp", false);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(held_rows_are_those_of_the_files)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
