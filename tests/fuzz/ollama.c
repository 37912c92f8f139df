// A model in Ollama's store: its manifest, its Modelfile's blobs, and the Go template among them.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "chat/modelfile.h"
#include "fuzz/fuzz.h"

// One folder stands for both the blobs and the model's tags, so that the parts need no paths.
static const char *lay_out(moe_slice input) {
    static const char *manifest;
    const char *parts = write_parts(input);
    if (!manifest) {
        manifest = scratch_path("store/manifests/host/library/model/latest");
        REQUIRE(moe_make_folders(scratch_path("store/manifests/host/library"), &(moe_error){0}) &&
                symlink(parts, scratch_path("store/manifests/host/library/model")) == 0 &&
                symlink(parts, scratch_path("store/blobs")) == 0);
    }
    return manifest;
}

static bool read_settings(moe_source *source) {
    moe_error error = {0};
    moe_checkpoint checkpoint = {.source = source, .generation_config = json_object_new_object()};
    moe_modelfile modelfile;
    moe_buffer jinja = {0};
    bool ok = moe_ollama_apply_parameters(&checkpoint, &error) &&
              moe_ollama_read_modelfile(source, &checkpoint.arena, &modelfile, &error) &&
              moe_modelfile_template(&modelfile, NULL, true, &jinja, &error);
    ok = check_outcome(ok, &error) && jinja.length && check_chat_template(jinja.data);
    moe_buffer_free(&jinja);
    json_object_put(checkpoint.generation_config);
    moe_arena_free(&checkpoint.arena);
    return ok;
}

static bool run(moe_slice input) {
    moe_error error = {0};
    moe_source *source = moe_ollama_open(lay_out(input), &error);
    if (!check_outcome(source, &error))
        return false;
    bool read = read_settings(source);
    source->close(source);
    return read;
}

// A written seed names its parts by their media types, and gets digests and a manifest here.
static void add_model(moe_slice written, slice_list *seeds) {
    input_part layers[MAX_PARTS];
    moe_buffer input = {0}, manifest = {0};
    for (size_t i = 0, count = split_parts(written, layers); i < count; i++) {
        char name[sizeof layers->name];
        snprintf(name, sizeof name, "sha256-%064zu", i);
        begin_part(&input, name, 0);
        moe_buffer_append(&input, layers[i].text.data, layers[i].text.length);
        moe_buffer_printf(&manifest,
                          "%s{\"mediaType\": \"application/vnd.ollama.image.%s\", \"digest\": "
                          "\"sha256:%064zu\"}",
                          i ? ", " : "", layers[i].name, i);
    }
    begin_part(&input, "latest", 0);
    moe_buffer_printf(&input, "{\"config\": {\"digest\": \"sha256:%064d\"}, \"layers\": [%s]}", 0,
                      moe_slice_of(&manifest).data);
    list_add(seeds, moe_slice_of(&input));
    moe_buffer_free(&manifest);
    moe_buffer_free(&input);
}

static void seed(slice_list *seeds) {
    slice_list written = {0};
    add_written_seeds("ollama", &written);
    for (size_t i = 0; i < written.count; i++)
        add_model(written.items[i], seeds);
    list_free(&written);
}

const fuzz_target OLLAMA_TARGET = {
    "ollama", {"src/template/go_*.c", "src/format/ollama.c"}, seed, run, 200};
