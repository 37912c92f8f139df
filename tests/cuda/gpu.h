#pragma once

#include <stdio.h>

#include "backends/cuda/cuda.h"

// NULL without a usable GPU, after saying why.
static moe_backend *open_gpu(moe_precision precision) {
    moe_error error = {0};
    moe_backend *gpu = moe_cuda_create(precision, &error);
    if (!gpu)
        printf("skipped: %s\n", error.message);
    return gpu;
}
