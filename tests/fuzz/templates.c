// A template, rendered with the variables of the template tests.
#include <string.h>

#include "fuzz/fuzz.h"
#include "template/template.h"
#include "text/unicode.h"

static json_object *cases(void) {
    static json_object *loaded;
    if (!loaded)
        loaded = moe_json_load(source_path("tests/template/cases.json"), &(moe_error){0});
    REQUIRE(loaded);
    return loaded;
}

static bool run(moe_slice input) {
    moe_error error = {0};
    moe_template *template = moe_template_compile(input.data, input.length, &error);
    if (!check_outcome(template, &error))
        return false;
    moe_buffer text = {0};
    bool rendered = check_outcome(moe_template_render(template, moe_json_get(cases(), "variables"),
                                                      MOE_TEMPLATE_AMPLE, &text, &error),
                                  &error);
    REQUIRE(moe_utf8_valid_length(moe_slice_of(&text).data, text.length) == text.length);
    moe_buffer_free(&text);
    moe_template_free(template);
    return rendered;
}

static void seed(slice_list *seeds) {
    json_object *all = moe_json_get(cases(), "cases");
    for (size_t i = 0; i < moe_json_length(all); i++) {
        const char *source =
            json_object_get_string(json_object_array_get_idx(json_object_array_get_idx(all, i), 0));
        list_add(seeds, (moe_slice){source, strlen(source)});
    }
    each_path("tests/chat/templates/*.jinja", add_file, seeds);
}

const fuzz_target TEMPLATE_TARGET = {"template", {"src/template/*.c"}, seed, run, 3000};
