#include "nn/mrope.h"

#include <stdlib.h>

#include "base/trigonometry.h"
#include "nn/image_tokens.h"

enum { TIME, LINE, COLUMN, AXES, WRITTEN_ROWS = 64 };

typedef struct {
    size_t index;           // of the next token
    size_t next;            // the position of the next text or image
    size_t positions[AXES]; // of the last token
} walk;

static void step_over(walk *at, const moe_mrope_span *span) {
    int32_t token = at->index < span->known ? span->tokens[at->index] : 0;
    size_t *positions = at->positions;
    if (!moe_is_image_token(token) || moe_image_place_of(token) == MOE_STARTS_IMAGE) {
        positions[TIME] = positions[LINE] = positions[COLUMN] = at->next;
    } else if (moe_image_place_of(token) == MOE_STARTS_LINE) {
        positions[LINE]++;
        positions[COLUMN] = positions[TIME];
    } else {
        positions[COLUMN]++;
    }
    at->next = moe_max(at->next, moe_max(positions[LINE], positions[COLUMN]) + 1);
    at->index++;
}

static walk walk_to(const moe_mrope_span *span, size_t index) {
    walk at = {.index = span->first_image_token, .next = span->first_image_token};
    while (at.index < index) {
        step_over(&at, span);
        size_t end = moe_min(index, span->known);
        if (at.index < end && !moe_is_image_token(span->tokens[at.index])) {
            size_t text = moe_next_image_token(span->tokens, at.index, end) - at.index;
            at.index += text;
            at.next += text;
        }
    }
    return at;
}

void moe_mrope_add_span(moe_step *step, moe_mrope_span *room, const moe_span *span,
                        const int32_t *tokens, size_t known) {
    if (!step->architecture->has_mrope)
        return;
    known = moe_min(known, span->position + span->rows);
    size_t first = moe_next_image_token(tokens, 0, known);
    step->mrope_spans = room;
    if (first < known)
        room[step->mrope_span_count++] =
            (moe_mrope_span){tokens, known, first, span->first_row, span->rows, span->position};
}

static void write_angles(const moe_step *step, const moe_rope_config *config,
                         const float *frequencies, const size_t positions[AXES], float *angles) {
    size_t pairs = config->width / 2;
    float magnitude = (float)config->magnitude;
    for (size_t i = 0; i < pairs; i++) {
        size_t axis = i / AXES < step->architecture->mrope_section[i % AXES] ? i % AXES : TIME;
        double sine, cosine;
        moe_sine_and_cosine((float)positions[axis] * frequencies[i], &sine, &cosine);
        angles[i] = (float)(cosine * magnitude);
        angles[pairs + i] = (float)(sine * magnitude);
    }
}

void moe_mrope_amend(moe_step *step, const moe_rope_config *config, moe_view angles, size_t lag) {
    size_t width = config->width;
    float *frequencies = malloc((1 + WRITTEN_ROWS) * width * sizeof(float));
    if (!frequencies) {
        moe_fail_memory(step->error);
        return;
    }
    float *rows = frequencies + width;
    moe_rope_config_frequencies(config, frequencies);
    for (size_t i = 0; i < step->mrope_span_count; i++) {
        const moe_mrope_span *span = &step->mrope_spans[i];
        size_t end = span->position + span->rows;
        size_t start = moe_max(span->position, span->first_image_token + lag);
        walk at = walk_to(span, start - lag);
        for (size_t count; start < end; start += count) {
            count = moe_min(end - start, WRITTEN_ROWS);
            for (size_t row = 0; row < count; row++) {
                step_over(&at, span);
                write_angles(step, config, frequencies, at.positions, rows + row * width);
            }
            MOE_OP(step, write, moe_view_at(angles, span->first_row + start - span->position, 0),
                   rows, count * width * sizeof(float));
        }
    }
    free(frequencies);
}
