#include "tools.h"

void add_tool(request *self, json_object *tool, bool deferred) {
    json_object *function = field(tool, "function");
    const char *name = json_object_get_string(field(function, "name"));
    // Every search that finds a tool gives it again.
    if (!name || (deferred && field(self->definitions, name))) {
        json_object_put(tool);
        return;
    }
    set_member(self->definitions, name, deferred ? SHARED(function) : BOOLEAN(true));
    set_member(tool, "listed", deferred ? BOOLEAN(false) : NULL);
    add_to(self->chat, "tools", tool);
}

json_object *loaded_tool_part(request *self, json_object *name) {
    const char *key = name ? json_object_get_string(name) : "";
    json_object *definition = field(self->definitions, key);
    moe_buffer text = {0};
    moe_buffer_printf(&text, "You can now call the tool %s.\n", key);
    if (json_object_is_type(definition, json_type_object)) {
        write_json_line(&text, SHARED(definition));
        set_member(self->definitions, key, BOOLEAN(true));
    }
    return OBJECT({"type", STRING("text")}, {"text", string_from(&text)});
}
