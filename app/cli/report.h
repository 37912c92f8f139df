// Statistics and JSON, as several commands print them.
#pragma once

#include <json-c/json.h>

#include "arguments.h"

// When memory runs out, all that build JSON end the program with a line that says so. Pass whatever
// json-c makes through one of the first two.
json_object *needed(json_object *value);
const char *needed_text(const char *text);
json_object *new_object(void);
json_object *new_list(void);
void put(json_object *object, const char *key, json_object *value);
void append(json_object *list, json_object *value);

void put_text(json_object *object, const char *key, const char *value);
void put_count(json_object *object, const char *key, uint64_t value);
void put_real(json_object *object, const char *key, double value); // null if not finite
json_object *put_object(json_object *object, const char *key);
json_object *ids_json(const int32_t *ids, size_t count);

// Prints one line, and releases the value.
void print_json(json_object *value);

double tokens_per_second(const moe_cost *cost);
double hit_percent(uint64_t hits, uint64_t misses);

void put_norms(json_object *object, const moe_plan *plan);
void put_stats(json_object *object, const moe_stats *stats);
void show_stats(const moe_stats *stats, const moe_plan *plan);

void show_notes(const moe_stats *stats);

bool filled_context(const moe_completion *reply, const moe_plan *plan);

// Says what the user may not expect: a GPU that was not asked for, or a context longer than the
// model's own.
void announce_plan(const arguments *given, const moe_plan *plan);
