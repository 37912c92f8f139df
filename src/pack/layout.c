#include "pack/layout.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "format/checksums.h"
#include "format/gguf.h"
#include "format/packed.h"
#include "format/text_files.h"
#include "pack/header.h"
#include "pack/tensor_roles.h"

enum { PLANE_ALIGNMENT = 256, MAX_TEXT_FILE = 128 << 20 };

static const char RESIDENT[] = "resident.safetensors", EXTRA[] = "extra.safetensors",
                  VISION[] = "vision.safetensors";

bool moe_is_packed_weights_name(const char *name) {
    return strcmp(name, RESIDENT) == 0 || strcmp(name, EXTRA) == 0 || strcmp(name, VISION) == 0 ||
           strcmp(name, MOE_PACKED_PROJECTOR) == 0 ||
           (moe_name_starts(name, "layer-") && moe_name_ends(name, MOE_PACKED_EXPERTS_EXTENSION));
}

bool moe_is_packed_setting_name(const char *name) {
    for (const char *const *setting = moe_ollama_settings; *setting; setting++)
        if (strcmp(name, *setting) == 0)
            return true;
    return moe_is_text_file(name, false) || moe_is_image_settings(name) ||
           strcmp(name, MOE_PACKED_GGUF_METADATA) == 0;
}

// The pointer lasts until the next file is added.
static moe_output_file *add_file(moe_layout *layout, const char *name, moe_error *error) {
    if (!name || !moe_reserve(&layout->files, &layout->file_capacity, layout->file_count + 1,
                              sizeof *layout->files)) {
        moe_fail_memory(error);
        return NULL;
    }
    moe_output_file *file = &layout->files[layout->file_count++];
    *file = (moe_output_file){.name = name,
                              .first_checksum = layout->checksum_count,
                              .first_placement = layout->placement_count};
    return file;
}

static bool add_text_file(moe_layout *layout, const char *name, moe_error *error) {
    moe_source *source = layout->model->checkpoint->source;
    const moe_source_file *text = moe_source_optional(source, name, error);
    if (!text)
        return !moe_failed(error);
    if (text->size > MAX_TEXT_FILE)
        return moe_fail(error, MOE_ERROR_INPUT, "%s/%s is larger than the limit of %d bytes",
                        source->location, name, MAX_TEXT_FILE);
    moe_output_file *file = add_file(layout, name, error);
    if (file)
        file->bytes = text->size;
    return file && moe_source_read(source, text, 0, text->size, &file->header, error);
}

// Only plain names are taken from the source, so none can lead out of the folder.
static bool add_text_files(moe_layout *layout, moe_error *error) {
    bool has_tokenizer_json = moe_source_find(layout->model->checkpoint->source, "tokenizer.json");
    for (const char *const *name = moe_text_files; *name; name++)
        if (moe_is_text_file(*name, has_tokenizer_json) && !add_text_file(layout, *name, error))
            return false;
    const moe_source *source = layout->model->checkpoint->source;
    for (size_t i = 0; i < source->file_count; i++) {
        const char *name = source->files[i].name;
        bool tokenizer = moe_is_tiktoken_file(name) || moe_is_tokenizer_module(name);
        if ((tokenizer ? !has_tokenizer_json : moe_is_image_settings(name)) &&
            !add_text_file(layout, name, error))
            return false;
    }
    return true;
}

// The first part's metadata, as a GGUF file with no tensors; and an Ollama model's settings.
static bool add_gguf_metadata(moe_layout *layout, moe_error *error) {
    const moe_checkpoint *checkpoint = layout->model->checkpoint;
    moe_output_file *file = add_file(layout, MOE_PACKED_GGUF_METADATA, error);
    moe_gguf gguf = {0};
    bool ok = file && moe_gguf_read(&gguf, checkpoint->source, checkpoint->gguf_metadata, error);
    if (ok) {
        file->header = gguf.bytes;
        gguf.bytes = (moe_buffer){0};
        file->bytes = gguf.position;
        moe_buffer_truncate(&file->header, gguf.position);
        memset(file->header.data + MOE_GGUF_TENSOR_COUNT_AT, 0, sizeof gguf.tensor_count);
    }
    moe_gguf_free(&gguf);
    for (const char *const *name = moe_ollama_settings; ok && *name; name++)
        ok = !moe_source_find(checkpoint->source, *name) || add_text_file(layout, *name, error);
    return ok;
}

static bool describe_quantized(moe_tensor_place *placement, moe_arena *arena) {
    static const char *const SUFFIXES[] = {".weight", ".scales", ".biases"};
    const moe_tensor *from = placement->from;
    size_t cols = placement->stored->matrix.cols;
    size_t rows = placement->stored->matrix.rows * placement->slabs;
    size_t stem =
        strlen(from->name) - (moe_name_ends(from->name, ".weight") ? strlen(".weight") : 0);
    placement->outputs = MOE_COUNT(SUFFIXES);
    for (moe_plane plane = 0; plane < MOE_COUNT(SUFFIXES); plane++) {
        moe_tensor *to = &placement->to[plane];
        size_t width = plane == MOE_CODES ? cols * placement->bits / 32 : cols / placement->group;
        *to = *from;
        to->dtype = plane == MOE_CODES ? "U32" : "BF16";
        to->shape[to->rank - 1] = width;
        to->bytes = rows * width * (plane == MOE_CODES ? sizeof(uint32_t) : sizeof(uint16_t));
        if (!(to->name = moe_arena_printf(arena, "%.*s%s", (int)stem, from->name, SUFFIXES[plane])))
            return false;
    }
    return true;
}

// Puts a tensor in the file added last, at `*end` of the file or record, and marks it as done.
static bool place(moe_layout *layout, const moe_tensor *from, moe_use *use, size_t alignment,
                  uint64_t *end, moe_error *error) {
    const moe_checkpoint *checkpoint = layout->model->checkpoint;
    moe_tensor_place placement = {
        .from = from,
        .to = {*from},
        .outputs = 1,
        .slabs = use->kind == MOE_USE_ALL_EXPERTS ? from->shape[0] : 1,
        .checksum = layout->checksum_count + (use->kind == MOE_USE_ONE_EXPERT ? use->expert : 0),
        .bits = use->bits,
        .group = use->group,
        .stored = use->stored,
    };
    if (placement.slabs == 1 && moe_tensor_span(from) != from->bytes)
        return moe_fail(error, MOE_ERROR_INPUT, "%s has a damaged entry for %s; pack it again",
                        checkpoint->files[from->file].path, from->name);
    if ((use->bits && !describe_quantized(&placement, &layout->arena)) ||
        !moe_reserve(&layout->placements, &layout->placement_capacity, layout->placement_count + 1,
                     sizeof placement))
        return moe_fail_memory(error);
    for (moe_tensor *to = placement.to; to < placement.to + placement.outputs; to++) {
        to->file = layout->file_count - 1;
        to->offset = moe_round_up(*end, alignment);
        to->stride = 0;
        *end = to->offset + to->bytes / placement.slabs;
    }
    layout->placements[layout->placement_count++] = placement;
    use->kind = MOE_USE_DROPPED;
    return true;
}

static bool finish_file(moe_layout *layout, size_t first_placement, uint64_t data_bytes,
                        moe_error *error) {
    moe_output_file *file = &layout->files[layout->file_count - 1];
    file->kind = MOE_OUTPUT_TENSORS;
    file->placement_count = layout->placement_count - first_placement;
    file->checksum_count = layout->checksum_count - file->first_checksum;
    if (!moe_header_write(file, layout->placements + first_placement,
                          layout->placement_count - first_placement))
        return moe_fail_memory(error);
    file->bytes = file->header.length + data_bytes;
    return true;
}

// safetensors allows no padding, so the tensors that would misalign the next one go last.
static bool add_safetensors(moe_layout *layout, const char *name, moe_use *uses, moe_use_kind kind,
                            moe_error *error) {
    const moe_checkpoint *checkpoint = layout->model->checkpoint;
    size_t first = layout->placement_count;
    uint64_t end = 0;
    for (size_t unit = sizeof(uint64_t); unit; unit /= 2)
        for (size_t i = 0; i < checkpoint->tensor_count; i++) {
            const moe_tensor *tensor = &checkpoint->tensors[i];
            if (uses[i].kind != kind || (uses[i].bits ? sizeof(uint32_t) : tensor->bytes) % unit)
                continue;
            if ((layout->placement_count == first && !add_file(layout, name, error)) ||
                !place(layout, tensor, &uses[i], 1, &end, error))
                return false;
            // Each tensor that has bytes has a checksum.
            layout->checksum_count +=
                tensor->bytes ? layout->placements[layout->placement_count - 1].outputs : 0;
        }
    return layout->placement_count == first || finish_file(layout, first, end, error);
}

static bool place_expert(moe_layout *layout, const moe_stored_expert *expert, moe_use *uses,
                         moe_use_kind kind, uint64_t *end, moe_error *error) {
    for (size_t i = 0; i < moe_expert_tensors(expert); i++)
        for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
            const moe_tensor *tensor = moe_expert_tensor(expert, i)->tensor[plane];
            moe_use *use = tensor ? &uses[tensor - layout->model->checkpoint->tensors] : NULL;
            if (use && use->kind == kind &&
                !place(layout, tensor, use, PLANE_ALIGNMENT, end, error))
                return false;
        }
    return true;
}

// A record holds the expert's slabs of the stacked tensors, then the tensors that are its alone.
static bool add_experts(moe_layout *layout, size_t layer, moe_use *uses, moe_error *error) {
    const moe_expert_locations *locations = &layout->model->expert_locations[layer];
    const char *name =
        moe_arena_printf(&layout->arena, "layer-%03zu" MOE_PACKED_EXPERTS_EXTENSION, layer);
    moe_output_file *file = add_file(layout, name, error);
    size_t first = layout->placement_count;
    uint64_t stacked_end = 0, longest = 1;
    if (!file ||
        !place_expert(layout, locations->experts, uses, MOE_USE_ALL_EXPERTS, &stacked_end, error))
        return false;
    for (size_t expert = 0; expert < locations->count; expert++) {
        uint64_t end = stacked_end;
        if (!place_expert(layout, &locations->experts[expert], uses, MOE_USE_ONE_EXPERT, &end,
                          error))
            return false;
        longest = moe_max(longest, end);
    }
    file->layer = layer;
    file->record_bytes = moe_round_up(longest, MOE_PACKED_RECORD_ALIGNMENT);
    for (size_t i = first; i < layout->placement_count; i++) {
        moe_tensor_place *placement = &layout->placements[i];
        for (moe_tensor *to = placement->to; to < placement->to + placement->outputs; to++) {
            to->offset += (placement->checksum - file->first_checksum) * file->record_bytes;
            to->stride = placement->slabs > 1 ? file->record_bytes : 0;
        }
    }
    layout->checksum_count += locations->count;
    return finish_file(layout, first, locations->count * file->record_bytes, error);
}

// It stays a GGUF file of its own, as other programs keep it.
static bool add_projector(moe_layout *layout, moe_error *error) {
    const moe_tensor *projector = &layout->model->checkpoint->projector;
    if (!projector->bytes || layout->part.layers.first)
        return true;
    moe_output_file *file = add_file(layout, MOE_PACKED_PROJECTOR, error);
    if (!file ||
        !place(layout, projector, &(moe_use){.kind = MOE_USE_VISION}, 1, &file->bytes, error))
        return false;
    file->kind = MOE_OUTPUT_COPY;
    file->placement_count = file->checksum_count = 1;
    layout->checksum_count++;
    return true;
}

// A packed source's settings keep their checksums, so that the copy of one that was edited or is
// damaged does not pass for whole.
static bool sum_headers(moe_layout *layout, moe_error *error) {
    const moe_checkpoint *checkpoint = layout->model->checkpoint;
    json_object *manifest =
        checkpoint->container == MOE_PACKED ? moe_packed_manifest(checkpoint->source, error) : NULL;
    for (moe_output_file *file = layout->files; file < layout->files + layout->file_count; file++) {
        const json_object *entry = moe_packed_entry(manifest, file->name);
        if (file->kind != MOE_OUTPUT_SETTING ||
            !moe_checksum_parse(moe_json_get(entry, "checksum"), &file->checksum))
            file->checksum = XXH3_64bits(file->header.data, file->header.length);
    }
    json_object_put(manifest);
    return !moe_failed(error);
}

bool moe_layout_plan(moe_layout *layout, const moe_bound_model *model, const moe_part *part,
                     size_t bits, moe_error *error) {
    *layout = (moe_layout){.model = model, .part = *part, .bits = bits};
    moe_use *uses = moe_tensor_uses(model, bits, &layout->arena, error);
    bool gguf = model->checkpoint->gguf_tensors;
    bool ok = uses && (part->whole || moe_part_select(part, model, uses, error)) &&
              (gguf ? add_gguf_metadata(layout, error) : add_text_files(layout, error)) &&
              add_safetensors(layout, RESIDENT, uses, MOE_USE_RESIDENT, error) &&
              add_safetensors(layout, EXTRA, uses, MOE_USE_EXTRA, error) &&
              add_safetensors(layout, VISION, uses, MOE_USE_VISION, error) &&
              add_projector(layout, error);
    for (size_t layer = part->layers.first; ok && layer < part->layers.end; layer++)
        ok = !model->expert_locations[layer].count || add_experts(layout, layer, uses, error);
    return ok && sum_headers(layout, error);
}

void moe_layout_free(moe_layout *layout) {
    for (size_t i = 0; i < layout->file_count; i++)
        moe_buffer_free(&layout->files[i].header);
    free(layout->files);
    free(layout->placements);
    moe_arena_free(&layout->arena);
}
