#include "support/testing.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"

static moe_arena paths;
static char *scratch_folder;

static const char *environment_or(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value ? value : fallback;
}

const char *source_path(const char *relative) {
    return moe_arena_printf(&paths, "%s/%s", environment_or("MOESTREAM_SOURCE", MOE_SOURCE_DIR),
                            relative);
}

const char *shared_path(const char *relative) {
    const char *path = moe_arena_printf(
        &paths, "%s/%s", environment_or("MOESTREAM_SHARED", source_path("../shared")), relative);
    if (access(path, R_OK) != 0) {
        print_message("needs %s; set MOESTREAM_SHARED to a folder laid out as in docs/testing.md\n",
                      path);
        skip();
    }
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch_folder(void) {
    nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *relative) {
    if (!scratch_folder) {
        scratch_folder =
            moe_arena_printf(&paths, "%s/moestream-XXXXXX", environment_or("TMPDIR", "/tmp"));
        assert_non_null(mkdtemp(scratch_folder));
        atexit(remove_scratch_folder);
    }
    return moe_arena_printf(&paths, "%s/%s", scratch_folder, relative);
}

const char *scratch_file(const char *relative, const void *bytes, size_t length) {
    const char *path = scratch_path(relative);
    moe_error error = {0};
    moe_make_folders(moe_arena_text(&paths, path, (size_t)(strrchr(path, '/') - path)), &error);
    moe_file_replace(path, bytes, length, &error);
    assert_no_error(&error);
    return path;
}

const char *scratch_text(const char *relative, const char *text) {
    return scratch_file(relative, text, strlen(text));
}

void assert_error_says(const moe_error *error, const char *part) {
    if (!moe_failed(error) || !strstr(error->message, part))
        fail_msg("expected a failure that says \"%s\", got \"%s\"", part, error->message);
}
