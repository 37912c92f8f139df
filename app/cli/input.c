#include "input.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/json_strict.h"
#include "image_input.h"
#include "report.h"
#include "terminal.h"

// More than any context holds.
enum { MAX_INPUT_BYTES = 256 << 20 };

int check_encoding(const char *name, const char *data, size_t length) {
    for (size_t at = 0; at < length;) {
        utf8proc_ssize_t size = utf8proc_iterate(
            (const uint8_t *)data + at, (utf8proc_ssize_t)(length - at), &(utf8proc_int32_t){0});
        if (size < 0)
            return fail("%s is not valid UTF-8 at byte %zu; convert it to UTF-8", name, at);
        at += (size_t)size;
    }
    return 0;
}

static struct {
    moe_model *model;
    const moe_options *options;
} budget;

void bound_input(moe_model *model, const moe_options *options) {
    budget.model = model;
    budget.options = options;
}

static int admit(const char *name, text whole) {
    moe_error error;
    return moe_admit_text(budget.model, budget.options, name, whole.data, whole.length, &error)
               ? 0
               : fail_with(&error);
}

int admit_growth(const char *name, text so_far, size_t *admitted) {
    if (so_far.length <= *admitted + *admitted / 2)
        return 0;
    *admitted = so_far.length;
    return admit(name, so_far);
}

static int read_stream(FILE *stream, const char *name, text *contents) {
    FILE *memory = open_memstream(&contents->data, &contents->length);
    if (!memory)
        return fail("out of memory reading %s", name);
    char block[16384];
    struct stat status;
    bool oversized = fstat(fileno(stream), &status) == 0 && status.st_size > MAX_INPUT_BYTES;
    size_t total = oversized ? (size_t)status.st_size : 0;
    // A memory stream that cannot grow writes less, but need not set its error flag.
    size_t count = 0, admitted = 0;
    int refusal = 0;
    while (!refusal && total <= MAX_INPUT_BYTES &&
           (count = fread(block, 1, sizeof block, stream)) &&
           fwrite(block, 1, count, memory) == count && fflush(memory) == 0) {
        total += count;
        refusal = admit_growth(name, *contents, &admitted);
    }
    bool whole = !ferror(stream) && (!count || refusal || total > MAX_INPUT_BYTES);
    int reason = errno;
    if (fclose(memory) != 0 || !whole)
        return fail("cannot read %s: %s", name, strerror(reason));
    if (total > MAX_INPUT_BYTES)
        return fail("%s is larger than the limit of 256M; check that it is the right one", name);
    return refusal ? refusal : check_encoding(name, contents->data, contents->length);
}

int read_whole(const char *path, text *contents) {
    if (!path || strcmp(path, "-") == 0) {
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

// In place, since the file may be large.
static int join_prompt(const arguments *given, text *file) {
    size_t mark = file->length ? byte_order_mark(file->data) : 0, length = file->length - mark;
    while (given->file_first && length && strchr("\r\n", file->data[mark + length - 1]))
        length--;
    size_t prompt = strlen(given->prompt), gap = prompt && length ? 2 : 0;
    char *joined = realloc(file->data, file->length + gap + prompt + 1);
    if (!joined)
        return fail("out of memory");
    memmove(joined + (given->file_first ? 0 : prompt + gap), joined + mark, length);
    memset(joined + (given->file_first ? length : prompt), '\n', gap);
    memcpy(joined + (given->file_first ? length + gap : 0), given->prompt, prompt);
    *file = (text){joined, length + gap + prompt};
    joined[file->length] = '\0';
    return 0;
}

int read_input(const arguments *given, text *contents) {
    if (!given->prompt)
        return read_whole(given->file, contents);
    int status = check_encoding("the prompt", given->prompt, strlen(given->prompt));
    if (!status && given->file)
        status = read_whole(given->file, contents);
    return status ? status : join_prompt(given, contents);
}

bool has_piped_input(void) {
    int waiting;
    return !isatty(STDIN_FILENO) && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0;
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

static json_object *parse_json(const char *path, text file) {
    moe_error error = {0};
    json_object *value = NULL;
    if (!moe_json_prepare(file.data, file.length, path, &error) ||
        !moe_json_check(file.data, file.length, MOE_JSON_MAX_DEPTH, path, &error) ||
        !(value = moe_json_parse_checked(file.data, file.length, path, &error)))
        fail_with(&error);
    return value;
}

json_object *read_json(const char *path) {
    text file = {0};
    json_object *value = read_whole(path, &file) ? NULL : parse_json(path, file);
    free(file.data);
    return value;
}

moe_model *open_model(const arguments *given, moe_purpose purpose, moe_error *error) {
    moe_model *model = moe_model_open(given->model, purpose, watcher(), error);
    if (model)
        moe_limit_image_tokens(model, given->image_tokens);
    if (!model || !given->chat_template ||
        moe_use_chat_template(model, given->chat_template, error))
        return model;
    moe_model_close(model);
    return NULL;
}

json_object *chat_message(const char *role, const char *content, size_t length) {
    json_object *turn = new_object();
    put_text(turn, "role", role);
    put(turn, "content", needed(json_object_new_string_len(content, (int)length)));
    return turn;
}

static bool put_schema(json_object *request, const char *path) {
    json_object *schema = read_json(path), *format = put_object(request, "response_format");
    put_text(format, "type", "json_schema");
    put(put_object(format, "json_schema"), "schema", schema);
    return schema;
}

moe_turn *begin_turn(const arguments *given, moe_model *model, json_object *messages,
                     json_object *images) {
    json_object *request = new_object();
    put(request, "messages", messages);
    if (images)
        put(request, "images", json_object_get(images));
    // With a schema, reasoning is off unless asked for, so that the output is JSON alone.
    if (given->thinking || given->json_schema)
        put(request, "enable_thinking",
            needed(json_object_new_boolean(given->thinking && strcmp(given->thinking, "on") == 0)));
    if (given->thinking_budget != NOT_GIVEN)
        put(request, "thinking_budget", needed(json_object_new_uint64(given->thinking_budget)));
    moe_turn *turn = NULL;
    if (!given->json_schema || put_schema(request, given->json_schema)) {
        moe_error error;
        const char *body = needed_text(json_object_to_json_string(request));
        if (!(turn =
                  (messages ? moe_turn_new : moe_turn_new_raw)(model, body, strlen(body), &error)))
            fail_with(&error);
    }
    json_object_put(request);
    return turn;
}

// Through a turn, so that the spelling of a control token in the text stays text.
static int encode_chat(const arguments *given, text content, job *begun) {
    if (given->system && check_encoding("--system", given->system, strlen(given->system)))
        return EXIT_FAILURE;
    json_object *messages = new_list();
    if (given->system)
        append(messages, chat_message("system", given->system, strlen(given->system)));
    append(messages, user_message(begun->images, content.data, content.length));
    begun->image_tokens = 0;
    if (!(begun->turn = begin_turn(given, begun->model, messages, NULL)))
        return EXIT_FAILURE;
    const int32_t *prompt = moe_turn_prompt(begun->turn, &begun->count);
    if (!(begun->ids = calloc(begun->count + 1, sizeof *begun->ids)))
        return fail("out of memory");
    if (begun->count)
        memcpy(begun->ids, prompt, begun->count * sizeof *begun->ids);
    return 0;
}

// So that a file gives the same prompt whichever system saved it.
static text with_plain_line_ends(text content) {
    size_t kept = 0;
    for (size_t at = 0; at < content.length; at++)
        if (content.data[at] != '\r' || content.data[at + 1] != '\n')
            content.data[kept++] = content.data[at];
    return (text){content.data, kept};
}

size_t byte_order_mark(const char *data) {
    return strncmp(data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

static int encode(const arguments *given, bool chat, text content, job *begun) {
    size_t mark = content.length ? byte_order_mark(content.data) : 0;
    content = (text){content.data + mark, content.length - mark};
    if (!given->prompt || given->file)
        content = with_plain_line_ends(content);
    if (!content.length && !(chat && begun->images))
        return fail("%s is empty; give some text",
                    given->file && strcmp(given->file, "-") != 0 ? given->file : "the prompt");
    if (admit("the prompt", content))
        return EXIT_FAILURE;
    if (chat && (given->system || moe_has_chat_template(begun->model)))
        return encode_chat(given, content, begun);
    moe_error error;
    begun->ids = moe_tokenize(begun->model, content.data, content.length, MOE_ADD_SPECIAL,
                              &begun->count, &error);
    if (!begun->ids)
        return fail_with(&error);
    if (chat)
        note("%s has no chat template, so the text is continued as it stands", given->model);
    return 0;
}

int load_job(const arguments *given, job *begun) {
    moe_error error;
    moe_options options = given->engine;
    bound_input(begun->model, NULL);
    options.prompt_tokens = begun->count + begun->image_tokens;
    if (!(begun->plan = moe_model_load(begun->model, &options, watcher(), &error)) ||
        !(begun->session = moe_session_new(begun->model, &error)))
        return fail_with(&error);
    announce_plan(given, begun->plan);
    return 0;
}

int begin_job(const arguments *given, bool chat, job *begun) {
    *begun = (job){0};
    text content = {0};
    moe_error error;
    bound_input(NULL, &given->engine);
    int status = given->ids ? parse_ids(given->ids, begun) : read_input(given, &content);
    if (!status && !(begun->model = open_model(given, MOE_FOR_RUNNING, &error)))
        status = fail_with(&error);
    bound_input(begun->model, &given->engine);
    begun->images = given->images.count ? new_list() : NULL;
    for (size_t i = 0; !status && i < given->images.count; i++)
        status = read_image(begun->model, &given->engine, given->images.items[i], begun->images,
                            &begun->image_tokens);
    if (!status && !given->ids)
        status = encode(given, chat, content, begun);
    free(content.data);
    if (!status && (given->json_schema || begun->images) && !begun->turn &&
        !(begun->turn = begin_turn(given, begun->model, NULL, begun->images)))
        status = EXIT_FAILURE;
    json_object_put(begun->images);
    begun->images = NULL;
    return status ? status : load_job(given, begun);
}

void end_job(job *begun) {
    bound_input(NULL, NULL);
    moe_session_free(begun->session);
    moe_turn_free(begun->turn);
    moe_model_close(begun->model);
    free(begun->ids);
}
