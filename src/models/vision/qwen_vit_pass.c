#include <math.h>
#include <string.h>

#include "base/trigonometry.h"
#include "models/vision/qwen_vit.h"

// The tile's rows of what is kept.
typedef struct {
    moe_view hidden, queries, angles;
} activations;

static activations activations_of(const moe_step *step, const qwen_vit *self,
                                  const moe_tower_tile *tile) {
    size_t patches = moe_grid_tokens(&tile->grid) * self->base.patches_per_token;
    size_t widths[] = {self->hidden, self->hidden, self->head_dim};
    moe_view views[3];
    for (size_t i = 0; i < 3; i++)
        views[i] = moe_view_of(
            moe_floats_after(tile->kept, i * patches * self->hidden + tile->first * widths[i]),
            step->rows, widths[i]);
    return (activations){views[0], views[1], views[2]};
}

// The tower's inputs, which the host prepares a row at a time.
typedef struct {
    const qwen_vit *tower;
    const moe_tower_tile *tile;
    moe_view patches, positions, table_rows, angles;
} inputs;

static void fill_patch(const inputs *in, size_t line, size_t column, float *out) {
    const qwen_vit *self = in->tower;
    size_t side = self->patch, area = side * side, frames = FRAMES / self->frame_matrices;
    size_t row_bytes = in->tile->grid.size.width * CHANNELS;
    size_t channel_stride = self->channels_last ? 1 : frames * area;
    size_t pixel_stride = self->channels_last ? CHANNELS : 1;
    for (size_t y = 0; y < side; y++) {
        const uint8_t *row =
            in->tile->pixels + (line * side + y) * row_bytes + column * side * CHANNELS;
        for (size_t frame = 0; frame < frames; frame++)
            for (size_t c = 0; c < CHANNELS; c++) {
                float *to = out + c * channel_stride + (frame * area + y * side) * pixel_stride;
                for (size_t x = 0; x < side; x++)
                    to[x * pixel_stride] = self->levels[c][row[x * CHANNELS + c]];
            }
    }
}

// Bilinear, with the table's corners on the image's.
static void fill_position(const qwen_vit *self, const size_t place[2], const size_t extent[2],
                          float *restrict out, float *restrict table_row) {
    size_t last = self->table_side - 1;
    memset(out, 0, self->hidden * sizeof *out);
    for (size_t corner = 0; corner < 4; corner++) {
        size_t index = 0;
        float weight = 1;
        for (size_t axis = 0; axis < 2; axis++) {
            float at = (float)(place[axis] * last) / (float)moe_max(extent[axis] - 1, 1);
            size_t further = corner >> axis & 1;
            index = index * self->table_side + moe_min((size_t)at + further, last);
            weight *= further ? at - floorf(at) : 1 - (at - floorf(at));
        }
        moe_dequantize_row(&self->base.host_table, index, table_row);
        for (size_t i = 0; i < self->hidden; i++)
            out[i] += weight * table_row[i];
    }
}

// Patches go token by token, so that the merger finds a token's side by side.
static void fill_inputs(void *context, size_t row, size_t thread) {
    (void)thread;
    const inputs *in = context;
    const qwen_vit *self = in->tower;
    const moe_image_grid *grid = &in->tile->grid;
    size_t merge = self->merge, patch = in->tile->first + row, token = patch / (merge * merge);
    size_t place[2] = {token / grid->columns * merge + patch / merge % merge,
                       token % grid->columns * merge + patch % merge};
    fill_patch(in, place[0], place[1], moe_view_at(in->patches, row, 0));
    fill_position(self, place, (size_t[]){grid->lines * merge, grid->columns * merge},
                  moe_view_at(in->positions, row, 0), moe_view_at(in->table_rows, row, 0));
    // Half of a head's pairs turn by the line, and half by the column.
    float *angles = moe_view_at(in->angles, row, 0);
    for (size_t i = 0, pairs = in->angles.width / 2, each = pairs / 2; i < pairs; i++) {
        size_t position = place[i / each];
        double sine, cosine;
        moe_sine_and_cosine((float)position * self->frequencies[i % each], &sine, &cosine);
        angles[i] = (float)cosine;
        angles[pairs + i] = (float)sine;
    }
}

static moe_view view_after(moe_view before, size_t width) {
    return moe_view_of(before.data + before.rows * before.width, before.rows, width);
}

static void write_view(moe_step *step, moe_view to, moe_view host) {
    MOE_OP(step, write, to.data, host.data, host.rows * host.width * sizeof(float));
}

static void embed(moe_step *step, const qwen_vit *self, const moe_tower_tile *tile,
                  activations kept) {
    moe_view patches = moe_step_scratch(step, CHANNELS * self->patch * self->patch * FRAMES /
                                                  self->frame_matrices);
    moe_view update = moe_step_scratch(step, self->hidden);
    if (step->backend) {
        inputs in = {self, tile, .patches = moe_view_of(tile->staging, step->rows, patches.width)};
        in.positions = view_after(in.patches, self->hidden);
        in.table_rows = view_after(in.positions, self->hidden);
        in.angles = view_after(in.table_rows, kept.angles.width);
        moe_pool_run(tile->pool, step->rows, fill_inputs, &in);
        write_view(step, patches, in.patches);
        write_view(step, kept.hidden, in.positions);
        write_view(step, kept.angles, in.angles);
    }
    for (size_t i = 0; i < self->frame_matrices; i++) {
        moe_step_project(step, update, patches, &self->frames[i].weight);
        MOE_OP(step, add, kept.hidden, update, 1);
    }
    MOE_OP(step, add_bias, kept.hidden, self->frames->bias);
}

static moe_view apply(moe_step *step, const linear *layer, moe_view in) {
    moe_view out = moe_step_scratch(step, layer->weight.rows);
    moe_step_project(step, out, in, &layer->weight);
    MOE_OP(step, add_bias, out, layer->bias);
    return out;
}

static moe_view normed(moe_step *step, const moe_norm *norm, moe_view in) {
    moe_view out = moe_step_scratch(step, in.width);
    MOE_OP(step, norm, out, in, norm);
    return out;
}

static void project(moe_step *step, const qwen_vit *self, const block *layer, activations kept) {
    moe_view in = normed(step, &layer->attention_norm, kept.hidden);
    moe_product products[PROJECTIONS];
    for (size_t i = 0; i < PROJECTIONS; i++)
        products[i] = (moe_product){i == QUERY ? kept.queries : moe_step_scratch(step, in.width),
                                    &layer->projection[i].weight};
    MOE_OP(step, matmul, in, products, PROJECTIONS);
    for (size_t i = 0; i < PROJECTIONS; i++) {
        moe_view heads = moe_view_heads(products[i].out, self->heads);
        MOE_OP(step, add_bias, products[i].out, layer->projection[i].bias);
        if (i != VALUE)
            MOE_OP(step, rope, heads, kept.angles, MOE_PAIRS_HALVES);
        if (i != QUERY)
            MOE_OP(step, kv_store,
                   moe_step_kv(step, i == KEY ? self->base.keys : self->base.values), heads);
    }
}

static void attend_and_feed_forward(moe_step *step, const qwen_vit *self, const block *layer,
                                    activations kept) {
    moe_attention attention = {.keys = moe_step_kv(step, self->base.keys),
                               .values = moe_step_kv(step, self->base.values),
                               .scale = 1 / sqrtf((float)self->head_dim),
                               .whole_span = true};
    moe_view mixed = moe_step_scratch(step, kept.hidden.width);
    MOE_OP(step, attention, moe_view_heads(mixed, self->heads),
           moe_view_heads(kept.queries, self->heads), &attention);
    moe_view update = apply(step, &layer->output, mixed);
    MOE_OP(step, add, kept.hidden, update, 1);
    step->scratch_used = 0;
    moe_view inner = apply(step, &layer->up, normed(step, &layer->mlp_norm, kept.hidden));
    MOE_OP(step, activate, inner, moe_activation_of(MOE_ACT_GELU_TANH));
    update = apply(step, &layer->down, inner);
    MOE_OP(step, add, kept.hidden, update, 1);
}

static void merge(moe_step *step, const qwen_vit *self, const moe_tower_tile *tile,
                  activations kept) {
    size_t patches = self->base.patches_per_token;
    float *joined = normed(step, &self->merger_norm, kept.hidden).data;
    step->rows /= patches;
    moe_view inner =
        apply(step, &self->merger_up, moe_view_of(joined, step->rows, patches * self->hidden));
    MOE_OP(step, activate, inner, moe_activation_of(MOE_ACT_GELU));
    moe_view out = apply(step, &self->merger_down, inner);
    MOE_OP(step, read, moe_floats_after(tile->embeddings, tile->first / patches * out.width),
           out.data, out.rows * out.width * sizeof(float));
}

void moe_qwen_vit_run(moe_step *step, const moe_tower *tower, const moe_tower_tile *tile) {
    const qwen_vit *self = (const qwen_vit *)tower;
    activations kept = activations_of(step, self, tile);
    if (tile->stage && tile->stage + 1 < tower->stages)
        (tile->pass ? attend_and_feed_forward : project)(step, self, &self->blocks[tile->stage - 1],
                                                         kept);
    else if (!tile->pass)
        (tile->stage ? merge : embed)(step, self, tile, kept);
}
