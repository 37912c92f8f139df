#include "runtime/plan/matmul_timing.h"

#include <string.h>

#include "ops/view.h"

// A sample is a part of a matrix and of the step's rows, large enough to run at their full speed.
enum { SAMPLE_ROWS = 64, SAMPLE_OUTPUTS = 4096, LEAST_RUNS = 3, MOST_RUNS = 16, MOST_KINDS = 64 };
static const double SAMPLE_SECONDS = 0.01;

// In every encoding this spells a normal number; a subnormal one would slow the arithmetic.
enum { ORDINARY_BYTE = 0x3C };

typedef struct {
    moe_matrix matrix;
    size_t rows;
    double seconds; // of one output of one row
} kind;

typedef struct {
    moe_backend *cpu;
    const moe_trial *trial;
    size_t place; // in the block; it moves on, so that weights come from memory and not a cache
    float *in, *out;
    kind kinds[MOST_KINDS];
    size_t kind_count;
} timer;

static void multiply(timer *self, moe_matrix matrix, size_t rows) {
    if (moe_matrix_bytes(&matrix) > self->trial->block_bytes - self->place)
        self->place = 0;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        size_t bytes = moe_plane_bytes(&matrix, plane);
        matrix.plane[plane] = bytes ? self->trial->block + self->place : NULL;
        self->place += bytes;
    }
    self->cpu->ops->matmul(self->cpu, moe_view_of(self->in, rows, matrix.cols),
                           &(moe_product){moe_view_of(self->out, rows, matrix.rows), &matrix}, 1);
}

static double time_sample(timer *self, moe_matrix matrix, size_t rows) {
    while (matrix.rows > 1 && moe_matrix_bytes(&matrix) > self->trial->block_bytes)
        matrix.rows /= 2;
    if (moe_matrix_bytes(&matrix) > self->trial->block_bytes)
        return 0;
    // The best run, since one interruption would swamp so short a sample.
    double start = moe_now(), now = start, best = INFINITY;
    for (size_t runs = 0; runs < LEAST_RUNS || (runs < MOST_RUNS && now - start < SAMPLE_SECONDS);
         runs++) {
        double before = now;
        multiply(self, matrix, rows);
        now = moe_now();
        best = fmin(best, now - before);
    }
    return best / (double)(rows * matrix.rows);
}

static bool alike(const moe_matrix *a, const moe_matrix *b) {
    return a->rows == b->rows && a->cols == b->cols && a->encoding == b->encoding &&
           a->bits == b->bits && a->group == b->group;
}

// Of `count` such matrices, with `rows` each.
static double product_seconds(timer *self, moe_matrix matrix, double count, double rows) {
    double outputs = (double)matrix.rows * count;
    matrix.rows = (size_t)fmin(outputs, SAMPLE_OUTPUTS);
    size_t sampled = (size_t)fmin(round(rows), SAMPLE_ROWS);
    kind *found = self->kinds, *end = self->kinds + self->kind_count;
    while (found < end && (found->rows != sampled || !alike(&found->matrix, &matrix)))
        found++;
    if (found == end) {
        found = self->kind_count < MOST_KINDS ? &self->kinds[self->kind_count++] : end - 1;
        *found = (kind){matrix, sampled, time_sample(self, matrix, sampled)};
    }
    return found->seconds * outputs * rows;
}

static moe_matmul_timing time_model(timer *self, const moe_bound_model *model, double rows) {
    moe_matmul_timing timing = {0};
    moe_layer_loop loop = model->architecture.loop;
    for (size_t i = 0; i < model->resident_count; i++) {
        const moe_resident *resident = &model->residents[i];
        bool head = resident->layer >= model->architecture.layers;
        if (resident->matrix)
            *(head ? &timing.head : &timing.dense) +=
                (double)moe_loop_runs(loop, resident->layer) *
                product_seconds(self, resident->stored.matrix, (double)resident->stored.stack,
                                head ? 1 : rows);
    }
    double selected = (double)model->limits.top_k;
    for (size_t layer = 0; layer < model->architecture.layers; layer++) {
        const moe_expert_locations *locations = &model->expert_locations[layer];
        for (size_t m = 0; locations->count && m < MOE_EXPERT_MATRICES; m++) {
            if (!locations->experts[0].matrix[m].matrix.rows)
                continue;
            double picked = (double)locations->count *
                            moe_share_selected(selected / (double)locations->count, rows);
            timing.experts += (double)moe_loop_runs(loop, layer) *
                              product_seconds(self, locations->experts[0].matrix[m].matrix,
                                              fmax(picked, 1), fmax(rows * selected / picked, 1));
        }
    }
    return timing;
}

bool moe_time_matmuls(moe_backend *cpu, const moe_bound_model *model, const moe_trial *trial,
                      size_t rows, moe_matmul_timing *decode, moe_matmul_timing *prefill,
                      moe_error *error) {
    moe_limits limits = model->limits;
    limits.rows = moe_min(rows, SAMPLE_ROWS);
    limits.spans = 1;
    limits.positions = MOE_PAGE_POSITIONS;
    limits.input_width =
        moe_max(limits.input_width, moe_max(limits.expert_input, limits.expert_intermediate_size));
    size_t inputs = limits.rows * limits.input_width;
    size_t workspace = moe_round_up(cpu->ops->workspace_bytes(cpu, &limits), MOE_DIRECT_ALIGNMENT);
    size_t bytes = workspace + (inputs + limits.rows * SAMPLE_OUTPUTS) * sizeof(float);
    char *memory = moe_map_pages(bytes);
    if (!memory)
        return moe_fail_memory(error);
    timer self = {.cpu = cpu, .trial = trial, .in = (float *)(memory + workspace)};
    self.out = self.in + inputs;
    for (size_t i = 0; i < inputs; i++)
        self.in[i] = 1;
    memset(trial->block, ORDINARY_BYTE, trial->block_bytes);
    cpu->ops->use_workspace(cpu, &limits, memory);
    *decode = time_model(&self, model, 1);
    *prefill = time_model(&self, model, (double)rows);
    moe_unmap_pages(memory, bytes);
    return true;
}
