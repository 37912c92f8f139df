#include "models/vision/qwen_vit.h"

#include <math.h>
#include <xxhash.h>

enum { MOST_BLOCKS = 256, LONGEST_RATIO = 200 };

// ---- Binding ----

static const char *find_scope(const moe_checkpoint *checkpoint) {
    static const char *const SCOPES[] = {"model.visual.", "visual.", "vision_tower.", "v."};
    char module[MOE_NAME_BYTES];
    for (size_t i = 0; i < MOE_COUNT(SCOPES); i++)
        if (moe_resolve_name(checkpoint, NULL, SCOPES[i],
                             MOE_NAMES("patch_embed.proj", "patch_embd|patch_embed"), module))
            return SCOPES[i];
    return NULL;
}

static bool is_in(const moe_checkpoint *checkpoint) {
    return find_scope(checkpoint);
}

// transformers' name, then llama.cpp's and Ollama's; and the same for the bias.
#define NAMES_WITH(suffix, hub, llama_cpp, ollama) \
    MOE_NAMES(hub suffix, llama_cpp suffix "|" ollama suffix)
#define MODULE(...) NAMES_WITH("", __VA_ARGS__), NAMES_WITH(".bias", __VA_ARGS__)

static void bind_linear(moe_binder *binder, linear *layer, moe_names weight, moe_names bias,
                        size_t rows, size_t cols) {
    moe_bind_matrix(binder, &layer->weight, weight, rows, cols);
    moe_bind_vector(binder, &layer->bias, bias, 1, rows, MOE_AS_STORED);
}

static void bind_norm(moe_binder *binder, moe_norm *norm, moe_names weight, moe_names bias,
                      size_t width) {
    *norm = (moe_norm){.kind = MOE_NORM_LAYER, .epsilon = 1e-6F};
    moe_bind_norm(binder, &norm->weight, weight, width);
    moe_bind_vector(binder, &norm->bias, bias, 1, width, MOE_AS_STORED);
}

static size_t rows_of(const moe_binder *binder, moe_names names) {
    const moe_tensor *tensor = moe_binder_find(binder, names);
    return tensor && tensor->rank ? tensor->shape[0] : 1;
}

static void bind_block(moe_binder *binder, block *layer, size_t hidden) {
    static const moe_names FUSED = {"attn.qkv", "attn_qkv"},
                           FUSED_BIAS = {"attn.qkv.bias", "attn_qkv.bias"},
                           APART[] = {{"", "attn_q"}, {"", "attn_k"}, {"", "attn_v"}},
                           BIASES[] = {
                               {"", "attn_q.bias"}, {"", "attn_k.bias"}, {"", "attn_v.bias"}};
    bind_norm(binder, &layer->attention_norm, MODULE("norm1", "ln1", "norm1"), hidden);
    for (size_t i = 0; i < PROJECTIONS; i++) {
        linear *part = &layer->projection[i];
        if (moe_binder_has(binder, APART[QUERY])) {
            bind_linear(binder, part, APART[i], BIASES[i], hidden, hidden);
        } else {
            moe_bind_part(binder, &part->weight, FUSED, 3 * hidden, i * hidden, hidden, hidden);
            moe_bind_vector_part(binder, &part->bias, FUSED_BIAS, 3 * hidden, i * hidden, hidden,
                                 1);
        }
    }
    bind_linear(binder, &layer->output, MODULE("attn.proj", "attn_out", "attn_out"), hidden,
                hidden);
    bind_norm(binder, &layer->mlp_norm, MODULE("norm2", "ln2", "norm2"), hidden);
    size_t size = rows_of(binder, MOE_NAMES("mlp.linear_fc1", "ffn_up|mlp.linear_fc1"));
    bind_linear(binder, &layer->up, MODULE("mlp.linear_fc1", "ffn_up", "mlp.linear_fc1"), size,
                hidden);
    bind_linear(binder, &layer->down, MODULE("mlp.linear_fc2", "ffn_down", "mlp.linear_fc2"),
                hidden, size);
}

static void bind_embedding(moe_binder *binder, qwen_vit *self) {
    const moe_names first = {"patch_embed.proj", "patch_embd|patch_embed"},
                    second = {"", "patch_embd.weight.1"},
                    table = {"pos_embed", "position_embd|pos_embed"};
    const moe_tensor *tensor = moe_binder_find(binder, first);
    self->channels_last = tensor && tensor->rank == 5 && tensor->shape[1] != CHANNELS;
    self->frame_matrices = moe_binder_has(binder, second) ? FRAMES : 1;
    for (size_t i = 0; i < self->frame_matrices; i++)
        moe_bind_flattened(binder, &self->frames[i].weight, i ? second : first, self->hidden,
                           CHANNELS * self->patch * self->patch * FRAMES / self->frame_matrices);
    moe_bind_vector(binder, &self->frames->bias,
                    MOE_NAMES("patch_embed.proj.bias", "patch_embd.bias|patch_embed.bias"), 1,
                    self->hidden, MOE_AS_STORED);
    self->table_side = (size_t)sqrt((double)rows_of(binder, table));
    moe_bind_matrix(binder, &self->base.host_table, table, self->table_side * self->table_side,
                    self->hidden);
}

static void bind_merger(moe_binder *binder, qwen_vit *self) {
    size_t width = self->hidden * self->base.patches_per_token;
    bind_norm(binder, &self->merger_norm, MODULE("merger.norm", "v.post_ln", "v.merger.norm"),
              self->hidden);
    bind_linear(binder, &self->merger_up,
                MODULE("merger.linear_fc1", "mm.0", "v.merger.linear_fc1"), width, width);
    bind_linear(binder, &self->merger_down,
                MODULE("merger.linear_fc2", "mm.2", "v.merger.linear_fc2"),
                binder->architecture->hidden, width);
}

static double for_channel(const moe_config *processor, const char *key, size_t channel) {
    const json_object *value = moe_json_get(processor->values, key);
    double number = 0.5;
    if (value && !moe_json_number(channel < moe_json_length(value)
                                      ? json_object_array_get_idx(value, channel)
                                      : value,
                                  &number))
        moe_config_refuse(processor, key);
    return number;
}

// Both "edges" are areas.
static void read_processor(const moe_config *processor, qwen_vit *self) {
    moe_config size = moe_config_section(processor, "size");
    self->least_pixels = moe_config_count(processor, "min_pixels",
                                          moe_config_count(&size, "shortest_edge", 1 << 16));
    self->most_pixels =
        moe_config_count(processor, "max_pixels", moe_config_count(&size, "longest_edge", 1 << 24));
    for (size_t c = 0; c < CHANNELS; c++) {
        double mean = for_channel(processor, "image_mean", c);
        double deviation = for_channel(processor, "image_std", c);
        moe_config_require(processor, deviation > 0 && self->most_pixels,
                           "image_std and longest_edge must be positive");
        for (size_t level = 0; level < 256 && deviation > 0; level++)
            self->levels[c][level] = (float)(((double)level / 255 - mean) / deviation);
    }
    self->base.fingerprint = XXH3_64bits(self->levels, sizeof self->levels);
}

static void read_config(const moe_config *vision, qwen_vit *self) {
    moe_tower *tower = &self->base;
    size_t depth = moe_config_count(vision, "depth", 27);
    self->hidden = moe_config_count(vision, "hidden_size", 1152);
    self->patch = moe_config_count(vision, "patch_size", 16);
    self->merge = moe_config_count(vision, "spatial_merge_size", 2);
    self->heads = moe_config_count(vision, "num_heads", 16);
    self->head_dim = self->hidden / moe_max(self->heads, 1);
    moe_config_expect_text(vision, "hidden_act", "gelu_pytorch_tanh");
    moe_config_require(vision,
                       depth <= MOST_BLOCKS && self->patch && self->patch <= 256 && self->merge &&
                           self->merge <= 8 && self->hidden == self->heads * self->head_dim &&
                           self->head_dim && self->head_dim % 4 == 0 &&
                           self->head_dim <= MOST_HEAD_DIM &&
                           moe_config_count(vision, "temporal_patch_size", FRAMES) == FRAMES,
                       "the sizes in vision_config must fit together");
    moe_config rope = moe_config_section(vision, "rope_parameters");
    double theta =
        moe_config_number(&rope, "rope_theta", moe_config_number(vision, "rope_theta", 1e4));
    if (moe_failed(vision->error))
        return;
    moe_rope_config_frequencies(
        &(moe_rope_config){.width = self->head_dim / 2, .theta = theta, .factor = 1},
        self->frequencies);
    tower->stages = depth + 2;
    tower->patches_per_token = self->merge * self->merge;
    tower->kept_width = 2 * self->hidden + self->head_dim;
    tower->staging_width =
        (size_t)CHANNELS * FRAMES * self->patch * self->patch + 2 * self->hidden + self->head_dim;
}

static moe_tower *bind(moe_binder *binder, const moe_tower_config *config) {
    qwen_vit *self = moe_binder_alloc(binder, 1, sizeof *self);
    if (!self)
        return NULL;
    read_config(&config->vision, self);
    read_processor(&config->processor, self);
    if (!(self->blocks = moe_binder_alloc(binder, self->base.stages, sizeof(block))))
        return NULL;
    bool gguf = binder->checkpoint->gguf_tensors;
    const char *scope = is_in(binder->checkpoint) ? find_scope(binder->checkpoint) : "v.";
    moe_binder_enter(binder, "%s", scope);
    bind_embedding(binder, self);
    while (++binder->layer + 1 < self->base.stages) {
        moe_binder_enter(binder, "%s%s.%zu.", scope, gguf ? "blk" : "blocks", binder->layer - 1);
        bind_block(binder, &self->blocks[binder->layer - 1], self->hidden);
    }
    moe_binder_enter(binder, "%s", gguf ? "" : scope);
    bind_merger(binder, self);
    self->base.keys = moe_bind_kv(binder, self->heads, self->head_dim);
    self->base.values = moe_bind_kv(binder, self->heads, self->head_dim);
    moe_bind_attention(binder, self->heads, self->head_dim, self->head_dim);
    // Qwen3-VL's mmproj has the same type and may have the same sizes.
    for (size_t i = 0; gguf && i < binder->checkpoint->tensor_count; i++)
        if (moe_name_starts(binder->checkpoint->tensors[i].name, "v.deepstack"))
            moe_fail(binder->error, MOE_ERROR_UNSUPPORTED,
                     "%s has DeepStack layers, so it is another model's; use this model's mmproj",
                     binder->checkpoint->name);
    return &self->base;
}

// ---- An image's size ----

static bool fit(const moe_tower *tower, moe_image_size size, size_t most_tokens,
                moe_image_grid *grid, moe_error *error) {
    const qwen_vit *self = (const qwen_vit *)tower;
    if (moe_max(size.width, size.height) > LONGEST_RATIO * moe_min(size.width, size.height))
        return moe_fail(error, MOE_ERROR_INPUT,
                        "it has %zu x %zu pixels, and the model takes no side over %d times the "
                        "other; crop or pad it",
                        size.width, size.height, LONGEST_RATIO);
    size_t side = self->patch * self->merge;
    double width = (double)size.width, height = (double)size.height, unit = (double)side;
    double most = fmin((double)self->most_pixels, (double)most_tokens * unit * unit);
    double least = fmin((double)self->least_pixels, (double)most_tokens * unit * unit);
    // Halves go to even, as in Python.
    double lines = rint(height / unit), columns = rint(width / unit);
    if (lines * columns * unit * unit > most) {
        double factor = sqrt(height * width / most);
        lines = floor(height / factor / unit);
        columns = floor(width / factor / unit);
    } else if (lines * columns * unit * unit < least) {
        double factor = sqrt(least / (height * width));
        lines = ceil(height * factor / unit);
        columns = ceil(width * factor / unit);
    }
    grid->lines = moe_max((size_t)lines, 1);
    grid->columns = moe_max((size_t)columns, 1);
    // Rounding up may have passed the cap.
    while (moe_grid_tokens(grid) > most_tokens)
        --*(grid->lines > grid->columns ? &grid->lines : &grid->columns);
    grid->size = (moe_image_size){grid->columns * side, grid->lines * side};
    return true;
}

// ---- The language model's side ----

static void write_marks(moe_buffer *prompt, size_t number, json_object *request) {
    if (json_object_get_boolean(
            moe_json_get(moe_json_get(request, "chat_template_kwargs"), "add_vision_id")))
        moe_buffer_printf(prompt, "Picture %zu: ", number);
    moe_buffer_text(prompt, "<|vision_start|><|image_pad|><|vision_end|>");
}

static const json_object *find_sections(const moe_config *config) {
    if (config->checkpoint->gguf_tensors) {
        json_object_object_foreach(config->checkpoint->gguf_numbers, key, value) {
            if (moe_name_ends(key, ".rope.dimension_sections") ||
                moe_name_ends(key, ".rope.mrope_section"))
                return value;
        }
    }
    const json_object *scaled =
        moe_json_get(moe_json_get(config->values, "rope_scaling"), "mrope_section");
    return scaled ? scaled
                  : moe_json_get(moe_json_get(config->values, "rope_parameters"), "mrope_section");
}

// None of this bears on text, so a value that makes no sense is not refused.
static void read_shape(const moe_config *config, moe_architecture *shape) {
    static const int64_t USUAL[] = {11, 11, 10};
    const json_object *sections = find_sections(config);
    int64_t number;
    shape->has_mrope = true;
    for (size_t i = 0; i < MOE_COUNT(USUAL); i++) {
        bool given = i < moe_json_length(sections) &&
                     moe_json_integer(json_object_array_get_idx(sections, i), &number);
        shape->mrope_section[i] = (size_t)(given ? number : USUAL[i]);
    }
    shape->has_image_token =
        moe_json_integer(moe_json_get(config->top_level, "image_token_id"), &number) &&
        (size_t)number < shape->vocabulary;
    shape->image_token = shape->has_image_token ? (size_t)number : 0;
}

const moe_tower_kind moe_qwen_vit = {
    .placeholder = "<|image_pad|>",
    .projector_type = "qwen3vl_merger",
    .write_marks = write_marks,
    .read_shape = read_shape,
    .is_in = is_in,
    .bind = bind,
    .fit = fit,
    .run = moe_qwen_vit_run,
};
