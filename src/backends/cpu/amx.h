// What the files that use AMX share. They are compiled once, with AVX-512.
#pragma once

#include <immintrin.h>
#include <stdint.h>

// The shapes of the eight tiles.
typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} moe_tile_config;

// GCC does not know which memory a tile's load or store touches.
#define MOE_MEMORY_BARRIER() __asm__ volatile("" ::: "memory")
