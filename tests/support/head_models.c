#include "support/head_models.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/testing.h"

const char *const HEAD_MODELS[] = {
    "qwen3_5_moe",      "qwen3_5",     "mlx_qwen3_5_moe_4bit", "gguf_qwen3_5_moe_q4_0",
    "deepseek_v3",      "qwen4_exp",   "fp8_qwen4_exp",        "mlx_qwen4_exp_shifted",
    "mlx_deepseek_v41", "glm4_moe",    "glm4_moe_lite",        "hy_v3",
    "deepseek_v32",     "glm_moe_dsa", "qwen3_next",           "qwen4_moe",
    "glm5_next",        "nemotron_h",  "deepseek_v4",          NULL};

static void link_entries(const char *parent, const char *name, const char *folder) {
    char from[1024], to[1024];
    snprintf(from, sizeof from, "%s/%s", source_path(parent), name);
    DIR *listing = opendir(from);
    assert_non_null(listing);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        snprintf(from, sizeof from, "%s/%s/%s", source_path(parent), name, entry->d_name);
        snprintf(to, sizeof to, "%s/%s", folder, entry->d_name);
        assert_true(entry->d_name[0] == '.' || symlink(from, to) == 0);
    }
    if (listing)
        closedir(listing);
}

const char *model_with_head(const char *name) {
    char relative[128];
    snprintf(relative, sizeof relative, "with-head-%s", name);
    const char *folder = scratch_path(relative);
    if (mkdir(folder, 0700) == 0) {
        link_entries("tests/fixtures", name, folder);
        link_entries("tests/fixtures/heads", name, folder);
    }
    return folder;
}
