// Every encoding, found and decoded, against the values in tools/make_encoding_vectors.py's files.
#include <stdio.h>
#include <string.h>

#include "format/stored.h"
#include "support/testing.h"

static const void *load(const moe_checkpoint *checkpoint, moe_extent extent, moe_buffer *bytes) {
    moe_fault fault = {0};
    assert_true(moe_source_read(checkpoint->source, checkpoint->files[extent.file].source_file,
                                extent.offset, extent.bytes, bytes, &fault));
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
    moe_fault fault = {0};
    moe_stored stored;
    moe_stored_locate(checkpoint, module, stack, rows, cols, &stored, &fault);
    assert_no_fault(&fault);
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
    moe_fault fault = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(source_path(path), &fault);
    assert_no_fault(&fault);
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
    assert_int_equal(check_all("tests/format/encodings/blocks.gguf"), 18);
}

static void safetensors_encodings_match_mlx_and_torch(void **state) {
    (void)state;
    assert_int_equal(check_all("tests/format/encodings"), 18 + 3 + 4 + 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gguf_types_match_the_gguf_package),
        cmocka_unit_test(safetensors_encodings_match_mlx_and_torch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
