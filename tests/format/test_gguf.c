// GGUF files that llama.cpp's converter wrote, whole and damaged.
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/gguf.h"
#include "format/stored.h"
#include "support/testing.h"

#define SPLIT "tests/fixtures/gguf_qwen3_moe_split/"

// One file in memory, as a remote source.
typedef struct {
    moe_source source;
    moe_source_file file;
    moe_buffer bytes;
    size_t requests;
} memory_source;

static bool stream_memory(moe_source *source, const moe_source_file *file, uint64_t offset,
                          uint64_t length, moe_sink *sink, void *context, moe_error *error) {
    memory_source *memory = (memory_source *)source;
    assert_true(offset <= file->size && length <= file->size - offset);
    memory->requests++;
    return sink(context, memory->bytes.data + offset, length, error);
}

static void keep_open(moe_source *source) {
    (void)source;
}

static void load(memory_source *memory, const char *path) {
    *memory =
        (memory_source){.source = {"memory", true, &memory->file, 1, stream_memory, keep_open}};
    assert_true(moe_file_read(path, 64 * MOE_MIB, &memory->bytes, &(moe_error){0}));
    memory->file = (moe_source_file){.name = "model.gguf", .size = memory->bytes.length};
}

static moe_checkpoint *open_path(const char *path) {
    moe_error error = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(path, &error);
    assert_no_error(&error);
    return checkpoint;
}

static void any_part_or_the_folder_opens_a_split_file(void **state) {
    (void)state;
    const char *paths[] = {SPLIT, SPLIT "model-00001-of-00003.gguf",
                           SPLIT "model-00003-of-00003.gguf"};
    for (size_t i = 0; i < MOE_COUNT(paths); i++) {
        moe_checkpoint *checkpoint = open_path(source_path(paths[i]));
        assert_int_equal(checkpoint->file_count, 3);
        assert_string_equal(moe_json_text(checkpoint->config, "model_type"), "qwen3moe");
        moe_checkpoint_close(checkpoint);
    }
}

static void a_lone_part_says_what_is_missing(void **state) {
    (void)state;
    const char *cases[][2] = {{"m-00001-of-00003.gguf", "m-00002-of-00003.gguf is missing"},
                              {"renamed.gguf", "is one of 3 parts"}};
    memory_source part;
    load(&part, source_path(SPLIT "model-00001-of-00003.gguf"));
    for (size_t i = 0; i < MOE_COUNT(cases); i++) {
        moe_error error = {0};
        part.file.name = cases[i][0];
        assert_null(moe_checkpoint_open(&part.source, part.file.name, &error));
        assert_error_says(&error, cases[i][1]);
    }
    moe_buffer_free(&part.bytes);
}

static void retype(memory_source *memory, const char *matrix, char type) {
    char *name = memmem(memory->bytes.data, memory->bytes.length, matrix, strlen(matrix));
    assert_non_null(name);
    name[strlen(matrix) + 4 + 2 * sizeof(uint64_t)] = type; // after the rank and two dimensions
}

static void a_type_that_a_fork_sizes_otherwise_is_not_called_damaged(void **state) {
    (void)state;
    memory_source memory;
    load(&memory, source_path("tests/format/encodings/blocks.gguf"));
    retype(&memory, "IQ1_S.weight", 42);
    moe_error error = {0};
    assert_null(moe_checkpoint_open(&memory.source, "model.gguf", &error));
    assert_error_says(&error, "type Q2_0, as forks of llama.cpp write it");
    moe_buffer_free(&memory.bytes);
}

static void a_type_without_kernels_is_refused_by_name(void **state) {
    (void)state;
    memory_source memory;
    load(&memory, source_path("tests/format/encodings/blocks.gguf"));
    retype(&memory, "F16.weight", 24);
    moe_error error = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open(&memory.source, "model.gguf", &error);
    assert_no_error(&error);
    assert_false(moe_stored_locate(checkpoint, "F16", 1, 2, 64, &(moe_stored){0}, &error));
    assert_error_says(&error, "has type I8");
    moe_checkpoint_close(checkpoint);
    moe_buffer_free(&memory.bytes);
}

static void add_number(moe_buffer *file, uint64_t number, size_t bytes) {
    moe_buffer_append(file, &number, bytes);
}

static void add_string(moe_buffer *file, const char *text) {
    add_number(file, strlen(text), 8);
    moe_buffer_text(file, text);
}

// Two vectors of 64 bytes, a and b, after a header of 167.
static moe_checkpoint *open_vectors(uint32_t alignment, uint64_t offset_of_b, moe_error *error) {
    moe_buffer file = {0};
    moe_buffer_text(&file, "GGUF");
    add_number(&file, 3, 4);
    add_number(&file, 2, 8);
    add_number(&file, 2, 8);
    add_string(&file, "general.architecture");
    add_number(&file, MOE_GGUF_STRING, 4);
    add_string(&file, "none");
    add_string(&file, "general.alignment");
    add_number(&file, MOE_GGUF_U32, 4);
    add_number(&file, alignment, 4);
    for (size_t i = 0; i < 2; i++) {
        add_string(&file, i ? "b" : "a");
        add_number(&file, 1, 4);
        add_number(&file, 16, 8);
        add_number(&file, 0, 4);
        add_number(&file, i * offset_of_b, 8);
    }
    moe_buffer_printf(&file, "%512s", "");
    const char *path = scratch_file("vectors.gguf", file.data, file.length);
    moe_buffer_free(&file);
    return moe_checkpoint_open_path(path, error);
}

static void tensors_are_aligned_and_apart(void **state) {
    (void)state;
    static const struct {
        uint32_t alignment;
        uint64_t offset;
        const char *message;
    } cases[] = {{24, 72, "no power of two"},
                 {0, 64, "no power of two"},
                 {32, 68, "not aligned"},
                 {32, 32, "a and b overlap"}};
    for (size_t i = 0; i < MOE_COUNT(cases); i++) {
        moe_error error = {0};
        assert_null(open_vectors(cases[i].alignment, cases[i].offset, &error));
        assert_error_says(&error, cases[i].message);
    }
    moe_checkpoint *checkpoint = open_vectors(128, 128, &(moe_error){0});
    assert_non_null(checkpoint);
    assert_int_equal(moe_checkpoint_find(checkpoint, "b")->offset, 256 + 128);
    moe_checkpoint_close(checkpoint);
}

static void a_real_vocabulary_takes_few_requests(void **state) {
    (void)state;
    memory_source memory;
    load(&memory, shared_path("reference/models/DeepSeek-V2-Lite/ggml-vocab-deepseek-llm.gguf"));
    moe_error error = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open(&memory.source, "model.gguf", &error);
    assert_no_error(&error);
    assert_in_range(memory.requests, 1, 3);
    moe_gguf_vocabulary vocabulary;
    assert_true(moe_gguf_vocabulary_read(checkpoint, &vocabulary, &error));
    assert_string_equal(vocabulary.pre, "deepseek-llm");
    assert_int_equal(vocabulary.token_count, 102400);
    assert_int_equal(vocabulary.eos, 100001);
    moe_gguf_vocabulary_free(&vocabulary);
    moe_checkpoint_close(checkpoint);
    moe_buffer_free(&memory.bytes);
}

// The sanitizers and the source's own bounds check do most of the asserting.
static void damage_to_the_header_is_survived(void **state) {
    (void)state;
    memory_source memory;
    load(&memory, source_path("tests/fixtures/gguf_qwen3_5_q8_0/model.gguf"));
    uint64_t seed = 1;
    for (size_t trial = 0; trial < 1500; trial++) {
        size_t at = random_bits(&seed) % (trial % 2 ? 2000 : 16000);
        bool cut = trial % 5 == 0;
        char original = memory.bytes.data[at];
        memory.bytes.data[at] = (char)random_bits(&seed);
        memory.file.size = cut ? at : memory.bytes.length;
        moe_error error = {0};
        moe_checkpoint *checkpoint = moe_checkpoint_open(&memory.source, "model.gguf", &error);
        assert_true(checkpoint ? !cut && !moe_failed(&error) : moe_failed(&error));
        moe_gguf_vocabulary vocabulary;
        if (checkpoint && moe_gguf_vocabulary_read(checkpoint, &vocabulary, &error))
            moe_gguf_vocabulary_free(&vocabulary);
        moe_checkpoint_close(checkpoint);
        memory.bytes.data[at] = original;
    }
    moe_buffer_free(&memory.bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_part_or_the_folder_opens_a_split_file),
        cmocka_unit_test(a_lone_part_says_what_is_missing),
        cmocka_unit_test(a_type_without_kernels_is_refused_by_name),
        cmocka_unit_test(a_type_that_a_fork_sizes_otherwise_is_not_called_damaged),
        cmocka_unit_test(tensors_are_aligned_and_apart),
        cmocka_unit_test(a_real_vocabulary_takes_few_requests),
        cmocka_unit_test(damage_to_the_header_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
