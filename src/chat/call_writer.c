// Spells past tool calls for a template that cannot.
#include "chat/call.h"

static const char *type_of(json_object *value) {
    static const char *const types[] = {
        [json_type_null] = "null",     [json_type_boolean] = "boolean",
        [json_type_double] = "number", [json_type_int] = "number",
        [json_type_object] = "object", [json_type_array] = "array",
        [json_type_string] = "string"};
    return types[json_object_get_type(value)];
}

static void write_tags(const moe_call_syntax *syntax, json_object *arguments, moe_buffer *out) {
    const char *separator = "";
    json_object_object_foreach(arguments, key, value) {
        moe_mark_fields fields = {.key = moe_slice_text(key),
                                  .type = moe_slice_text(type_of(value))};
        // Quotes of one byte are Python's, and need the escapes that JSON has.
        bool bare = json_object_is_type(value, json_type_string) && strlen(syntax->quote) != 1;
        moe_buffer_text(out, separator);
        moe_mark_write(out, bare ? syntax->text_open : syntax->json_open, &fields);
        if (bare)
            moe_buffer_append(out, moe_chat_string(value).data, moe_chat_string(value).length);
        else
            moe_chat_dump(out, value);
        moe_mark_write(out, bare ? syntax->text_close : syntax->json_close, &fields);
        separator = syntax->separator;
    }
}

void moe_calls_write(const moe_call_syntax *syntax, json_object *calls, moe_buffer *out) {
    for (size_t i = 0; i < moe_json_length(calls); i++) {
        json_object *call = json_object_array_get_idx(calls, i),
                    *function = moe_chat_function(call);
        json_object *arguments = moe_json_get(function, "arguments");
        moe_mark_fields fields = {.name = moe_chat_string(moe_json_get(function, "name")),
                                  .id = moe_chat_string(moe_json_get(call, "id")),
                                  .index = i};
        if (!fields.id.length)
            fields.id = moe_slice_text("000000000");
        moe_mark_write(out, i ? syntax->between : syntax->first, &fields);
        moe_mark_write(out, syntax->open, &fields);
        moe_mark_write(out, syntax->head, &fields);
        if (syntax->form == MOE_CALL_TAGS)
            write_tags(syntax, arguments, out);
        else
            moe_chat_dump(out, arguments);
        moe_mark_write(out, syntax->tail, &fields);
        moe_mark_write(out, syntax->close, &fields);
    }
    moe_buffer_text(out, syntax->last);
}
