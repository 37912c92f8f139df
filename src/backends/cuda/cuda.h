// The CUDA back end.
#pragma once

#include "backends/registry.h"

extern const moe_device_type moe_cuda;

// Takes the first usable GPU. Without one, without a driver, or in a build without CUDA, it fails
// with MOE_ERROR_DEVICE and says which.
moe_backend *moe_cuda_create(moe_precision precision, moe_error *error);
