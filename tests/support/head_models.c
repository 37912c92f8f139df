#include "support/head_models.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/testing.h"

const char *const HEAD_MODELS[] = {"qwen3_5_moe",
                                   "qwen3_5",
                                   "mlx_qwen3_5_moe_4bit",
                                   "gguf_qwen3_5_moe_q4_0",
                                   "deepseek_v3",
                                   "qwen4_exp",
                                   "fp8_qwen4_exp",
                                   "mlx_qwen4_exp_shifted",
                                   "mlx_deepseek_v41",
                                   "glm4_moe",
                                   "glm4_moe_lite",
                                   "hy_v3",
                                   "deepseek_v32",
                                   "glm_moe_dsa",
                                   "qwen3_next",
                                   "qwen4_moe",
                                   "glm5_next",
                                   "nemotron_h",
                                   "deepseek_v4",
                                   "deepseek_v4+dspark",
                                   "gguf_deepseek_v4",
                                   "gguf_deepseek_v4+dspark",
                                   "gguf_deepseek_v41",
                                   "nvfp4_inkling2_loop",
                                   NULL};

static const char *fixture_of_head(const char *name) {
    char relative[128];
    snprintf(relative, sizeof relative, "tests/fixtures/%.*s", (int)strcspn(name, "+"), name);
    return source_path(relative);
}

// What the folder has already stays.
static void link_entries(const char *source, const char *folder) {
    char from[1024], to[1024];
    DIR *listing = opendir(source);
    assert_non_null(listing);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        snprintf(from, sizeof from, "%s/%s", source, entry->d_name);
        snprintf(to, sizeof to, "%s/%s", folder, entry->d_name);
        assert_true(entry->d_name[0] == '.' || symlink(from, to) == 0 || errno == EEXIST);
    }
    if (listing)
        closedir(listing);
}

const char *model_with_head(const char *name) {
    char relative[128];
    snprintf(relative, sizeof relative, "with-head-%s", name);
    const char *folder = scratch_path(relative);
    if (mkdir(folder, 0700) == 0) {
        snprintf(relative, sizeof relative, "tests/fixtures/heads/%s", name);
        link_entries(source_path(relative), folder);
        link_entries(fixture_of_head(name), folder);
    }
    return folder;
}
