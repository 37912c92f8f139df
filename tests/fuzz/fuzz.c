#include "fuzz/fuzz.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_strict.h"
#include "base/numbers.h"
#include "text/unicode.h"

static const char PART_MARK[] = "\n--- ", SEED_MARK[] = "\n====\n";

void broken(const char *file, int line, const char *property) {
    fprintf(stderr, "%s:%d: broken: %s\n", file, line, property);
    abort();
}

void list_add(slice_list *list, moe_slice text) {
    text.data = moe_arena_text(&list->arena, text.data, text.length);
    REQUIRE(text.data && moe_reserve(&list->items, &list->capacity, list->count + 1, sizeof text));
    list->items[list->count++] = text;
}

void list_free(slice_list *list) {
    free(list->items);
    moe_arena_free(&list->arena);
}

bool fuzz_run(const fuzz_target *target, const void *bytes, size_t length) {
    char *copy = calloc(length + 1, 1);
    REQUIRE(copy);
    memcpy(copy, length ? bytes : "", length);
    bool accepted = target->run((moe_slice){copy, length});
    free(copy);
    return accepted;
}

bool check_outcome(bool ok, const moe_error *error) {
    if (error->status == MOE_ERROR_MEMORY || (ok && moe_failed(error)))
        broken(__FILE__, __LINE__, error->message);
    REQUIRE(ok || (moe_failed(error) && error->message[0]));
    return ok;
}

void check_json(moe_slice text) {
    moe_buffer copy = {0};
    moe_buffer_append(&copy, text.data, text.length);
    bool parsed = moe_json_check(copy.data, copy.length, MOE_JSON_MAX_DEPTH, "", &(moe_error){0});
    moe_buffer_free(&copy);
    if (!parsed || moe_utf8_valid_length(text.data, text.length) != text.length) {
        fprintf(stderr, "%.*s\n", (int)text.length, text.data);
        broken(__FILE__, __LINE__, "that is JSON");
    }
}

void each_path(const char *pattern, void (*visit)(const char *path, slice_list *list),
               slice_list *list) {
    glob_t found;
    REQUIRE(glob(source_path(pattern), 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        visit(found.gl_pathv[i], list);
    globfree(&found);
}

void append_file(const char *path, moe_buffer *out) {
    REQUIRE(moe_file_read(path, SIZE_MAX, out, &(moe_error){0}));
}

void add_file(const char *path, slice_list *seeds) {
    moe_buffer text = {0};
    append_file(path, &text);
    list_add(seeds, moe_slice_of(&text));
    moe_buffer_free(&text);
}

static const char *find_or_end(const char *at, const char *end, const char *mark) {
    const char *found = memmem(at, (size_t)(end - at), mark, strlen(mark));
    return found ? found : end;
}

void add_written_seeds(const char *name, slice_list *seeds) {
    char path[64];
    snprintf(path, sizeof path, "tests/fuzz/seeds/%s.txt", name);
    moe_buffer text = {0};
    append_file(source_path(path), &text);
    const char *end = text.data + text.length;
    for (const char *at = text.data, *stop;; at = stop + strlen(SEED_MARK)) {
        stop = find_or_end(at, end, SEED_MARK);
        list_add(seeds, (moe_slice){at, (size_t)(stop - at)});
        if (stop == end)
            break;
    }
    moe_buffer_free(&text);
}

// Literals with a space are nearly all messages.
static void add_literals(const char *path, slice_list *words) {
    moe_buffer text = {0}, word = {0};
    append_file(path, &text);
    for (const char *at = text.data; (at = strchr(at + 1, '"')) && at[1];) {
        if (at[-1] == '\'' && at[1] == '\'')
            continue;
        moe_buffer_truncate(&word, 0);
        for (at++; at[1] && *at != '"' && *at != '\n'; at++) {
            bool escaped = *at == '\\' && at++;
            moe_buffer_append(&word, escaped && *at == 'n' ? "\n" : at, 1);
        }
        if (word.length && word.length < 64 && !moe_name_ends(word.data, ".h") &&
            (!strchr(word.data, ' ') || word.data[0] == '<'))
            list_add(words, moe_slice_of(&word));
    }
    moe_buffer_free(&text);
    moe_buffer_free(&word);
}

void gather_words(const fuzz_target *target, slice_list *words) {
    for (size_t i = 0; i < MOE_COUNT(target->sources) && target->sources[i]; i++)
        each_path(target->sources[i], add_literals, words);
}

size_t split_parts(moe_slice input, input_part parts[MAX_PARTS]) {
    const char *end = input.data + input.length, *mark = PART_MARK + 1;
    size_t count = 0;
    for (const char *at = find_or_end(input.data, end, mark); at < end && count < MAX_PARTS;
         mark = PART_MARK) {
        const char *name = at + strlen(mark), *line_end = find_or_end(name, end, "\n");
        const char *name_end = find_or_end(name, line_end, " "),
                   *text = line_end + (line_end < end);
        at = find_or_end(text, end, PART_MARK);
        input_part *next = &parts[count++];
        *next = (input_part){.text = {text, (size_t)(at - text)}};
        snprintf(next->name, sizeof next->name, "%.*s", (int)(name_end - name), name);
        next->size = name_end < line_end ? strtoull(name_end, NULL, 10) : 0;
    }
    return count;
}

moe_slice part_named(moe_slice input, const char *name) {
    input_part parts[MAX_PARTS];
    for (size_t i = 0, count = split_parts(input, parts); i < count; i++)
        if (strcmp(parts[i].name, name) == 0)
            return parts[i].text;
    return (moe_slice){"", 0};
}

void begin_part(moe_buffer *input, const char *name, uint64_t size) {
    moe_buffer_printf(input, size ? "%s%s %" PRIu64 "\n" : "%s%s\n", PART_MARK + !input->length,
                      name, size);
}

const char *write_parts(moe_slice input) {
    static const char *path;
    if (!path)
        REQUIRE(moe_make_folders(path = scratch_path("parts"), &(moe_error){0}));
    DIR *folder = opendir(path);
    REQUIRE(folder);
    for (const struct dirent *file; (file = readdir(folder));)
        unlinkat(dirfd(folder), file->d_name, 0);
    input_part parts[MAX_PARTS];
    for (size_t i = 0, count = split_parts(input, parts); i < count; i++) {
        const input_part *file = &parts[i];
        int fd = strchr(file->name, '/')
                     ? -1
                     : openat(dirfd(folder), file->name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
        if (fd < 0)
            continue;
        REQUIRE(moe_write_at(fd, "", file->text.data, file->text.length, 0, &(moe_error){0}));
        close(fd);
    }
    closedir(folder);
    return path;
}
