// A layer's rows of its lookup table.
#pragma once

#include "nn/step.h"

// New scratch [rows, 1, width], where the width is that of one token's table rows side by side.
moe_view moe_table_rows(moe_step *step, size_t width);
