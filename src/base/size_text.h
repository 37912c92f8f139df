// Byte counts as people type and read them. Every unit is a power of 1024.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Takes 2.5G, 2.5GiB, 2.5gb, 2560M or a plain count of bytes.
bool moe_size_parse(const char *text, size_t *bytes);

typedef struct {
    char text[24];
} moe_size_text;

// "2.51G": rounded up, so that a figure named as the least that works does work when typed back.
moe_size_text moe_size_format(size_t bytes);
