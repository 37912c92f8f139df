// Stands in for the back end in a build without CUDA.
#include "backends/cuda/cuda.h"

moe_backend *moe_cuda_create(moe_precision precision, moe_error *error) {
    (void)precision;
    moe_error_record(
        error, MOE_ERROR_DEVICE,
        "this build has no CUDA; use moe_options.device = cpu, or rebuild with -DMOE_CUDA=ON");
    return NULL;
}
