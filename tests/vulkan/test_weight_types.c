// The shaders' decoder of every weight type, against the scalar one, in the cheapest kernel that
// has it. `ops_conformance vulkan` runs every form of every type in every kernel.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/vulkan.h"
#include "base/numbers.h"
#include "support/op_rig.h"
#include "support/random_matrix.h"
#include "support/testing.h"

enum { OUTPUTS = 9, LEAST_INPUTS = 512 };

static moe_backend *gpu;

// A sum in float64 of what the scalar decoder gives.
static void assert_product(const moe_matrix *weights, const float *in, const float *got) {
    float *row = calloc(weights->cols, sizeof *row);
    assert_non_null(row);
    for (size_t i = 0; i < weights->rows; i++) {
        double sum = 0, size = 0;
        moe_dequantize_row(weights, i, row);
        for (size_t j = 0; j < weights->cols; j++) {
            sum += (double)row[j] * in[j];
            size += fabs((double)row[j] * in[j]);
        }
        if (!(fabs(got[i] - sum) <= 2e-6 * size))
            fail_msg("%s: output %zu is %g, not %g", moe_quant_name(weights->encoding), i, got[i],
                     sum);
    }
    free(row);
}

// The input is whole numbers with 127 in every block, which int8 holds exactly.
static void check_form(size_t form) {
    op_rig rig;
    rig_open(&rig, gpu, 1);
    moe_matrix host = random_matrix(matrix_form(form, OUTPUTS, LEAST_INPUTS), 0, &rig.seed);
    moe_matrix device = host;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        if (host.plane[plane])
            device.plane[plane] =
                rig_upload(&rig, host.plane[plane], moe_plane_bytes(&host, plane));
    float *in = rig_host(&rig, host.cols, sizeof *in), got[OUTPUTS];
    for (size_t i = 0; i < host.cols; i++)
        in[i] = i % 32 == 5 ? 127 : roundf(127 * random_float(&rig.seed));

    rig_plain_rows(&rig, 1);
    rig_limit(&rig, (moe_limits){.input_width = host.cols});
    moe_product product = {moe_view_of(rig_memory(&rig, sizeof got), 1, OUTPUTS), &device};
    gpu->ops->matmul(gpu, moe_view_of(rig_upload(&rig, in, host.cols * sizeof *in), 1, host.cols),
                     &product, 1);
    gpu->ops->read(gpu, got, product.out.data, sizeof got);
    gpu->ops->join(gpu, &rig.error);
    assert_no_error(&rig.error);
    assert_product(&host, in, got);
    free_matrix(&host);
    rig_close(&rig);
}

static void every_type_decodes_as_on_the_cpu(void **state) {
    (void)state;
    bool seen[MOE_QUANT_TYPES] = {[MOE_E8M0] = true}; // which only scales have
    for (size_t form = 0; form < matrix_forms(); form++) {
        moe_quant_type type = matrix_form(form, 1, 1).encoding;
        if (!seen[type])
            check_form(form);
        seen[type] = true;
    }
    for (size_t type = 0; type < MOE_QUANT_TYPES; type++)
        assert_true(seen[type]);
}

int main(void) {
    moe_error error = {0};
    if (!(gpu = moe_vulkan.open(MOE_PRECISION_FAST, &error))) {
        print_message("%s\n", error.message);
        return strstr(error.message, "self-test") ? EXIT_FAILURE : TEST_SKIPPED;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_type_decodes_as_on_the_cpu)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    gpu->ops->destroy(gpu);
    return failed;
}
