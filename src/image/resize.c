// Rows are scaled first and then columns, each time to 8 bits.
#include "image/resize.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

enum { FRACTION_BITS = 22, HALF = 1 << (FRACTION_BITS - 1) };

// Output i is a weighted sum of `counts[i]` inputs from `firsts[i]` on.
typedef struct {
    size_t taps; // the most of them
    int32_t *firsts, *counts, *weights;
} filter;

// Keys's kernel, with a = -0.5.
static double cubic(double x) {
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// When shrinking, the kernel widens to cover every input.
static double stretch_of(size_t from, size_t to) {
    return fmax((double)from / (double)to, 1);
}

static size_t taps_of(size_t from, size_t to) {
    return 2 * (size_t)ceil(2 * stretch_of(from, to)) + 1;
}

static size_t filter_numbers(size_t from, size_t to) {
    return to * (2 + taps_of(from, to));
}

static filter make_filter(size_t from, size_t to, int32_t *memory) {
    filter made = {taps_of(from, to), memory, memory + to, memory + 2 * to};
    double scale = (double)from / (double)to, stretch = stretch_of(from, to), step = 1 / stretch;
    for (size_t i = 0; i < to; i++) {
        double centre = ((double)i + 0.5) * scale, total = 0;
        int32_t first = (int32_t)fmax(centre - 2 * stretch + 0.5, 0);
        int32_t count = (int32_t)fmin(centre + 2 * stretch + 0.5, (double)from) - first;
        for (int32_t k = 0; k < count; k++)
            total += cubic((first + k - centre + 0.5) * step);
        for (int32_t k = 0; k < count; k++)
            made.weights[i * made.taps + (size_t)k] = (int32_t)lround(
                cubic((first + k - centre + 0.5) * step) / total * (1 << FRACTION_BITS));
        made.firsts[i] = first;
        made.counts[i] = count;
    }
    return made;
}

static uint8_t to_byte(int32_t sum) {
    sum = sum < 0 ? 0 : sum >> FRACTION_BITS;
    return (uint8_t)(sum > 255 ? 255 : sum);
}

// Row y of the upright image, in `spare` unless it is stored that way.
static const uint8_t *upright_row(const moe_image_header *header, const uint8_t *pixels, size_t y,
                                  uint8_t *spare) {
    moe_image_size size = moe_image_upright_size(header);
    unsigned orientation = header->orientation;
    bool transposed = moe_image_is_transposed(header);
    bool from_right = orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation >= 7;
    size_t across = transposed ? 3 * header->width : 3, down = transposed ? 3 : 3 * header->width;
    const uint8_t *line = pixels + (from_bottom ? size.height - 1 - y : y) * down;
    if (!transposed && !from_right)
        return line;
    for (size_t x = 0; x < size.width; x++)
        memcpy(spare + 3 * x, line + (from_right ? size.width - 1 - x : x) * across, 3);
    return spare;
}

static void scale_row(const filter *how, const uint8_t *in, uint8_t *out, size_t width) {
    for (size_t x = 0; x < width; x++) {
        const int32_t *weights = how->weights + x * how->taps;
        const uint8_t *pixel = in + 3 * (size_t)how->firsts[x];
        int32_t sums[3] = {HALF, HALF, HALF};
        for (int32_t k = 0; k < how->counts[x]; k++, pixel += 3)
            for (size_t c = 0; c < 3; c++)
                sums[c] += pixel[c] * weights[k];
        for (size_t c = 0; c < 3; c++)
            out[3 * x + c] = to_byte(sums[c]);
    }
}

static void mix_rows(const filter *how, size_t y, const uint8_t *restrict in, uint8_t *restrict out,
                     size_t row_bytes, int32_t *restrict sums) {
    for (size_t i = 0; i < row_bytes; i++)
        sums[i] = HALF;
    in += (size_t)how->firsts[y] * row_bytes;
    for (size_t k = 0; k < (size_t)how->counts[y]; k++, in += row_bytes) {
        int32_t weight = how->weights[y * how->taps + k];
        for (size_t i = 0; i < row_bytes; i++)
            sums[i] += in[i] * weight;
    }
    for (size_t i = 0; i < row_bytes; i++)
        out[i] = to_byte(sums[i]);
}

size_t moe_resize_scratch_bytes(const moe_image_header *header, moe_image_size size) {
    moe_image_size from = moe_image_upright_size(header);
    size_t numbers = filter_numbers(from.width, size.width) +
                     filter_numbers(from.height, size.height) + 3 * size.width;
    return numbers * sizeof(int32_t) + 3 * (from.width + from.height * size.width);
}

void moe_image_resize(const moe_image_header *header, const uint8_t *pixels, moe_image_size size,
                      uint8_t *out, void *scratch) {
    moe_image_size from = moe_image_upright_size(header);
    size_t row_bytes = 3 * size.width;
    int32_t *numbers = scratch;
    filter across = make_filter(from.width, size.width, numbers);
    filter down =
        make_filter(from.height, size.height, numbers += filter_numbers(from.width, size.width));
    int32_t *sums = numbers + filter_numbers(from.height, size.height);
    uint8_t *spare = (uint8_t *)(sums + row_bytes), *scaled = spare + 3 * from.width;
    for (size_t y = 0; y < from.height; y++) {
        const uint8_t *row = upright_row(header, pixels, y, spare);
        if (from.width == size.width)
            memcpy(scaled + y * row_bytes, row, row_bytes);
        else
            scale_row(&across, row, scaled + y * row_bytes, size.width);
    }
    for (size_t y = 0; y < size.height; y++)
        mix_rows(&down, y, scaled, out + y * row_bytes, row_bytes, sums);
}
