// A request to the server, from its bytes to its answer. The engine alone is left out: the server's
// sources are built to call the fakes below, which recite the input's reply.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "fuzz/fuzz.h"
#include "support/chat_models.h"
#include "text/unicode.h"

// Last, since its type names are the names of parameters above.
#include "../../app/server/model_names.h"
#include "../../app/server/reply.h"

static const char *const TEMPLATES[] = {"tests/chat/templates/strict.jinja",
                                        "tests/chat/templates/gathering.jinja",
                                        "tests/fuzz/seeds/tools.jinja"};
static const char *const FOLDERS[] = {"tests/fixtures/fp8_deepseek_v41",
                                      "tests/fixtures/images/qwen3_5_moe"};
enum {
    MODELS = MOE_COUNT(TEMPLATES) + MOE_COUNT(FOLDERS),
    PIECE = 7,
    VOCABULARY = 300,
    HIDDEN = 8
};

static moe_slice recited;

moe_session *moe_session_new(moe_model *model, moe_error *error) {
    (void)error;
    return (moe_session *)model;
}

void moe_session_free(moe_session *session) {
    (void)session;
}

void moe_cancel(moe_session *session) {
    (void)session;
}

const moe_score_result *moe_score(moe_session *session, const moe_score_request *scoring,
                                  moe_error *error) {
    (void)session, (void)error;
    static const float logits[VOCABULARY];
    static const moe_stats stats;
    static const moe_score_result result = {.stats = &stats};
    for (size_t i = 0; i < scoring->count; i++)
        scoring->on_logits(scoring->user, i, logits, VOCABULARY);
    return &result;
}

float *moe_embed(moe_session *session, const int32_t *ids, size_t count, const moe_watcher *watcher,
                 moe_error *error) {
    (void)session, (void)ids, (void)count, (void)watcher, (void)error;
    return calloc(HIDDEN, sizeof(float));
}

moe_activity *moe_model_activity(moe_model *model, moe_error *error) {
    (void)model, (void)error;
    return calloc(1, sizeof(moe_activity));
}

bool moe_start(moe_session *session, const moe_request *run, moe_error *error) {
    (void)session, (void)error;
    REQUIRE(run->prompt_count && run->top_logprobs <= MAX_TOP_LOGPROBS);
    return true;
}

const moe_event *moe_next(moe_session *session, double timeout, moe_error *error) {
    (void)session, (void)timeout, (void)error;
    static const moe_cost cost = {.seconds = 1};
    static const moe_stats stats = {.prefill = &cost, .decode = &cost};
    static const moe_completion completion = {.finish_reason = "stop", .stats = &stats};
    static const moe_logprob likeliest[MAX_TOP_LOGPROBS];
    static moe_event event;
    size_t length = moe_utf8_valid_length(recited.data, moe_min(recited.length, PIECE));
    event = (moe_event){.kind = length ? MOE_EVENT_TOKEN : MOE_EVENT_END,
                        .token = length ? (uint8_t)recited.data[0] : -1,
                        .text = recited.data,
                        .text_length = length,
                        .top_logprobs = likeliest,
                        .completion = &completion};
    recited = (moe_slice){recited.data + length, recited.length - length};
    return &event;
}

// A model with that template, and with the tokens that /infill needs.
static const char *folder_for(const char *template_path) {
    static const char *const MARKS[] = {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>",
                                        "<|file_sep|>"};
    moe_error error = {0};
    moe_buffer template = {0};
    append_file(source_path(template_path), &template);
    const char *folder = chat_model_folder(template.data);
    char *path = moe_path_join(folder, "tokenizer.json");
    json_object *tokenizer = moe_json_load(path, &error);
    for (size_t i = 0; i < MOE_COUNT(MARKS); i++)
        json_object_array_add(moe_json_get(tokenizer, "added_tokens"),
                              json_tokener_parse(requote("{'content': '%s'}", MARKS[i])));
    REQUIRE(unlink(path) == 0 && json_object_to_file(path, tokenizer) == 0); // it was a link
    json_object_put(tokenizer);
    free(path);
    moe_buffer_free(&template);
    return folder;
}

static server *server_for(size_t index) {
    static const char *const name = "model";
    static const server_settings settings = {
        .thinking_budget = SIZE_MAX, .max_body = 1 << 20, .parallel = 1, .models = {&name, 1}};
    static const moe_plan plan = {
        .family = "llama", .vocabulary = VOCABULARY, .hidden = HIDDEN, .context = 8192};
    static server servers[MODELS];
    server *self = &servers[index];
    if (self->settings)
        return self;
    const char *folder = index < MOE_COUNT(TEMPLATES)
                             ? folder_for(TEMPLATES[index])
                             : source_path(FOLDERS[index - MOE_COUNT(TEMPLATES)]);
    self->settings = &settings;
    REQUIRE(model_set_init(&self->models, &settings, &(moe_error){0}));
    served_model *model = sole_model(&self->models);
    model->handle = moe_model_open(folder, MOE_FOR_RUNNING, NULL, NULL);
    REQUIRE(model->handle && moe_has_chat_template(model->handle));
    moe_model_info *info = moe_model_describe(model->handle, NULL);
    REQUIRE(info);
    model->info = *info;
    moe_free(info);
    model->plan = &plan;
    model->sampling =
        (moe_sampling){.size = sizeof(moe_sampling), .top_p = 1, .repetition_penalty = 1};
    model->examined = model->runs = true;
    model->state = LOADED;
    capacity_init(&self->capacity, server_memory(&settings));
    pthread_mutex_init(&self->submitting, NULL);
    response_store_init(&self->responses, 0);
    return self;
}

// Every line that holds data is JSON, in each of the three kinds of stream.
static void check_answer(const exchange *asked, bool streamed) {
    const char *at = asked->out.length ? asked->out.data : "", *end = at + asked->out.length;
    if (!streamed)
        check_json((moe_slice){at, asked->out.length});
    for (const char *stop; streamed && at < end; at = stop + 1) {
        REQUIRE((stop = memchr(at, '\n', (size_t)(end - at))));
        at += moe_name_starts(at, "data: {") ? strlen("data: ") : 0;
        if (*at == '{')
            check_json((moe_slice){at, (size_t)(stop - at)});
    }
}

// The input's first byte chooses the model, and its first part is named for the route.
static bool run(moe_slice input) {
    input_part parts[MAX_PARTS];
    if (!split_parts(input, parts))
        return false;
    recited = part_named(input, "reply");
    exchange asked = {.server = server_for((uint8_t)input.data[0] % MODELS), .socket = -1};
    memcpy(asked.path, parts[0].name, sizeof parts[0].name);
    if (!(asked.route = find_route("POST", asked.path, &asked.why)))
        return false;
    exchange_receive(&asked, parts[0].text.data, parts[0].text.length);
    bool streamed = exchange_answer(&asked);
    REQUIRE(asked.why.status < MHD_HTTP_INTERNAL_SERVER_ERROR);
    check_answer(&asked, streamed);
    while (streamed && !reply_is_done(asked.reply)) {
        asked.out.length = 0;
        reply_continue(asked.reply);
        check_answer(&asked, true);
    }
    exchange_clear(&asked);
    REQUIRE(asked.server->capacity.claimed == 0 && asked.server->unfinished == 0);
    REQUIRE(sole_model(&asked.server->models)->users == 0);
    return !asked.why.status;
}

static void seed(slice_list *seeds) {
    slice_list written = {0};
    add_written_seeds("request", &written);
    for (size_t i = 0; i < written.count * MODELS; i++) {
        moe_buffer input = {0};
        moe_buffer_printf(&input, "%zu\n%s", i % MODELS, written.items[i / MODELS].data);
        begin_part(&input, "reply", 0);
        moe_buffer_text(&input, "<think>Hm</think>So é<tool_call>{\"name\": \"f\", \"arguments\": "
                                "{\"n\": 1, \"input\": \"a\"}}</tool_call>");
        list_add(seeds, moe_slice_of(&input));
        moe_buffer_free(&input);
    }
    list_free(&written);
}

const fuzz_target REQUEST_TARGET = {
    "request", {"app/server/*.c", "src/chat/*.c", "src/grammar/terms.c"}, seed, run, 500};
