// The CPU posing as a GPU, in programs that are linked with --wrap=moe_cuda_create. It keeps count
// of its memory, and checks that uploads come from pinned RAM and go to memory that is allocated.
#pragma once

#include <stddef.h>

typedef struct {
    size_t allocated, most_allocated, pinned, uploaded; // bytes
} mock_device_counts;

extern mock_device_counts mock_device;
