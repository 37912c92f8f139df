#include "runtime/plan/mock_stage.h"

#include <stdlib.h>
#include <string.h>

#include "base/segment.h"
#include "experts/expert_layout.h"
#include "nn/dispatch.h"

enum {
    // Weights and pages go round so much memory, so that they do not come from a processor's cache.
    WEIGHT_BYTES = 192 << 20,
    PAGE_BYTES = 96 << 20,
    SAMPLE_BYTES = 48 << 20, // of the experts or the LM head
    PIECE_BYTES = 2 << 20,
    // A device overlaps the launches of a short step's layers, so it is timed over several.
    QUEUED_LAYERS = 8,
    HOST_RUNS = 4,
    QUEUED_RUNS = 8,
    HOST_EXPERTS = 16, // that the expert cache hands over at once
    // In every encoding this spells a normal number; a subnormal one would slow the arithmetic.
    ORDINARY_BYTE = 0x3C,
};

struct moe_mock_stage {
    const moe_bound_model *model;
    const moe_stage_plan *plan;
    moe_backend *backend;
    moe_dispatch *dispatch;
    moe_error *error;

    char *block; // the back end's, and cut into the next five
    char *weights, *pages, *recurrent, *kept, *scratch;
    size_t block_bytes, weight_bytes, page_bytes, recurrent_bytes;
    size_t page_stride, next_page, next_weight, runs;

    void **page_table;
    float *hidden_states; // on the host, as `kept` should begin
    uint32_t *places;     // [rows, top_k]
};

static size_t aligned(size_t bytes) {
    return moe_round_up(bytes, MOE_DIRECT_ALIGNMENT);
}

static bool is_in_layer(const moe_mock_stage *self, const moe_resident *resident) {
    return resident->layer >= self->plan->layers.first && resident->layer < self->plan->layers.end;
}

static moe_matrix whole_matrix(const moe_resident *resident) {
    moe_matrix matrix = resident->stored.matrix;
    matrix.rows *= resident->stored.stack;
    return matrix;
}

static size_t matrix_room(const moe_matrix *matrix) {
    return moe_matrix_bytes(matrix) + (size_t)MOE_PLANES * MOE_DIRECT_ALIGNMENT;
}

static size_t resident_room(const moe_resident *resident) {
    moe_matrix matrix = whole_matrix(resident);
    return resident->vector ? matrix.rows * matrix.cols * sizeof(float) : matrix_room(&matrix);
}

static char *take_weights(moe_mock_stage *self, size_t bytes) {
    if (aligned(bytes) > self->weight_bytes - self->next_weight)
        self->next_weight = 0;
    self->next_weight += aligned(bytes);
    return self->weights + self->next_weight - aligned(bytes);
}

static moe_matrix place_matrix(moe_mock_stage *self, moe_matrix matrix) {
    char *next = take_weights(self, matrix_room(&matrix));
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        size_t bytes = moe_plane_bytes(&matrix, plane);
        matrix.plane[plane] = bytes ? next : NULL;
        next += aligned(bytes);
    }
    return matrix;
}

static void size_block(moe_mock_stage *self) {
    const moe_bound_model *model = self->model;
    const moe_stage_plan *plan = self->plan;
    size_t all = plan->weights + moe_slots_count(&plan->slots).bytes;
    size_t bytes = moe_min(moe_min(all, plan->weights + plan->room / 2), WEIGHT_BYTES);
    for (size_t i = 0; i < model->resident_count; i++)
        if (is_in_layer(self, &model->residents[i]))
            bytes = moe_max(bytes, resident_room(&model->residents[i]));
    for (size_t layer = plan->layers.first; layer < plan->layers.end; layer++) {
        const moe_layer_state *state = &model->states[layer];
        if (model->expert_locations[layer].count)
            bytes = moe_max(bytes, moe_device_layout(model->expert_locations[layer].experts).bytes);
        self->recurrent_bytes =
            moe_max(self->recurrent_bytes, aligned(moe_recurrent_bytes(state, plan->kv_type)));
    }
    size_t pages = moe_ceil_div(plan->limits.positions, MOE_PAGE_POSITIONS);
    self->weight_bytes = aligned(moe_max(bytes, PIECE_BYTES));
    self->page_bytes =
        aligned(moe_min(moe_min(pages * plan->state.page, plan->room / 2), PAGE_BYTES));
}

static void fill(const moe_mock_stage *self, char *start, const char *end) {
    char *piece = malloc(PIECE_BYTES);
    if (!piece) {
        moe_fail_memory(self->error);
        return;
    }
    memset(piece, ORDINARY_BYTE, PIECE_BYTES);
    for (char *at = start; at < end; at += moe_min((size_t)(end - at), PIECE_BYTES))
        self->backend->ops->write(self->backend, at, piece,
                                  moe_min((size_t)(end - at), PIECE_BYTES));
    free(piece);
}

static bool take_memory(moe_mock_stage *self) {
    const moe_stage_plan *plan = self->plan;
    const moe_limits *limits = &plan->limits;
    size_t pages = self->page_bytes + aligned(plan->state.page);
    size_t kept = aligned(moe_pass_kept_bytes(self->model, limits->rows));
    size_t state = pages + 2 * self->recurrent_bytes, segment = plan->segment_bytes;
    size_t working = plan->scratch + plan->workspace;
    size_t pages_at = moe_within_segment(self->weight_bytes, state + kept, segment);
    size_t scratch_at = moe_within_segment(pages_at + state + kept, working, segment);
    self->block_bytes = scratch_at + working;
    self->block = self->backend->ops->allocate(self->backend, self->block_bytes);
    self->page_table = calloc(limits->positions / MOE_PAGE_POSITIONS + 1, sizeof(void *));
    self->hidden_states = malloc(kept);
    self->places = calloc(limits->rows * limits->top_k + 1, sizeof *self->places);
    if (!self->block || !self->page_table || !self->hidden_states || !self->places)
        return moe_fail_memory(self->error);
    self->weights = self->block;
    self->pages = self->block + pages_at;
    self->recurrent = self->pages + pages;
    self->kept = self->recurrent + 2 * self->recurrent_bytes;
    self->scratch = self->block + scratch_at;
    self->backend->ops->use_workspace(self->backend, limits, self->scratch + plan->scratch);
    fill(self, self->weights, self->kept);
    return !moe_failed(self->error);
}

moe_mock_stage *moe_mock_stage_open(const moe_bound_model *model, const moe_stage_plan *plan,
                                    moe_backend *backend, bool streams, moe_error *error) {
    moe_mock_stage *self = calloc(1, sizeof *self);
    if (!self) {
        moe_fail_memory(error);
        return NULL;
    }
    *self = (moe_mock_stage){model, plan, backend, .error = error};
    size_block(self);
    if (!take_memory(self) ||
        !(self->dispatch = moe_dispatch_create(NULL, NULL, &plan->limits, streams, error))) {
        moe_mock_stage_close(self);
        return NULL;
    }
    for (const moe_resident *next = model->residents;
         next < model->residents + model->resident_count; next++) {
        if (is_in_layer(self, next) && next->vector)
            *next->vector = (const float *)take_weights(self, resident_room(next));
        else if (is_in_layer(self, next))
            *next->matrix = place_matrix(self, whole_matrix(next));
    }
    return self;
}

void moe_mock_stage_close(moe_mock_stage *stage) {
    if (!stage)
        return;
    if (stage->block)
        stage->backend->ops->release(stage->backend, stage->block, stage->block_bytes);
    moe_dispatch_destroy(stage->dispatch);
    free(stage->page_table);
    free(stage->hidden_states);
    free(stage->places);
    free(stage);
}

static int ascending(const void *left, const void *right) {
    const double *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

// Pages overlap: a layer uses only its own part of each, and those parts lie side by side.
static void deal_pages(moe_mock_stage *self, size_t positions) {
    size_t stride = self->page_stride,
           distinct = stride ? moe_max(self->page_bytes / stride, 1) : 1;
    for (size_t page = 0; page * MOE_PAGE_POSITIONS < positions; page++)
        self->page_table[page] = self->pages + self->next_page++ % distinct * stride;
}

typedef void mock_work(moe_mock_stage *self, const void *context);

// The lower median: the first run pays for fresh pages, and an interruption would swamp any one.
static double median_seconds(moe_mock_stage *self, const moe_span *span, mock_work *work,
                             const void *context) {
    static const double ENOUGH_SECONDS = 0.05;
    moe_backend *backend = self->backend;
    size_t most = backend->queues_ops ? QUEUED_RUNS : HOST_RUNS;
    double start = moe_now(), now = start, seconds[QUEUED_RUNS];
    size_t runs = 0;
    for (; runs < 2 || (runs < most && now - start < ENOUGH_SECONDS); runs++) {
        if (span->pages && !backend->queues_ops)
            deal_pages(self, span->position + span->rows);
        double before = moe_now();
        backend->ops->begin(backend, span, 1);
        work(self, context);
        backend->ops->join(backend, self->error);
        now = moe_now();
        seconds[runs] = now - before;
        self->runs++;
    }
    qsort(seconds, runs, sizeof *seconds, ascending);
    return seconds[(runs - 1) / 2];
}

// Rows that differ, with the zeros that a step would carry beside them.
static void write_hidden_states(moe_mock_stage *self, size_t rows) {
    size_t bytes = moe_pass_kept_bytes(self->model, rows);
    memset(self->hidden_states, 0, bytes);
    const moe_architecture *shape = &self->model->architecture;
    size_t width = moe_hidden_states_width(shape);
    for (size_t i = 0; i < rows * width; i++)
        if (i % width < shape->streams * shape->hidden)
            self->hidden_states[i] = (float)(i * 2654435761U % 2003) / 1001 - 1;
    self->backend->ops->write(self->backend, self->kept, self->hidden_states, bytes);
    self->backend->ops->join(self->backend, self->error);
}

static size_t repeats_of(const moe_mock_stage *self, size_t rows) {
    return self->backend->queues_ops && rows == 1 ? QUEUED_LAYERS : 1;
}

typedef struct {
    const size_t *layers;
    size_t count, rows;
} layer_sample;

static moe_view begin_pass(moe_mock_stage *self, moe_step *step, size_t rows) {
    *step = (moe_step){.architecture = &self->model->architecture,
                       .backend = self->backend,
                       .kv_type = self->plan->kv_type,
                       .rows = rows,
                       .scratch = (float *)self->scratch,
                       .layer = self->plan->layers.first,
                       .dispatch = self->dispatch,
                       .error = self->error};
    return moe_pass_resume(step, self->model, (const float *)self->weights, step->layer,
                           (float *)self->kept);
}

static void run_layer(moe_mock_stage *self, moe_step *step, size_t layer, moe_view hidden_states) {
    step->layer = layer;
    step->iteration = 0;
    step->state = (moe_state_offset){0};
    moe_pass_layer(step, self->model, self->plan->layers, hidden_states);
}

// The host meets other weights in every run. A device may replay a step that it has seen.
static void run_layers(moe_mock_stage *self, const void *context) {
    const layer_sample *sample = context;
    moe_step step;
    moe_view hidden_states = begin_pass(self, &step, sample->rows);
    size_t first = self->backend->queues_ops ? 0 : self->runs;
    for (size_t i = 0; i < repeats_of(self, sample->rows); i++)
        run_layer(self, &step, sample->layers[(first + i) % sample->count], hidden_states);
}

// A joined layer reads the positions that earlier ones selected. Those layers make a dry run, in
// which the selection stands in for its own shape check and so is the only op that runs.
static void select_for(moe_mock_stage *self, const moe_span *span, moe_layer_range earlier) {
    moe_backend *backend = self->backend;
    const moe_ops *checks = backend->shape_checks;
    moe_ops selection = {.select_rows = backend->ops->select_rows};
    moe_step step;
    backend->ops->begin(backend, span, 1);
    moe_view hidden_states = begin_pass(self, &step, span->rows);
    step.backend = NULL;
    step.candidate = backend;
    backend->shape_checks = &selection;
    for (size_t layer = earlier.first; layer < earlier.end; layer++)
        run_layer(self, &step, layer, hidden_states);
    backend->shape_checks = checks;
    backend->ops->join(backend, self->error);
}

static void skip_selection(moe_backend *backend, moe_index_lists best,
                           const moe_index_search *search) {
    (void)backend, (void)best, (void)search;
}

// Where the selection would come from another rank, every list is taken to name position 0.
static double time_joined(moe_mock_stage *self, const moe_span *span, const layer_sample *sample) {
    const bool *joined = self->model->architecture.joined;
    const moe_ops *ops = self->backend->ops;
    moe_ops unselecting = *ops;
    unselecting.select_rows = skip_selection;
    moe_layer_range earlier = {*sample->layers, *sample->layers};
    while (joined[earlier.first] && earlier.first > self->plan->layers.first)
        earlier.first--;
    if (joined[earlier.first])
        self->backend->ops = &unselecting;
    else
        select_for(self, span, earlier);
    double seconds =
        median_seconds(self, span, run_layers, &(layer_sample){sample->layers, 1, sample->rows});
    self->backend->ops = ops;
    return seconds;
}

double moe_time_layer(moe_mock_stage *stage, const size_t *layers, size_t count, size_t rows,
                      size_t position) {
    stage->page_stride = stage->model->states[*layers].page_bytes[stage->plan->kv_type];
    deal_pages(stage, position + rows);
    moe_span span = {.rows = rows,
                     .position = position,
                     .pages = stage->page_table,
                     .recurrent = stage->recurrent,
                     .next_recurrent = stage->recurrent + stage->recurrent_bytes,
                     .block_distance = 1};
    write_hidden_states(stage, rows);
    layer_sample sample = {layers, count, rows};
    double seconds = stage->model->architecture.joined[*layers]
                         ? time_joined(stage, &span, &sample)
                         : median_seconds(stage, &span, run_layers, &sample);
    return seconds / (double)repeats_of(stage, rows);
}

typedef struct {
    const moe_stored_expert *expert;
    const moe_sparse_mlp_config *config;
    size_t rows, count;
    moe_expert_job jobs[MOE_MAX_LEASES];
} expert_sample;

static void run_experts(moe_mock_stage *self, const void *context) {
    expert_sample sample = *(const expert_sample *)context;
    size_t top_k = sample.config->routing.top_k, width = sample.config->latent_size;
    width = width ? width : self->model->architecture.hidden;
    moe_view in = moe_view_of((float *)self->kept, sample.rows, width);
    moe_view parts =
        moe_view_heads(moe_view_of((float *)self->scratch, sample.rows, top_k * width), top_k);
    moe_expert_layout layout = moe_device_layout(sample.expert);
    for (size_t repeat = 0; repeat < repeats_of(self, sample.rows); repeat++) {
        for (size_t i = 0; i < sample.count; i++)
            sample.jobs[i].weights =
                moe_expert_at(sample.expert, &layout, take_weights(self, layout.bytes));
        self->backend->ops->experts(self->backend, parts, in, sample.jobs, sample.count,
                                    sample.config->activation);
    }
}

// Some of the experts stand for all. Their rows vary in number as they would by chance, since
// kernels pad them to whole tiles.
double moe_time_experts(moe_mock_stage *stage, size_t layer, size_t rows) {
    const moe_expert_locations *locations = &stage->model->expert_locations[layer];
    if (!locations->count)
        return 0;
    expert_sample sample = {locations->experts, &stage->model->layer[layer]->experts->config,
                            .rows = rows};
    size_t top_k = sample.config->routing.top_k, places = rows * top_k, used = 0;
    double share = (double)top_k / (double)locations->count;
    size_t picked =
        (size_t)round((double)locations->count * moe_share_selected(share, (double)rows));
    size_t affordable = moe_max(SAMPLE_BYTES / moe_device_layout(sample.expert).bytes, 2);
    sample.count = moe_min(picked, stage->backend->queues_ops ? (size_t)MOE_MAX_LEASES
                                                              : moe_min(affordable, HOST_EXPERTS));
    size_t mean = places / picked, spread = (size_t)sqrt((double)mean - 1);
    spread *= places / (mean + spread) >= sample.count;
    size_t stride = places / (mean + spread);
    for (size_t job = 0; job < sample.count; job++) {
        size_t count = job % 2 ? mean - spread : mean + spread;
        sample.jobs[job] = (moe_expert_job){.selected = stage->places + used, .count = count};
        for (size_t i = 0; i < count; i++)
            stage->places[used++] = (uint32_t)(i * stride + job);
    }
    write_hidden_states(stage, rows);
    return median_seconds(stage, &(moe_span){.rows = rows}, run_experts, &sample) * (double)places /
           (double)(used * repeats_of(stage, rows));
}

static void run_head(moe_mock_stage *self, const void *context) {
    moe_matrix part = place_matrix(self, *(const moe_matrix *)context);
    moe_product product = {moe_view_of((float *)self->scratch, 1, part.rows), &part};
    self->backend->ops->matmul(self->backend, moe_view_of((float *)self->kept, 1, part.cols),
                               &product, 1);
}

double moe_time_head(moe_mock_stage *stage) {
    const moe_bound_model *model = stage->model;
    const moe_resident *head = model->residents;
    if (stage->plan->layers.end < model->architecture.layers)
        return 0;
    while (head->matrix != &model->lm_head)
        head++;
    moe_matrix part = head->stored.matrix;
    size_t most = stage->backend->queues_ops ? WEIGHT_BYTES : SAMPLE_BYTES;
    while (matrix_room(&part) > moe_min(stage->weight_bytes, most))
        part.rows /= 2;
    write_hidden_states(stage, 1);
    return median_seconds(stage, &(moe_span){.rows = 1}, run_head, &part) *
           (double)head->stored.matrix.rows / (double)part.rows;
}

static void run_upload(moe_mock_stage *self, const void *context) {
    const moe_device_io *io = self->backend->io;
    io->uploaded(self->backend, io->upload(self->backend, context, 1, 0), true);
}

double moe_time_upload(moe_mock_stage *stage) {
    const moe_device_io *io = stage->backend->io;
    size_t bytes = moe_min(stage->weight_bytes, SAMPLE_BYTES / 4);
    char *host = moe_map_pages(bytes);
    double seconds = 0;
    if (!host) {
        moe_fail_memory(stage->error);
        return 0;
    }
    memset(host, ORDINARY_BYTE, bytes);
    if (io->pin(stage->backend, host, bytes, stage->error)) {
        seconds = median_seconds(stage, &(moe_span){.rows = 1}, run_upload,
                                 &(moe_transfer){stage->weights, host, bytes});
        io->unpin(stage->backend, host);
    }
    moe_unmap_pages(host, bytes);
    return seconds / (double)bytes;
}
