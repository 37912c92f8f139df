#include "input.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report.h"
#include "terminal.h"

// More than any context holds.
enum { MAX_INPUT_BYTES = 256 << 20 };

static int read_stream(FILE *stream, const char *name, text *contents) {
    FILE *memory = open_memstream(&contents->data, &contents->length);
    if (!memory)
        return fail("out of memory reading %s", name);
    char block[16384];
    size_t total = 0;
    for (size_t count; total <= MAX_INPUT_BYTES && (count = fread(block, 1, sizeof block, stream));)
        total += fwrite(block, 1, count, memory);
    bool whole = !ferror(stream) && !ferror(memory);
    int reason = errno;
    if (fclose(memory) != 0 || !whole)
        return fail("cannot read %s: %s", name, strerror(reason));
    return total > MAX_INPUT_BYTES ? fail("%s is larger than the limit of 256M", name) : 0;
}

int read_whole(const char *path, text *contents) {
    if (!path) {
        if (isatty(STDIN_FILENO))
            note("type the text, then press Ctrl-D");
        return read_stream(stdin, "standard input", contents);
    }
    FILE *file = fopen(path, "rb");
    if (!file)
        return fail("cannot open %s: %s", path, strerror(errno));
    int status = read_stream(file, path, contents);
    fclose(file);
    return status;
}

int read_input(const arguments *given, text *contents) {
    if (!given->prompt)
        return read_whole(given->file, contents);
    *contents = (text){strdup(given->prompt), strlen(given->prompt)};
    return contents->data ? 0 : fail("out of memory");
}

// Takes "1,2,3", and also "[1, 2, 3]" as `tokenize` prints it.
static int parse_ids(const char *list, job *begun) {
    static const char separators[] = "[], \t\r\n";
    if (!(begun->ids = calloc(strlen(list) / 2 + 1, sizeof *begun->ids)))
        return fail("out of memory");
    for (const char *at = list; *(at += strspn(at, separators));) {
        char *end;
        long long id = strtoll(at, &end, 10);
        if (!isdigit((unsigned char)*at) || id > INT32_MAX || (*end && !strchr(separators, *end)))
            wrong_call("--ids takes token ids such as 1,2,3, not '%.*s'",
                       (int)strcspn(at, separators), at);
        begun->ids[begun->count++] = (int32_t)id;
        at = end;
    }
    if (!begun->count)
        wrong_call("--ids needs at least one token id");
    return 0;
}

static json_object *message(const char *role, const char *content, size_t length) {
    json_object *turn = json_object_new_object();
    put_text(turn, "role", role);
    json_object_object_add(turn, "content", json_object_new_string_len(content, (int)length));
    return turn;
}

// Through a turn, so that the spelling of a control token in the text stays text.
static int32_t *encode_chat(const arguments *given, moe_model *model, text content, size_t *count,
                            moe_error *error) {
    json_object *request = json_object_new_object(), *messages = json_object_new_array();
    json_object_object_add(request, "messages", messages);
    if (given->system)
        json_object_array_add(messages, message("system", given->system, strlen(given->system)));
    json_object_array_add(messages, message("user", content.data, content.length));
    if (given->thinking)
        json_object_object_add(put_object(request, "chat_template_kwargs"), "enable_thinking",
                               json_object_new_boolean(strcmp(given->thinking, "on") == 0));
    const char *body = json_object_to_json_string(request);
    moe_turn *turn = moe_turn_new(model, body, strlen(body), error);
    json_object_put(request);
    if (!turn)
        return NULL;
    const int32_t *prompt = moe_turn_prompt(turn, count);
    int32_t *ids = calloc(*count + 1, sizeof *ids);
    if (!ids)
        *error = (moe_error){MOE_ERROR_MEMORY, "out of memory"};
    else if (*count)
        memcpy(ids, prompt, *count * sizeof *ids);
    moe_turn_free(turn);
    return ids;
}

static int encode(const arguments *given, bool chat, text content, job *begun) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    if (content.length >= 3 && memcmp(content.data, byte_order_mark, 3) == 0)
        content = (text){content.data + 3, content.length - 3};
    if (!content.length)
        return fail("%s is empty; give some text", given->file ? given->file : "the prompt");
    moe_error error;
    bool templated = chat && (given->system || moe_has_chat_template(begun->model));
    begun->ids = templated ? encode_chat(given, begun->model, content, &begun->count, &error)
                           : moe_tokenize(begun->model, content.data, content.length,
                                          MOE_ADD_SPECIAL, &begun->count, &error);
    if (!begun->ids)
        return fail_with(&error);
    if (chat && !templated)
        note("%s has no chat template, so the text is continued as it stands", given->model);
    return 0;
}

static int load(const arguments *given, job *begun) {
    moe_error error;
    moe_options options = given->engine;
    options.prompt_tokens = begun->count;
    if (!(begun->plan = moe_model_load(begun->model, &options, watcher(), &error)) ||
        !(begun->session = moe_session_new(begun->model, &error)))
        return fail_with(&error);
    announce_gpu(given, begun->plan);
    return 0;
}

int begin_job(const arguments *given, bool chat, job *begun) {
    *begun = (job){0};
    text content = {0};
    moe_error error;
    int status = given->ids ? parse_ids(given->ids, begun) : read_input(given, &content);
    if (!status &&
        !(begun->model = moe_model_open(given->model, MOE_FOR_RUNNING, watcher(), &error)))
        status = fail_with(&error);
    if (!status && !given->ids)
        status = encode(given, chat, content, begun);
    free(content.data);
    return status ? status : load(given, begun);
}

void end_job(job *begun) {
    moe_session_free(begun->session);
    moe_model_close(begun->model);
    free(begun->ids);
}
