// Attention over a compressed KV cache: where the back ends find each row's keys.
#pragma once

#include "ops/selection.h"

// Entry `at` of a span's window, counted from the oldest that its recurrent block has room for.
MOE_ANYWHERE const uint8_t *moe_recent_row(const moe_span *span,
                                           const moe_compressed_attention *window, size_t row_bytes,
                                           size_t at) {
    size_t kept = window->window - 1;
    return at < kept ? (const uint8_t *)span->recurrent + window->state_offset + at * row_bytes
                     : (const uint8_t *)window->fresh + (span->first_row + at - kept) * row_bytes;
}

// False for an entry from before the sequence began.
MOE_ANYWHERE bool moe_recent_exists(const moe_span *span, const moe_compressed_attention *window,
                                    size_t at) {
    return span->position + at >= window->window - 1;
}

// The keys of one row of a step: `recent` entries of the window from `oldest` on, then its list.
typedef struct {
    size_t oldest, recent, count, row_bytes;
    const uint32_t *list; // NULL if it names every compressed row, or none
} moe_attended;

MOE_ANYWHERE moe_attended moe_attended_by(const moe_span *span,
                                          const moe_compressed_attention *window, size_t width,
                                          size_t row) {
    size_t place = window->whole_span ? 0 : row - span->first_row,
           seen = span->position + place + 1;
    size_t recent = seen < window->window ? seen : window->window;
    size_t oldest = place + window->window - recent;
    if (window->whole_span)
        recent += span->rows - 1;
    size_t position = span->position + row - span->first_row;
    size_t listed = window->sees_all ? (position + 1) / window->compressed.ratio
                                     : moe_list_length(window->listed, row);
    moe_attended keys = {
        oldest, recent, recent + listed, moe_kv_quant_bytes(window->kv_quant, width),
        window->listed.indexes ? window->listed.indexes + row * window->listed.most : NULL};
    return keys;
}

typedef struct {
    const uint8_t *bytes;
    moe_kv_quant kv_quant;
} moe_quantized_row;

MOE_ANYWHERE moe_quantized_row moe_attended_row(const moe_span *span,
                                                const moe_compressed_attention *window,
                                                moe_attended keys, size_t number) {
    bool recent = number < keys.recent;
    size_t place = number - keys.recent;
    moe_quantized_row row = {
        recent
            ? moe_recent_row(span, window, keys.row_bytes, keys.oldest + number)
            : moe_compressed_kv_row(span, window->compressed, keys.list ? keys.list[place] : place),
        recent ? window->kv_quant : window->compressed.kv_quant};
    return row;
}
