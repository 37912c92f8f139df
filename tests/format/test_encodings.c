// Every weight type, located and decoded, against the values that tools/make_encoding_vectors.py
// and tools/make_scheme_vectors.py wrote.
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "format/stored.h"
#include "support/testing.h"

static const void *load(const moe_checkpoint *checkpoint, moe_extent extent, moe_buffer *bytes) {
    moe_error error = {0};
    assert_true(moe_source_read(checkpoint->source, checkpoint->files[extent.file].source_file,
                                extent.offset, extent.bytes, bytes, &error));
    return bytes->data;
}

static void check_rows(const moe_checkpoint *checkpoint, const moe_stored *slice,
                       const float *expected) {
    moe_matrix matrix = slice->matrix;
    moe_buffer planes[MOE_PLANES] = {0};
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        matrix.plane[plane] = load(checkpoint, slice->extent[plane], &planes[plane]);
    for (size_t row = 0; row < matrix.rows; row++) {
        float values[512];
        moe_dequantize_row(&matrix, row, values);
        for (size_t col = 0; col < matrix.cols; col++, expected++)
            if (values[col] != *expected)
                fail_msg("%s[%zu, %zu] is %a, not %a", slice->tensor[MOE_CODES]->name, row, col,
                         values[col], *expected);
    }
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        moe_buffer_free(&planes[plane]);
}

// Slices that start at every row cross the scales' tiles at every phase.
static void check_module(const moe_checkpoint *checkpoint, const moe_tensor *expected) {
    char module[64];
    snprintf(module, sizeof module, "%.*s", (int)strcspn(expected->name, "."), expected->name);
    size_t stack = expected->rank == 3 ? expected->shape[0] : 1;
    size_t rows = expected->shape[expected->rank - 2], cols = expected->shape[expected->rank - 1];
    moe_error error = {0};
    moe_stored stored;
    moe_stored_locate(checkpoint, module, stack, rows, cols, &stored, &error);
    assert_no_error(&error);
    moe_buffer bytes = {0};
    const float *values =
        load(checkpoint, (moe_extent){expected->file, expected->offset, expected->bytes}, &bytes);
    for (size_t row = 0; row < stack * rows; row++) {
        moe_stored slice = moe_stored_slice(&stored, row / rows, row % rows, rows - row % rows);
        check_rows(checkpoint, &slice, values + row * cols);
    }
    moe_buffer_free(&bytes);
}

static size_t check_all(const char *path) {
    moe_error error = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(source_path(path), &error);
    assert_no_error(&error);
    size_t checked = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (moe_name_ends(checkpoint->tensors[i].name, ".expected")) {
            check_module(checkpoint, &checkpoint->tensors[i]);
            checked++;
        }
    moe_checkpoint_close(checkpoint);
    return checked;
}

static void gguf_types_match_the_gguf_package(void **state) {
    (void)state;
    assert_int_equal(check_all("tests/format/encodings/blocks.gguf"), 29);
}

static void safetensors_encodings_match_mlx_and_torch(void **state) {
    (void)state;
    assert_int_equal(check_all("tests/format/encodings"), 18 + 3 + 4 + 1);
}

static void published_schemes_match_their_own_libraries(void **state) {
    (void)state;
    assert_int_equal(check_all("tests/format/schemes"), 9 + 1 + 4 + 2);
}

// Packed parts keep a fingerprint that mixes these in. They are as 0.2.0 numbered them.
static void ids_of_types_never_change(void **state) {
    (void)state;
    const moe_quant_type by_id[] = {
        MOE_F32,  MOE_F16,  MOE_BF16, MOE_E4M3, MOE_E8M0,   MOE_AFFINE, MOE_FP4,
        MOE_FP8,  MOE_Q4_0, MOE_Q4_1, MOE_Q5_0, MOE_Q5_1,   MOE_Q8_0,   MOE_Q2_K,
        MOE_Q3_K, MOE_Q4_K, MOE_Q5_K, MOE_Q6_K, MOE_IQ4_NL, MOE_IQ4_XS, MOE_MXFP4};
    for (size_t id = 0; id < MOE_COUNT(by_id); id++)
        assert_int_equal(by_id[id], id);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gguf_types_match_the_gguf_package),
        cmocka_unit_test(safetensors_encodings_match_mlx_and_torch),
        cmocka_unit_test(published_schemes_match_their_own_libraries),
        cmocka_unit_test(ids_of_types_never_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
