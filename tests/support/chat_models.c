#include "support/chat_models.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "support/testing.h"

const char *chat_model_folder(const char *template) {
    static const char *const files[] = {"config.json", "model.safetensors", "tokenizer.json",
                                        "tokenizer_config.json"};
    static int count;
    char folder[32], from[128], to[128];
    snprintf(folder, sizeof folder, "chat-%d", count++);
    snprintf(to, sizeof to, "%s/chat_template.jinja", folder);
    scratch_text(to, template);
    for (size_t i = 0; i < MOE_COUNT(files); i++) {
        snprintf(from, sizeof from, "tests/fixtures/qwen3/%s", files[i]);
        snprintf(to, sizeof to, "%s/%s", folder, files[i]);
        assert_int_equal(symlink(source_path(from), scratch_path(to)), 0);
    }
    return scratch_path(folder);
}

const char *requote(const char *format, ...) {
    static moe_buffer quoted;
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    assert_true(length > 0);
    moe_buffer_truncate(&quoted, 0);
    for (int i = 0; i < length; i++)
        moe_buffer_text(&quoted, text[i] == '\''  ? "\""
                                 : text[i] == '`' ? "\\\""
                                                  : (char[]){text[i], 0});
    free(text);
    return quoted.data;
}
