// MLX's 4-bit weights times one token, with the lanes along a row.
//
// With a row in each lane, this type's three planes are too many streams of reads for the caches,
// and AVX2 spends more on gathering them than on its products. Here they are read as they lie. The
// eight terms of a superblock come out side by side, and only those are transposed, to be added in
// their order. Memory bounds it, so the one AVX2 version serves the wider instruction sets too.
#include "backends/cpu/matmul/code_kernels.h"

enum {
    GROUP = 64,
    PAIRS = MOE_SUPERBLOCK_BLOCKS / 2, // of blocks
    CODE_BYTES = MOE_SUPERBLOCK / 2,   // of a superblock
    NUMBER_BYTES = MOE_SUPERBLOCK / GROUP * 2,
    // One stream of reads does not reach the memory's rate, so a tile's rows are divided.
    STREAMS = 2,
    TOGETHER = MOE_REG_LANES / STREAMS, // rows of each
    AHEAD = 2048,                       // bytes of codes
};

// A superblock of the token. Two blocks share a register, so its terms come out in the order 0, 2,
// 4, 6, 1, 3, 5, 7.
typedef struct {
    __m256i even[PAIRS], odd[PAIRS]; // columns, which meet the low and the high nibbles
    __m256 totals;
    __m256 terms[MOE_REG_LANES];
} superblock;

static void arrange(superblock *to, const moe_token_superblock *from) {
    MOE_EACH(i, PAIRS) {
        __m256 first = _mm256_loadu_ps((const float *)from->codes[2 * (size_t)i]);
        __m256 second = _mm256_loadu_ps((const float *)from->codes[2 * (size_t)i + 1]);
        to->even[i] =
            _mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps(first, second, 0x88), 0xD8);
        to->odd[i] =
            _mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps(first, second, 0xDD), 0xD8);
    }
    to->totals = _mm256_permutevar8x32_ps(_mm256_loadu_ps(from->total[0]),
                                          _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
}

// A block's products fit 16 bits, in whatever order they are added.
MOE_INLINE __m256 sums_of(const uint8_t *codes, const superblock *token) {
    __m256i mask = _mm256_set1_epi8(15), products[PAIRS], halves[2];
    MOE_EACH(i, PAIRS) {
        __m256i packed = _mm256_loadu_si256((const __m256i *)codes + i);
        products[i] = _mm256_add_epi16(
            _mm256_maddubs_epi16(packed & mask, token->even[i]),
            _mm256_maddubs_epi16(_mm256_srli_epi16(packed, 4) & mask, token->odd[i]));
    }
    MOE_EACH(i, 2) {
        __m256i a = products[2 * (size_t)i], b = products[2 * (size_t)i + 1];
        halves[i] = _mm256_add_epi16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    }
    __m256i sums = _mm256_add_epi16(_mm256_unpacklo_epi64(halves[0], halves[1]),
                                    _mm256_unpackhi_epi64(halves[0], halves[1]));
    return _mm256_cvtepi32_ps(_mm256_madd_epi16(sums, _mm256_set1_epi16(1)));
}

// A superblock's four scales or biases, in both halves of a register.
MOE_INLINE __m256 four_numbers(moe_quant_type type, const uint8_t *from) {
    int64_t bits;
    memcpy(&bits, from, sizeof bits);
    if (type == MOE_F16)
        return _mm256_cvtph_ps(_mm_set1_epi64x(bits));
    return (__m256)_mm256_unpacklo_epi16(_mm256_setzero_si256(), _mm256_set1_epi64x(bits));
}

MOE_INLINE moe_reg add_terms(moe_reg sums, const superblock *made,
                             const moe_token_superblock *token) {
    moe_words terms[MOE_SUPERBLOCK_BLOCKS];
    moe_gather_8((const uint8_t *)made->terms, sizeof(__m256), terms);
    MOE_EACH(block, MOE_SUPERBLOCK_BLOCKS) {
        sums = moe_reg_fma(moe_reg_of_bits(terms[block / 2 + block % 2 * PAIRS]),
                           moe_reg_splat(token->step[block]), sums);
    }
    return sums;
}

// A stream that runs past its share of the rows repeats the next one's, or the last.
static size_t row_of(const moe_tile *tile, size_t stream, size_t index) {
    return moe_min(stream * moe_ceil_div(tile->rows, STREAMS) + index, tile->rows - 1);
}

// The TOGETHER rows of each stream after its first `done`. Those of stream s go to the lanes from
// s * TOGETHER on. Adding the terms is one long chain, so it runs beside the last rows' products,
// a superblock behind them.
MOE_INLINE moe_reg multiply_rows(moe_quant_type type, const moe_tile *tile, size_t done,
                                 superblock *blocks) {
    const moe_token_superblock *token = tile->in->prepared;
    const uint8_t *codes = tile->weights->plane[MOE_CODES],
                  *scales = tile->weights->plane[MOE_SCALES],
                  *biases = tile->weights->plane[MOE_OFFSETS];
    size_t count = tile->weights->cols / MOE_SUPERBLOCK;
    moe_reg sums = moe_reg_zero();
    MOE_KEEP_ROLLED
    for (size_t lane = 0; lane < TOGETHER; lane++) {
        size_t first[STREAMS];
        MOE_EACH(s, STREAMS)
            first[s] = (tile->first_row + row_of(tile, s, done + lane)) * count;
        for (size_t i = 0; i < count; i++) {
            MOE_EACH(s, STREAMS) {
                size_t at = first[s] + i;
                moe_prefetch(codes + at * CODE_BYTES + AHEAD, CODE_BYTES);
                __builtin_prefetch(((i + lane) % 2 ? scales : biases) + at * NUMBER_BYTES +
                                   AHEAD / 8);
                __m256 term = sums_of(codes + at * CODE_BYTES, &blocks[i]) *
                              four_numbers(type, scales + at * NUMBER_BYTES);
                blocks[i].terms[(size_t)s * TOGETHER + lane] = _mm256_fmadd_ps(
                    four_numbers(type, biases + at * NUMBER_BYTES), blocks[i].totals, term);
            }
            if (i && lane == TOGETHER - 1)
                sums = add_terms(sums, &blocks[i - 1], &token[i - 1]);
        }
    }
    return MOE_FINISH(add_terms(sums, &blocks[count - 1], &token[count - 1]));
}

static bool is_usual(const moe_matrix *weights) {
    return weights->encoding == MOE_AFFINE && weights->bits == 4 && weights->group == GROUP &&
           (weights->scale_type == MOE_BF16 || weights->scale_type == MOE_F16) &&
           weights->cols % MOE_SUPERBLOCK == 0 &&
           weights->cols / MOE_SUPERBLOCK * sizeof(superblock) <= MOE_CODES_SCRATCH;
}

static void start_stream(const moe_matrix *weights, size_t row) {
    size_t at = row * (weights->cols / MOE_SUPERBLOCK);
    moe_prefetch((const uint8_t *)weights->plane[MOE_CODES] + at * CODE_BYTES, AHEAD);
    for (moe_plane plane = MOE_SCALES; plane <= MOE_OFFSETS; plane++)
        moe_prefetch((const uint8_t *)weights->plane[plane] + at * NUMBER_BYTES, AHEAD / 8);
}

bool moe_multiply_affine_rows(const moe_tile *tile, void *scratch) {
    const moe_matrix *weights = tile->weights;
    if (tile->in->count > 1 || !is_usual(weights))
        return false;
    const moe_token_superblock *token = tile->in->prepared;
    superblock *blocks = scratch;
    size_t count = weights->cols / MOE_SUPERBLOCK;
    for (size_t s = 0; s < STREAMS; s++)
        start_stream(weights, tile->first_row + row_of(tile, s, 0));
    for (size_t i = 0; i < count; i++)
        arrange(&blocks[i], &token[i]);
    for (size_t done = 0; done * STREAMS < tile->rows; done += TOGETHER) {
        float sums[MOE_REG_LANES], *out = tile->out[0] + tile->first_out;
        moe_reg_store(sums, weights->scale_type == MOE_BF16
                                ? multiply_rows(MOE_BF16, tile, done, blocks)
                                : multiply_rows(MOE_F16, tile, done, blocks));
        MOE_EACH(lane, MOE_REG_LANES)
            out[row_of(tile, lane / TOGETHER, done + lane % TOGETHER)] = sums[lane];
    }
    return true;
}
