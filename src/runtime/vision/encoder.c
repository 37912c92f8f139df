#include "runtime/vision/encoder.h"

#include <math.h>
#include <stdlib.h>

#include "base/segment.h"
#include "base/size_text.h"
#include "image/resize.h"
#include "runtime/room.h"
#include "runtime/runtime.h"
#include "runtime/vision/tower_weights.h"

// A tile's tokens. On the CPU, a tile is also how long other replies and a cancel must wait.
enum { HOST_TILE = 128, DEVICE_TILE = 1024, LEAST_TILE = 16 };

enum { PASSES = 2, UNCOUNTED = 1 << 20 }; // a plan's margin has room for so much

struct moe_encoder {
    moe_engine *engine;
    const moe_tower *tower;
    moe_prompt_image *image;
    moe_tier tier;
    moe_backend *backend;
    moe_limits limits; // its `rows` are a tile's, and its `positions` all the patches

    moe_loan memory[MOE_TIERS], headroom;
    size_t pinned_bytes;
    moe_reader *own_reader; // for a projector's file
    moe_tower_weights weights;
    uint8_t *decoded, *pixels;
    void *resize_scratch, *workspace;
    float *scratch;
    void **pages;

    moe_tower_tile tile; // the next to run
    bool has_pixels;
};

static moe_step step_of(const moe_encoder *self, size_t rows, moe_error *error) {
    return (moe_step){.kv_type = moe_kv_type_of(self->backend),
                      .rows = rows,
                      .scratch = self->scratch ? self->scratch : moe_dry_run_scratch(),
                      .error = error};
}

// Returns the scratch that a tile needs. What `candidate`, if given, declines is left in `why`.
static size_t dry_run(const moe_encoder *self, moe_backend *candidate, moe_error *why) {
    moe_tower_tile tile = {.grid = self->image->grid, .kept = moe_dry_run_scratch()};
    size_t most = 0;
    for (tile.stage = 0; tile.stage < self->tower->stages; tile.stage++)
        for (tile.pass = 0; tile.pass < PASSES; tile.pass++) {
            moe_step step = step_of(self, self->limits.rows, why);
            step.candidate = candidate;
            self->tower->kind->run(&step, self->tower, &tile);
            moe_step_is_accepted(&step);
            most = moe_max(most, step.scratch_peak);
        }
    return most * sizeof(float);
}

static void choose_backend(moe_encoder *self) {
    const moe_stage *device = &self->engine->stage[MOE_TIER_DEVICE];
    moe_error declined = {0};
    self->backend = device->backend;
    if (moe_stage_runs(device->plan))
        dry_run(self, device->backend, &declined);
    self->tier =
        moe_stage_runs(device->plan) && !moe_failed(&declined) ? MOE_TIER_DEVICE : MOE_TIER_HOST;
    self->backend = self->engine->stage[self->tier].backend;
}

// The next part of a loan; NULL while that is only being measured.
static void *carve(const moe_loan *loan, size_t *used, size_t bytes) {
    char *part = loan->memory ? loan->memory + *used : NULL;
    *used += moe_round_up(bytes, MOE_DIRECT_ALIGNMENT);
    return part;
}

// The same in the memory of the tier that runs the tower.
static void *carve_own(const moe_encoder *self, size_t *used, size_t bytes) {
    *used = moe_within_segment(*used, bytes, self->engine->plan.stage[self->tier].segment_bytes);
    return carve(&self->memory[self->tier], used, bytes);
}

// Gives every part its place, and `used` the size of each tier's loan.
static void lay_out(moe_encoder *self, size_t used[MOE_TIERS]) {
    const moe_tower *tower = self->tower;
    const moe_image_header *header = &self->image->header;
    const moe_loan *host = &self->memory[MOE_TIER_HOST];
    size_t *on_host = &used[MOE_TIER_HOST], *on_own = &used[self->tier];
    size_t patches = self->limits.positions, scratch = dry_run(self, NULL, NULL);
    moe_image_size size = self->image->grid.size;
    used[MOE_TIER_HOST] = used[MOE_TIER_DEVICE] = 0;
    for (size_t i = 0; i < 2; i++)
        self->weights.buffers[i] = carve(host, on_host, moe_tower_buffer_bytes(tower, i));
    self->pixels = carve(host, on_host, 3 * size.width * size.height);

    // Decoding is over before the tower starts, so the two share the rest.
    size_t decoding = *on_host;
    self->decoded = carve(host, &decoding, header->pixel_bytes);
    self->resize_scratch = carve(host, &decoding, moe_resize_scratch_bytes(header, size));
    self->tile.staging =
        carve(host, on_host, self->limits.rows * tower->staging_width * sizeof(float));
    if (self->tier == MOE_TIER_DEVICE)
        self->weights.on_device = carve_own(self, on_own, moe_tower_device_bytes(tower));
    self->tile.kept = carve_own(self, on_own, patches * tower->kept_width * sizeof(float));
    self->scratch = carve_own(self, on_own, scratch);
    self->workspace =
        carve_own(self, on_own, self->backend->ops->workspace_bytes(self->backend, &self->limits));
    for (size_t page = 0; page * MOE_PAGE_POSITIONS < patches; page++)
        self->pages[page] =
            carve_own(self, on_own, tower->state.page_bytes[moe_kv_type_of(self->backend)]);
    *on_host = moe_max(*on_host, decoding);
}

static void return_memory(moe_encoder *self) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        moe_loan_return(self->engine, &self->memory[tier]);
    moe_loan_return(self->engine, &self->headroom);
}

// Returns the tier that has no room, or MOE_TIERS. `needed` receives what each is asked for.
static moe_tier take_memory(moe_encoder *self, size_t needed[MOE_TIERS]) {
    moe_engine *engine = self->engine;
    moe_prompt_image *image = self->image;
    size_t used[MOE_TIERS], decoder = image->header.decoder_bytes;
    size_t embeddings =
        moe_grid_tokens(&image->grid) * engine->model->architecture.hidden * sizeof(float);
    lay_out(self, used);
    needed[MOE_TIER_HOST] = used[MOE_TIER_HOST] + embeddings + decoder;
    needed[MOE_TIER_DEVICE] = used[MOE_TIER_DEVICE];
    moe_tier lacking = MOE_TIERS;
    // What lasts longest is taken first, so that the rest leaves no gap above it in the room.
    if (!moe_loan_take(engine, MOE_TIER_HOST, embeddings, &image->embeddings) ||
        (decoder > UNCOUNTED && !moe_loan_take_headroom(engine, decoder, &self->headroom)))
        lacking = MOE_TIER_HOST;
    for (moe_tier tier = 0; tier < MOE_TIERS && lacking == MOE_TIERS; tier++)
        if (used[tier] && !moe_loan_take(engine, tier, used[tier], &self->memory[tier]))
            lacking = tier;
    if (lacking == MOE_TIERS) {
        lay_out(self, used);
    } else {
        return_memory(self);
        moe_loan_return(engine, &image->embeddings);
    }
    return lacking;
}

// Shorter tiles give the same bits, in less memory.
static bool find_memory(moe_encoder *self, moe_error *error) {
    size_t tokens = moe_grid_tokens(&self->image->grid), needed[MOE_TIERS];
    for (size_t most = self->tier == MOE_TIER_HOST ? HOST_TILE : DEVICE_TILE;; most /= 4) {
        self->limits.rows = moe_min(tokens, most) * self->tower->patches_per_token;
        moe_tier lacking = take_memory(self, needed);
        if (lacking == MOE_TIERS)
            return true;
        if (most / 4 < LEAST_TILE)
            return moe_fail(error, MOE_ERROR_MEMORY,
                            "an image of %zu tokens needs %s while it is encoded, which the budget "
                            "cannot spare; raise %s by that much, or send a smaller image",
                            tokens, moe_size_format(needed[lacking]).text,
                            lacking == MOE_TIER_HOST ? "moe_options.memory" : "moe_options.vram");
    }
}

static bool open_weights(moe_encoder *self, moe_error *error) {
    const moe_checkpoint *projector = self->tower->projector;
    self->weights.tower = self->tower;
    self->weights.reader = self->engine->reader;
    if (projector) {
        const moe_weight_file *file = projector->files;
        self->weights.reader = self->own_reader =
            moe_reader_open(&moe_process_runtime()->io, &file->path, 1, self->engine->io, error);
        if (!self->own_reader ||
            !moe_source_file_unchanged(file->source_file, moe_reader_stamp(self->own_reader, 0),
                                       file->path, error))
            return false;
    }
    // Without pinning, weights only take longer to reach a device.
    const moe_loan *host = &self->memory[MOE_TIER_HOST];
    size_t bytes = (size_t)((char *)self->pixels - host->memory);
    if (self->backend->io && !host->in_room &&
        self->backend->io->pin(self->backend, host->memory, bytes, &(moe_error){0}))
        self->pinned_bytes = bytes;
    return moe_tower_weights_open(&self->weights, error);
}

moe_encoder *moe_encoder_open(moe_engine *engine, const moe_tower *tower, moe_prompt_image *image,
                              moe_error *error) {
    size_t patches = moe_grid_tokens(&image->grid) * tower->patches_per_token;
    moe_encoder *self = calloc(1, sizeof *self);
    void **pages = calloc(moe_ceil_div(patches, MOE_PAGE_POSITIONS), sizeof *pages);
    if (!self || !pages) {
        free(self);
        free(pages);
        moe_fail_memory(error);
        return NULL;
    }
    *self = (moe_encoder){engine, tower, image, .limits = tower->limits, .pages = pages};
    self->limits.rows = tower->patches_per_token;
    self->limits.spans = 1;
    self->limits.positions = patches;
    choose_backend(self);
    self->limits.spare_bytes = engine->plan.stage[self->tier].limits.spare_bytes;
    if (!find_memory(self, error) || !open_weights(self, error)) {
        moe_encoder_close(self);
        return NULL;
    }
    self->tile.grid = image->grid;
    self->tile.pixels = self->pixels;
    self->tile.embeddings = (float *)image->embeddings.memory;
    self->tile.pool = engine->machine.pool;
    return self;
}

const moe_prompt_image *moe_encoder_image(const moe_encoder *encoder) {
    return encoder->image;
}

void moe_encoder_close(moe_encoder *encoder) {
    if (!encoder)
        return;
    moe_tower_weights_close(&encoder->weights);
    moe_reader_close(encoder->own_reader);
    if (encoder->pinned_bytes)
        encoder->backend->io->unpin(encoder->backend, encoder->memory[MOE_TIER_HOST].memory);
    return_memory(encoder);
    if (!encoder->image->encoded)
        moe_loan_return(encoder->engine, &encoder->image->embeddings);
    free(encoder->pages);
    free(encoder);
}

// A request holds only its images' files, since most of a conversation's are in the cache already.
static bool make_pixels(moe_encoder *self, moe_error *error) {
    const moe_prompt_image *image = self->image;
    self->has_pixels = moe_image_decode(image->file, &image->header, self->decoded, error);
    moe_loan_return(self->engine, &self->headroom);
    if (self->has_pixels)
        moe_image_resize(&image->header, self->decoded, image->grid.size, self->pixels,
                         self->resize_scratch);
    return self->has_pixels;
}

static bool buffers_are_pinned(const moe_encoder *self) {
    const moe_stage *host = &self->engine->stage[MOE_TIER_HOST];
    return self->pinned_bytes || (self->memory[MOE_TIER_HOST].in_room &&
                                  (char *)self->pixels <= host->room + host->pinned_bytes);
}

// In the second pass every tile stands at the end of the patches, and so sees them all.
static void run_tile(moe_encoder *self, moe_error *error) {
    moe_tower_tile *tile = &self->tile;
    size_t patches = self->limits.positions,
           rows = moe_min(self->limits.rows, patches - tile->first);
    moe_span span = {
        .rows = rows, .position = tile->pass ? patches - rows : tile->first, .pages = self->pages};
    moe_step step = step_of(self, rows, error);
    step.backend = self->backend;
    MOE_OP(&step, begin, &span, 1);
    self->tower->kind->run(&step, self->tower, tile);
    MOE_OP(&step, join, error);
    if ((tile->first += rows) < patches)
        return;
    tile->first = 0;
    tile->pass = (tile->pass + 1) % PASSES;
    tile->stage += !tile->pass;
}

static bool check_finite(const moe_encoder *self, moe_error *error) {
    size_t count = moe_grid_tokens(&self->tile.grid) * self->engine->model->architecture.hidden;
    unsigned finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(self->tile.embeddings[i]) < INFINITY;
    return finite || moe_fail(error, MOE_ERROR_INPUT,
                              "the vision tower in %s gives numbers that are not finite; its "
                              "weights are probably damaged, so use another copy",
                              self->tower->checkpoint->name);
}

// The back end's workspace is the tower's only meanwhile. A device takes a whole stage at once.
static void run_tiles(moe_encoder *self, moe_error *error) {
    moe_engine *engine = self->engine;
    moe_backend *backend = self->backend;
    const moe_stage *stage = &engine->stage[self->tier];
    size_t running = self->tile.stage;
    if (self->weights.stage == running &&
        !moe_tower_weights_next(&self->weights, backend, buffers_are_pinned(self), error)) {
        backend->ops->join(backend, error);
        return;
    }
    moe_pool_take_turn(engine->machine.pool);
    backend->ops->use_workspace(backend, &self->limits, self->workspace);
    do
        run_tile(self, error);
    while (backend->io && self->tile.stage == running && !moe_failed(error));
    if (moe_stage_runs(stage->plan))
        backend->ops->use_workspace(backend, &stage->plan->limits, moe_stage_workspace(stage));
    moe_pool_end_turn(engine->machine.pool);
}

bool moe_encoder_advance(moe_encoder *encoder, moe_error *error) {
    double start = moe_now();
    moe_room_note_use(encoder->engine);
    if (encoder->has_pixels)
        run_tiles(encoder, error);
    else
        make_pixels(encoder, error);
    encoder->image->encoded = encoder->tile.stage == encoder->tower->stages && !moe_failed(error) &&
                              check_finite(encoder, error);
    encoder->engine->times.all += moe_now() - start;
    return !moe_failed(error);
}
