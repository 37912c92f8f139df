// A chat template, from which a format is inferred that then writes and reads a reply.
#include "chat/inference.h"
#include "fuzz/fuzz.h"
#include "text/unicode.h"

static const char REQUEST[] =
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {}}}], "
    "\"messages\": [{\"role\": \"system\", \"content\": \"S\"}, "
    "{\"role\": \"user\", \"content\": \"é\"}], "
    "\"calls\": [{\"function\": {\"name\": \"f\", \"arguments\": {\"a\": \"b\", \"n\": [1]}}}]}";

static void check_format(const moe_reply_traits *traits, json_object *request) {
    const moe_chat_format *format = &traits->format;
    moe_buffer reply = {0};
    moe_buffer_printf(&reply, "%sHm%sSo", format->reasoning_open, format->reasoning_close);
    if (traits->calls != MOE_CALLS_UNREADABLE)
        moe_calls_write(&format->calls, moe_json_get(request, "calls"), &reply);
    moe_reading reading = {format, MOE_MAY_THINK, .tools = moe_json_get(request, "tools")};
    check_reply(reading, (moe_slice){reply.data, moe_utf8_valid_length(reply.data, reply.length)},
                3);
    moe_buffer_free(&reply);
}

bool check_chat_template(const char *source) {
    moe_error error = {0};
    moe_chat_templates *templates =
        moe_chat_templates_from_text("model", source, "<s>", "</s>", NULL, &error);
    if (!check_outcome(templates, &error))
        return false;
    static pthread_mutex_t rendering = PTHREAD_MUTEX_INITIALIZER;
    moe_chat_templates_economize(templates, &rendering);
    json_object *request = moe_json_parse(REQUEST, sizeof REQUEST - 1, "", &error);
    const moe_reply_traits *traits = moe_chat_infer(templates, true, &error);
    if (check_outcome(traits, &error))
        check_format(traits, request);
    moe_buffer prompt = {0};
    bool rendered = check_outcome(moe_chat_prompt(templates, request, &prompt, &error), &error);
    REQUIRE(moe_utf8_valid_length(moe_slice_of(&prompt).data, prompt.length) == prompt.length);
    moe_buffer_free(&prompt);
    json_object_put(request);
    moe_chat_templates_close(templates);
    return rendered;
}

static bool run(moe_slice input) {
    return check_chat_template(input.data);
}

static void seed(slice_list *seeds) {
    each_path("tests/chat/templates/*.jinja", add_file, seeds);
    each_path("tests/fuzz/seeds/*.jinja", add_file, seeds);
    add_written_seeds("inference", seeds);
}

const fuzz_target INFERENCE_TARGET = {
    "inference", {"src/chat/formats/*.c", "src/chat/*inference.c"}, seed, run, 200};
