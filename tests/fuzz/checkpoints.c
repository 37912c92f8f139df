// Safetensors, GGUF and packed folders, from their headers to a bound model with its draft head and
// vision tower. An input holds the
// headers and the settings; the rest of each file reads as zeros.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/packed.h"
#include "format/pooling.h"
#include "fuzz/fuzz.h"
#include "models/model.h"
#include "models/vision/tower.h"
#include "moestream.h"
#include "runtime/logits_processors.h"
#include "support/head_models.h"
#include "text/from_gguf.h"

enum { LARGEST_FILE = 4 << 20 };

typedef struct {
    moe_source source;
    moe_source_file files[MAX_PARTS];
    input_part parts[MAX_PARTS];
    moe_buffer starts[MAX_PARTS];
} made_up_folder;

// What precedes the length of a JSON header, or NULL for a file that has none.
static const char *magic_of(const char *name) {
    return moe_name_ends(name, MOE_PACKED_EXPERTS_EXTENSION) ? MOE_PACKED_EXPERTS_MAGIC
           : moe_name_ends(name, ".safetensors")             ? ""
                                                             : NULL;
}

static bool stream(moe_source *source, const moe_source_file *file, uint64_t offset,
                   uint64_t length, moe_sink *sink, void *context, moe_error *error) {
    static const char zeros[LARGEST_FILE];
    const moe_buffer *start = &((made_up_folder *)source)->starts[file - source->files];
    REQUIRE(offset <= file->size && length <= file->size - offset);
    size_t given = offset < start->length ? moe_min(length, start->length - offset) : 0;
    return (!given || sink(context, start->data + offset, given, error)) &&
           sink(context, zeros, length - given, error);
}

static void close_folder(moe_source *source) {
    for (size_t i = 0; i < source->file_count; i++)
        moe_buffer_free(&((made_up_folder *)source)->starts[i]);
}

static int compare_parts(const void *a, const void *b) {
    return strcmp(((const input_part *)a)->name, ((const input_part *)b)->name);
}

static void make_up(made_up_folder *folder, moe_slice input) {
    size_t count = split_parts(input, folder->parts);
    qsort(folder->parts, count, sizeof(input_part), compare_parts);
    for (size_t i = 0; i < count; i++) {
        const input_part *file = &folder->parts[i];
        moe_buffer *start = &folder->starts[i];
        // The length is supplied, so that a header may grow and shrink.
        if (magic_of(file->name) && file->text.length && file->text.data[0] == '{') {
            moe_buffer_text(start, magic_of(file->name));
            moe_buffer_append(start, &(uint64_t){file->text.length}, sizeof(uint64_t));
        }
        moe_buffer_append(start, file->text.data, file->text.length);
        folder->files[i] = (moe_source_file){
            .name = file->name,
            .size = moe_min(file->size ? file->size : start->length, LARGEST_FILE)};
    }
    folder->source = (moe_source){"model", false, folder->files, count, stream, close_folder};
}

// Pads a header to the length that its entry in a manifest gives, and puts its checksum there.
static void reseal_header(made_up_folder *folder, json_object *entry) {
    const char *name = moe_json_text(entry, "name"), *magic = name ? magic_of(name) : NULL;
    const moe_source_file *file = magic ? moe_source_find(&folder->source, name) : NULL;
    int64_t bytes;
    if (!file || !moe_json_integer(moe_json_get(entry, "header_bytes"), &bytes) ||
        (uint64_t)bytes > file->size)
        return;
    moe_buffer *start = &folder->starts[file - folder->files];
    size_t prefix = strlen(magic) + sizeof(uint64_t);
    if (start->length < prefix || start->length > (size_t)bytes)
        return;
    moe_buffer_printf(start, "%*s", (int)((size_t)bytes - start->length), "");
    REQUIRE(!start->failed);
    memcpy(start->data + strlen(magic), &(uint64_t){start->length - prefix}, sizeof(uint64_t));
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64,
             (uint64_t)XXH3_64bits(start->data, start->length));
    json_object_object_add(entry, "checksum", json_object_new_string(digits));
}

// Otherwise a packed folder's checksums would keep every changed header from its parser.
static void reseal(made_up_folder *folder) {
    const moe_source_file *file = moe_source_find(&folder->source, MOE_PACKED_MANIFEST);
    json_object *manifest = file ? moe_source_json(&folder->source, file, &(moe_error){0}) : NULL;
    if (!manifest)
        return;
    const json_object *entries = moe_json_get(manifest, "files");
    for (size_t i = 0; i < moe_json_length(entries); i++)
        reseal_header(folder, json_object_array_get_idx(entries, i));
    size_t index = (size_t)(file - folder->files);
    moe_buffer_truncate(&folder->starts[index], 0);
    moe_buffer_text(&folder->starts[index], json_object_to_json_string(manifest));
    folder->files[index].size = moe_min(folder->starts[index].length, LARGEST_FILE);
    json_object_put(manifest);
}

static void read_vocabulary(const moe_checkpoint *checkpoint) {
    moe_error error = {0};
    moe_gguf_vocabulary vocabulary;
    if (!check_outcome(moe_gguf_vocabulary_read(checkpoint, &vocabulary, &error), &error))
        return;
    moe_tokenizer *tokenizer = moe_tokenizer_from_gguf(&vocabulary, "model", &error);
    moe_gguf_vocabulary_free(&vocabulary);
    if (check_outcome(tokenizer, &error))
        check_tokenizing(tokenizer, (moe_slice){"It's 12 é\n<|im_end|>", 21});
    moe_tokenizer_close(tokenizer);
}

static void read_settings(const moe_checkpoint *checkpoint) {
    moe_error error = {0};
    float logits[8] = {0};
    moe_choice_input at = {logits, MOE_COUNT(logits), 3, (const int32_t[]){1, 2, 1, 2}};
    if (check_outcome(moe_processors_check(checkpoint, at.vocabulary, &error), &error))
        moe_processors_apply(checkpoint->generation_config, at, 4,
                             &(moe_stop_tokens){{7}, .count = 1});
    for (size_t i = 0; i < at.vocabulary; i++)
        REQUIRE(isfinite(logits[i]));
    error = (moe_error){0};
    check_outcome(moe_pooling_read(checkpoint, &(moe_embedding_pooling){0}, &error), &error);
}

static void bind_tower(const moe_bound_model *model) {
    moe_error error = {0};
    moe_tower *tower = moe_tower_open(model->family->tower, model->checkpoint, model->config,
                                      model->architecture.hidden, &error);
    moe_image_grid grid;
    if (check_outcome(tower, &error) &&
        check_outcome(tower->kind->fit(tower, (moe_image_size){701, 415}, 96, &grid, &error),
                      &error))
        REQUIRE(moe_grid_tokens(&grid));
    moe_tower_close(tower);
}

static void bind_extras(moe_bound_model *model) {
    moe_error error = {0};
    check_outcome(moe_model_bind_draft_head(model, &error), &error);
    if (model->family->tower)
        bind_tower(model);
}

static bool run(moe_slice input) {
    made_up_folder folder = {0};
    make_up(&folder, input);
    reseal(&folder);
    moe_error error = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open(&folder.source, NULL, &error);
    if (!check_outcome(checkpoint, &error))
        return false;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const moe_tensor *tensor = &checkpoint->tensors[i];
        uint64_t size = checkpoint->files[tensor->file].source_file->size;
        REQUIRE(tensor->offset <= size && moe_tensor_span(tensor) <= size - tensor->offset);
        REQUIRE(moe_checkpoint_find(checkpoint, tensor->name) == tensor);
    }
    if (checkpoint->gguf_tensors)
        read_vocabulary(checkpoint);
    read_settings(checkpoint);
    moe_bound_model *model = moe_model_bind(checkpoint, &error);
    moe_default_sampling(model);
    bool bound = check_outcome(model, &error);
    if (bound)
        bind_extras(model);
    moe_model_unbind(model);
    moe_checkpoint_close(checkpoint);
    return bound;
}

// Each plane gets just the bytes that it is said to have, so that a sanitizer sees a read past
// them.
static void decode_last_row(const moe_checkpoint *checkpoint, const moe_stored *stored) {
    moe_stored slice = moe_stored_slice(stored, stored->stack - 1, stored->matrix.rows - 1, 1);
    moe_matrix matrix = slice.matrix;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        moe_extent extent = slice.extent[plane];
        uint64_t size = checkpoint->files[extent.file].source_file->size;
        REQUIRE(!extent.bytes || (extent.offset <= size && extent.bytes <= size - extent.offset));
        matrix.plane[plane] = extent.bytes ? calloc(extent.bytes, 1) : NULL;
    }
    float *values = malloc(matrix.cols * sizeof *values);
    moe_dequantize_row(&matrix, 0, values);
    free(values);
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        free((void *)matrix.plane[plane]);
}

// As in tests/format, a tensor NAME.expected gives the shape of the matrix NAME.
static bool locate_matrices(moe_slice input) {
    made_up_folder folder = {0};
    make_up(&folder, input);
    moe_error error = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open(&folder.source, NULL, &error);
    bool all = check_outcome(checkpoint, &error);
    for (size_t i = 0; checkpoint && i < checkpoint->tensor_count; i++) {
        const moe_tensor *shown = &checkpoint->tensors[i];
        if (!moe_name_ends(shown->name, ".expected") || shown->rank < 2 || !shown->bytes)
            continue;
        char module[64];
        snprintf(module, sizeof module, "%.*s", (int)strcspn(shown->name, "."), shown->name);
        const uint64_t *last = &shown->shape[shown->rank - 1];
        moe_stored stored;
        error = (moe_error){0};
        if (check_outcome(moe_stored_locate(checkpoint, module, shown->rank > 2 ? last[-2] : 1,
                                            last[-1], *last, &stored, &error),
                          &error))
            decode_last_row(checkpoint, &stored);
        all &= !moe_failed(&error);
    }
    moe_checkpoint_close(checkpoint);
    return all;
}

static moe_slice header_of(const moe_checkpoint *checkpoint, const moe_source_file *file,
                           const moe_buffer *bytes) {
    moe_slice header = moe_slice_of(bytes);
    const char *magic = magic_of(file->name);
    if (magic) {
        memcpy(&header.length, header.data + strlen(magic), sizeof(uint64_t));
        header.data += strlen(magic) + sizeof(uint64_t);
        return moe_slice_trim(header);
    }
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (checkpoint->files[checkpoint->tensors[i].file].source_file == file)
            header.length = moe_min(header.length, checkpoint->tensors[i].offset);
    return header;
}

static void add_model(const char *path, slice_list *seeds) {
    enum { ROOM_TO_GROW = 4096 };
    moe_error error = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(path, &error);
    REQUIRE(checkpoint);
    moe_buffer input = {0};
    for (size_t i = 0; i < checkpoint->source->file_count; i++) {
        const moe_source_file *file = &checkpoint->source->files[i];
        bool weights = magic_of(file->name) || moe_name_ends(file->name, ".gguf");
        if (moe_name_starts(file->name, "expected") || moe_name_starts(file->name, "drafts"))
            continue;
        size_t room = checkpoint->container == MOE_PACKED ? 0 : ROOM_TO_GROW;
        begin_part(&input, file->name, weights ? file->size + room : 0);
        if (moe_name_starts(file->name, "tokenizer") || moe_name_ends(file->name, ".jinja"))
            continue; // a manifest lists them, but other harnesses read them
        moe_buffer bytes = {0};
        REQUIRE(moe_source_read(checkpoint->source, file, 0, file->size, &bytes, &error));
        moe_slice header = header_of(checkpoint, file, &bytes);
        moe_buffer_append(&input, header.data, header.length);
        moe_buffer_free(&bytes);
    }
    list_add(seeds, moe_slice_of(&input));
    moe_buffer_free(&input);
    moe_checkpoint_close(checkpoint);
}

static void add_folder_of(const char *file, slice_list *seeds) {
    add_model(moe_arena_text(&seeds->arena, file, (size_t)(strrchr(file, '/') - file)), seeds);
}

static void add_packed(const char *path, slice_list *seeds) {
    moe_packing packing = {.size = sizeof packing, .output = scratch_path(strrchr(path, '/') + 1)};
    REQUIRE(moe_model_pack(path, &packing, NULL));
    add_model(packing.output, seeds);
}

static void add_models_with_heads(bool gguf, slice_list *seeds) {
    for (const char *const *name = HEAD_MODELS; *name; name++)
        if (moe_name_starts(*name, "gguf") == gguf)
            add_model(model_with_head(*name), seeds);
}

static void seed_safetensors(slice_list *seeds) {
    add_models_with_heads(false, seeds);
    each_path("tests/fixtures/images/*/config.json", add_folder_of, seeds);
    each_path("tests/fixtures/*/config.json", add_folder_of, seeds);
    add_written_seeds("settings", seeds);
}

static void seed_quantization(slice_list *seeds) {
    each_path("tests/format/*/config.json", add_folder_of, seeds);
}

static void seed_gguf(slice_list *seeds) {
    add_models_with_heads(true, seeds);
    each_path("tests/fixtures/images/gguf", add_model, seeds);
    each_path("tests/fixtures/gguf_*", add_model, seeds);
}

static void seed_packed(slice_list *seeds) {
    each_path("tests/fixtures/*_qwen3_moe_[fm][ui]*", add_packed, seeds);
    each_path("tests/fixtures/fp8_qwen4_exp", add_packed, seeds);
    each_path("tests/fixtures/images/gguf", add_packed, seeds);
}

const fuzz_target SAFETENSORS_TARGET = {
    "safetensors",
    {"src/format/[cps]*.c", "src/quant/*.c", "src/models/*.c", "src/runtime/logits_processors.c"},
    seed_safetensors,
    run,
    300};
const fuzz_target QUANTIZATION_TARGET = {"quantization",
                                         {"src/format/quantization/*.c", "src/quant/dtype.c"},
                                         seed_quantization,
                                         locate_matrices,
                                         500};
const fuzz_target GGUF_TARGET = {
    "gguf", {"src/format/gguf*.c", "src/text/presets.c"}, seed_gguf, run, 1000};
const fuzz_target PACKED_TARGET = {
    "packed", {"src/format/[ps]*.c", "src/pack/*.c"}, seed_packed, run, 300};
