#include "backends/cpu/matmul/block_layout.h"

#define KEY(type, bits, halved) ((type) << 8 | (bits) << 1 | (halved))

// Vector decoders find a column's scale with a shift, and FP4's know only its two usual groups.
static bool has_even_groups(const moe_matrix *matrix) {
    if (matrix->encoding == MOE_FP4)
        return matrix->group <= MOE_BLOCK;
    return matrix->group >= matrix->cols || !(matrix->group & (matrix->group - 1));
}

moe_block_layout moe_block_layout_of(const moe_matrix *matrix) {
    if (!MOE_TRAITS[matrix->encoding].integer)
        return MOE_LAYOUT_FLOATS;
    bool planar = !MOE_TRAITS[matrix->encoding].values;
    if (planar && !has_even_groups(matrix))
        return MOE_LAYOUT_SCALAR;
#define LAYOUT_CASE(name, type, bits, halved, ...) \
    case KEY(MOE_##type, bits, halved):            \
        return MOE_LAYOUT_##name;
    switch (KEY(matrix->encoding, planar ? matrix->bits : 0, planar && matrix->group % MOE_BLOCK)) {
        MOE_VECTOR_LAYOUTS(LAYOUT_CASE)
    }
    return MOE_LAYOUT_SCALAR;
}

moe_block_form moe_block_form_of(const moe_matrix *matrix) {
    moe_block_layout layout = moe_block_layout_of(matrix);
    if (layout == MOE_LAYOUT_FLOATS)
        return (moe_block_form){0};
    return layout == MOE_LAYOUT_SCALAR ? moe_block_form_for(moe_code_form_of(matrix), 1)
                                       : moe_layout_form(layout);
}
