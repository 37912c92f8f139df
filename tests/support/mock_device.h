// The CPU posing as a GPU, in programs that are linked with --wrap=moe_cuda_create. It keeps count
// of its memory, and checks that uploads come from pinned RAM and go to memory that is allocated.
#pragma once

#include <stddef.h>

typedef struct {
    size_t allocated, most_allocated, pinned, uploaded; // bytes
    size_t pin_limit;                                   // unless 0, no more can be pinned
} mock_device_counts;

extern mock_device_counts mock_device;
