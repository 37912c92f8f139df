// Folders as people have them: whole, cluttered, and broken.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "format/stored.h"
#include "support/testing.h"

#define ENTRY(name, dtype, shape, begin, end)                                                      \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":[" #begin "," #end \
    "]}"
#define ONE(name) "{" ENTRY(name, "F32", "[2]", 0, 8) "}"
#define FIRST "model-00001-of-00002.safetensors"
#define SECOND "model-00002-of-00002.safetensors"
#define INDEX "model.safetensors.index.json"

static char folder[32];

static const char *in_folder(const char *name) {
    static char path[128];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void begin_folder(const char *config) {
    static int count;
    snprintf(folder, sizeof folder, "model%d", count++);
    scratch_text(in_folder(config ? "config.json" : "README.md"), config ? config : "");
}

static void add_shard(const char *name, const char *header, size_t data_bytes) {
    moe_buffer bytes = {0};
    uint64_t length = strlen(header);
    moe_buffer_append(&bytes, &length, sizeof length);
    moe_buffer_printf(&bytes, "%s%*s", header, (int)data_bytes, "");
    scratch_file(in_folder(name), bytes.data, bytes.length);
    moe_buffer_free(&bytes);
}

static void begin_two_shards(void) {
    begin_folder("{}");
    add_shard(FIRST, ONE("a"), 8);
    add_shard(SECOND, ONE("b"), 8);
}

static moe_checkpoint *open_folder(void) {
    moe_error error = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(scratch_path(folder), &error);
    assert_no_error(&error);
    return checkpoint;
}

static void assert_holds(size_t count, const char *name, const char *file) {
    moe_checkpoint *checkpoint = open_folder();
    const moe_tensor *tensor = moe_checkpoint_find(checkpoint, name);
    assert_int_equal(checkpoint->tensor_count, count);
    assert_non_null(tensor);
    assert_string_equal(checkpoint->files[tensor->file].path, scratch_path(in_folder(file)));
    moe_checkpoint_close(checkpoint);
}

static void assert_refused(const char *part) {
    moe_error error = {0};
    assert_null(moe_checkpoint_open_path(scratch_path(folder), &error));
    assert_error_says(&error, part);
}

static void a_lying_or_broken_index_is_ignored(void **state) {
    (void)state;
    const char *indexes[] = {"{\"weight_map\":{\"a\":\"model-00001-of-00009.safetensors\"}}",
                             "{\"weight_map\":{\"a\":\"../a\"}}", "{\"weight_map\":{}}", "{\"wei",
                             ""};
    begin_two_shards();
    for (size_t i = 0; i < MOE_COUNT(indexes); i++) {
        scratch_text(in_folder(INDEX), indexes[i]);
        assert_holds(2, "b", SECOND);
    }
}

static void a_true_index_picks_the_files_and_settles_duplicates(void **state) {
    (void)state;
    begin_folder("{}");
    add_shard("x.safetensors",
              "{" ENTRY("a", "U8", "[1]", 0, 1) "," ENTRY("b", "U8", "[1]", 1, 2) "}", 2);
    add_shard("y.safetensors", ONE("b"), 8);
    assert_refused("b is in both");
    add_shard("model-00001-of-00001.safetensors", ONE("stray"), 8);
    scratch_text(in_folder(INDEX),
                 "{\"weight_map\":{\"a\":\"x.safetensors\",\"b\":\"y.safetensors\"}}");
    assert_holds(2, "b", "y.safetensors");
}

static void strays_do_no_harm_and_draft_heads_join(void **state) {
    (void)state;
    begin_two_shards();
    add_shard("model-00001-of-00003.safetensors", ONE("old"), 4000);
    add_shard("adapter.safetensors", ONE("lora"), 8);
    add_shard("model copy.safetensors", ONE("a"), 8);
    add_shard("mtp.safetensors", ONE("mtp.fc"), 8);
    scratch_text(in_folder("model-broken.safetensors"), "junk");
    scratch_text(in_folder("._" FIRST), "junk");
    assert_holds(3, "a", FIRST);
    assert_holds(3, "mtp.fc", "mtp.safetensors");

    add_shard("other/model.safetensors", ONE("other"), 8);
    add_shard("whole-MTP/model.safetensors", ONE("model.layers.1.mlp"), 8);
    add_shard("head-MTP-4bit/model.safetensors", ONE("fc"), 8);
    assert_holds(4, "fc", "head-MTP-4bit/model.safetensors");
}

static void links_are_followed(void **state) {
    (void)state;
    begin_folder("{}");
    add_shard("blobs/1234", ONE("a"), 8);
    assert_int_equal(symlink("blobs/1234", scratch_path(in_folder(FIRST))), 0);
    assert_int_equal(symlink("blobs/5678", scratch_path(in_folder(SECOND))), 0);
    assert_refused(SECOND " is missing");
    add_shard("blobs/5678", ONE("b"), 8);
    assert_holds(2, "b", SECOND);
}

static void a_bad_shard_is_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{" ENTRY("b", "F32", "[3]", 0, 12) "}", SECOND " is cut short"},
        {"{" ENTRY("b", "F32", "[3]", 0, 8) "}", SECOND " gives b 8 bytes"},
        {"{" ENTRY("b", "F32", "[4294967296,4294967296,0]", 0, 8) "}", SECOND " gives b"},
        {"{" ENTRY("b", "F32", "[-2]", 0, 8) "}", SECOND " has a damaged entry for b"},
        {"{" ENTRY("b", "F32", "[2]", 8, 0) "}", SECOND " has a damaged entry for b"},
        {"{" ENTRY("c", "U8", "[2]", 6, 8) "," ENTRY("b", "U8", "[7]", 0, 7) "}",
         SECOND " is damaged: its tensors b and c overlap"},
        {"{\"b\":null}", SECOND " has a damaged entry for b"},
        {"{" ENTRY("b", "F32", "[2]", 0, 8), SECOND " has a damaged header"},
        {"[]", SECOND " has a damaged header"},
    };
    begin_two_shards();
    for (size_t i = 0; i < MOE_COUNT(cases); i++) {
        add_shard(SECOND, cases[i][0], 8);
        assert_refused(cases[i][1]);
    }
    scratch_file(in_folder(SECOND), "\100\0\0\0\0\0\0\0{", 9);
    assert_refused(SECOND " is cut short inside its header");
    scratch_text(in_folder(SECOND), "");
    assert_refused(SECOND " is empty");
    scratch_text(in_folder(SECOND), "version https://git-lfs.github.com/spec/v1\noid sha256:0\n");
    assert_refused(SECOND " is a Git LFS pointer");
    assert_int_equal(unlink(scratch_path(in_folder(SECOND))), 0);
    assert_refused(SECOND " is missing");
}

static void a_folder_that_is_no_model_says_what_it_lacks(void **state) {
    (void)state;
    begin_folder(NULL);
    assert_refused("holds no .safetensors or .gguf");
    scratch_text(in_folder("pytorch_model-00001-of-00002.bin"), "");
    assert_refused("only as PyTorch pickles");
    scratch_text(in_folder("a-Q4_0.gguf"), "");
    scratch_text(in_folder("mmproj-F16.gguf"), "");
    scratch_text(in_folder("imatrix_unsloth.gguf"), "");
    assert_refused("a-Q4_0.gguf is empty");
    scratch_text(in_folder("a-Q8_0.gguf"), "");
    assert_refused("several models");
    add_shard("model.safetensors", ONE("a"), 8);
    assert_refused("has no config.json");
}

static void odd_tensors_are_fine_until_used(void **state) {
    (void)state;
    begin_folder("{}");
    add_shard("model.safetensors",
              " { " ENTRY("new", "F6_E3M2", "[4]", 0,
                          3) " , " ENTRY("empty", "F32", "[0,3]", 3,
                                         3) "," ENTRY("deep", "U8", "[1,1,1,1,1,2,2]", 3, 7) "} ",
              7);
    assert_holds(3, "deep", "model.safetensors");
}

static void many_tensors_keep_little_memory(void **state) {
    (void)state;
    enum { COUNT = 144000 };
    moe_buffer header = {0};
    for (int i = 0; i < COUNT; i++)
        moe_buffer_printf(&header,
                          "%c\"t%d\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[%d,%d]}",
                          i ? ',' : '{', i, i, i + 1);
    moe_buffer_text(&header, "}");
    begin_folder("{}");
    add_shard("model.safetensors", header.data, COUNT);
    moe_checkpoint *checkpoint = open_folder();
    assert_int_equal(moe_checkpoint_find(checkpoint, "t99999")->offset, 8 + header.length + 99999);
    assert_in_range(checkpoint->arena.bytes, 1, COUNT * 32);
    moe_checkpoint_close(checkpoint);
    moe_buffer_free(&header);
}

static void a_module_that_cannot_run_is_refused_by_name(void **state) {
    (void)state;
#define PACKED ENTRY("m.weight_packed", "I32", "[2,8]", 0, 64)
#define CODES ENTRY("m.weight", "U32", "[2,8]", 0, 64)
    static const char *const cases[][3] = {
        {"{}", ONE("other"), "lacks the tensor m.weight"},
        {"{}", "{" ENTRY("m.weight", "BF16", "[64,2]", 0, 256) "}",
         "model.safetensors has shape [64, 2], but the config calls for [2, 64]"},
        {"{}", "{" ENTRY("m.weight", "F8_E5M2", "[2,64]", 0, 128) "}", "type F8_E5M2"},
        {"{}", "{" ENTRY("m.weight", "F8_E4M3", "[2,64]", 0, 128) "}", "m.weight_scale_inv"},
        {"{}", "{" CODES "}", "lacks the tensor m.scales"},
        {"{}", "{" CODES "," ENTRY("m.scales", "F16", "[2,1]", 64, 68) "}", "tensor m.biases"},
        {"{}", "{" CODES "," ENTRY("m.scales", "F16", "[2,8]", 64, 96) "}",
         "4 bits in groups of 8"},
        {"{}", "{" CODES "," ENTRY("m.scales", "F16", "[3,1]", 64, 70) "}", "has shape [3, 1]"},
        {"{}", ONE("m.qweight"), "lacks the tensor m.scales"},
        {"{\"quantization_config\":{\"version\":\"gemv\"}}", ONE("m.qweight"), "other than GEMM"},
        {"{}", "{" PACKED "}", "lacks the tensor m.weight_scale"},
        {"{}", "{" PACKED "," ENTRY("m.weight_scale", "F16", "[2,8]", 64, 96) "}",
         "8 scales for each"},
        {"{}",
         "{" PACKED "," ENTRY("m.weight_scale", "F16", "[2,2]", 64,
                              72) "," ENTRY("m.weight_g_idx", "I32", "[2]", 72, 80) "}",
         "activation order (actorder: group)"},
        {"{}",
         "{" ENTRY("m.weight_packed", "U8", "[2,32]", 0, 64) "," ENTRY("m.weight_scale", "F8_E4M3",
                                                                       "[2,4]", 64, 72) "}",
         "lacks the tensor m.weight_global_scale"},
        {"{}", "{" ENTRY("m_blocks", "U8", "[2,2,16]", 0, 64) "}", "lacks the tensor m_scales"},
        {"{}", "{" CODES "," ENTRY("m.weight.absmax", "F32", "[1]", 64, 68) "}", "bitsandbytes"},
        {"{\"quantization_config\":{\"quant_method\":\"exl3\"}}", ONE("m.trellis"), "with exl3"},
    };
    for (size_t i = 0; i < MOE_COUNT(cases); i++) {
        begin_folder(cases[i][0]);
        add_shard("model.safetensors", cases[i][1], 256);
        moe_checkpoint *checkpoint = open_folder();
        moe_error error = {0};
        assert_false(moe_stored_locate(checkpoint, "m", 1, 2, 64, &(moe_stored){0}, &error));
        assert_error_says(&error, cases[i][2]);
        moe_checkpoint_close(checkpoint);
    }
}

static void fp8_scales_of_rows_are_told_from_those_of_blocks(void **state) {
    (void)state;
#define SCALED(shape)                                                                             \
    "{" ENTRY("m.weight", "F8_E4M3", "[2,256]", 0, 512) "," ENTRY("m.weight_scale", "F32", shape, \
                                                                  512, 520) "}"
    static const struct {
        const char *header;
        size_t tile_rows, group;
    } cases[] = {{SCALED("[2,1]"), 1, 256}, {SCALED("[2]"), 1, 256}, {SCALED("[1,2]"), 128, 128}};
    for (size_t i = 0; i < MOE_COUNT(cases); i++) {
        begin_folder("{}");
        add_shard("model.safetensors", cases[i].header, 520);
        moe_checkpoint *checkpoint = open_folder();
        moe_stored stored;
        assert_true(moe_stored_locate(checkpoint, "m", 1, 2, 256, &stored, &(moe_error){0}));
        assert_int_equal(stored.matrix.tile_rows, cases[i].tile_rows);
        assert_int_equal(stored.matrix.group, cases[i].group);
        moe_checkpoint_close(checkpoint);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lying_or_broken_index_is_ignored),
        cmocka_unit_test(a_true_index_picks_the_files_and_settles_duplicates),
        cmocka_unit_test(strays_do_no_harm_and_draft_heads_join),
        cmocka_unit_test(links_are_followed),
        cmocka_unit_test(a_bad_shard_is_named),
        cmocka_unit_test(a_folder_that_is_no_model_says_what_it_lacks),
        cmocka_unit_test(odd_tensors_are_fine_until_used),
        cmocka_unit_test(many_tensors_keep_little_memory),
        cmocka_unit_test(a_module_that_cannot_run_is_refused_by_name),
        cmocka_unit_test(fp8_scales_of_rows_are_told_from_those_of_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
