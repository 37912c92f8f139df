#include "image_input.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "input.h"
#include "report.h"
#include "terminal.h"

// The library tells a format by its bytes, so the URL need not.
static json_object *data_url(const moe_buffer *file) {
    static const char START[] = "data:;base64,";
    char *url = malloc(sizeof START + (file->length + 2) / 3 * 4);
    if (!url)
        return NULL;
    EVP_EncodeBlock((unsigned char *)stpcpy(url, START), (const unsigned char *)file->data,
                    (int)file->length);
    json_object *made = json_object_new_string(url);
    free(url);
    return made;
}

int read_image(moe_model *model, const moe_options *options, const char *path, json_object *urls,
               size_t *tokens) {
    moe_error error = {0};
    moe_buffer file = {0};
    struct stat status;
    // Reading names the fault of a file that is missing or past the limit.
    bool sized = stat(path, &status) == 0 && status.st_size <= MOE_MAX_IMAGE_BYTES;
    bool fits =
        !sized || moe_admit_image(model, options, path, NULL, (size_t)status.st_size, &error);
    size_t count =
        fits && moe_file_read(path, MOE_MAX_IMAGE_BYTES, &file, &error)
            ? moe_admit_image(model, options, path, file.data ? file.data : "", file.length, &error)
            : 0;
    if (count)
        append(urls, needed(data_url(&file)));
    moe_buffer_free(&file);
    *tokens += count;
    return count ? 0 : fail_with(&error);
}

json_object *user_message(json_object *urls, const char *content, size_t length) {
    json_object *message = chat_message("user", content, length);
    if (!urls || !json_object_array_length(urls))
        return message;
    json_object *parts = new_list(), *part;
    for (size_t i = 0; i < json_object_array_length(urls); i++) {
        append(parts, part = new_object());
        put_text(part, "type", "image_url");
        put(put_object(part, "image_url"), "url",
            json_object_get(json_object_array_get_idx(urls, i)));
    }
    append(parts, part = new_object());
    put_text(part, "type", "text");
    put(part, "text", json_object_get(json_object_object_get(message, "content")));
    put(message, "content", parts);
    return message;
}
