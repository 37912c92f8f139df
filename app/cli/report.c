#include "report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../flag_names.h"
#include "terminal.h"

static void insist(bool enough_memory) {
    if (enough_memory)
        return;
    fflush(stdout);
    _Exit(fail("out of memory; close other programs or lower --memory"));
}

json_object *needed(json_object *value) {
    insist(value);
    return value;
}

const char *needed_text(const char *text) {
    insist(text);
    return text;
}

json_object *new_object(void) {
    return needed(json_object_new_object());
}

json_object *new_list(void) {
    return needed(json_object_new_array());
}

void put(json_object *object, const char *key, json_object *value) {
    insist(json_object_object_add(object, key, value) == 0);
}

void append(json_object *list, json_object *value) {
    insist(json_object_array_add(list, value) == 0);
}

void put_text(json_object *object, const char *key, const char *value) {
    put(object, key, value ? needed(json_object_new_string(value)) : NULL);
}

void put_count(json_object *object, const char *key, uint64_t value) {
    put(object, key, needed(json_object_new_uint64(value)));
}

void put_real(json_object *object, const char *key, double value) {
    put(object, key, isfinite(value) ? needed(json_object_new_double(value)) : NULL);
}

json_object *put_object(json_object *object, const char *key) {
    json_object *member = new_object();
    put(object, key, member);
    return member;
}

json_object *ids_json(const int32_t *ids, size_t count) {
    json_object *array = new_list();
    for (size_t i = 0; i < count; i++)
        append(array, needed(json_object_new_int(ids[i])));
    return array;
}

void print_json(json_object *value) {
    clear_progress();
    const unsigned char *at = (const unsigned char *)needed_text(
        json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
    // json-c leaves DEL and the C1 controls as they are, and a terminal's filter would drop them.
    for (; *at; at++)
        if (*at == 0x7F || (*at == 0xC2 && at[1] >= 0x80 && at[1] <= 0x9F))
            printf("\\u%04x", *at == 0x7F ? *at : *++at);
        else
            putchar(*at);
    putchar('\n');
    json_object_put(value);
}

double tokens_per_second(const moe_cost *cost) {
    return cost->tokens ? (double)cost->tokens / cost->seconds : 0;
}

double hit_percent(uint64_t hits, uint64_t misses) {
    return misses ? 100.0 * (double)hits / (double)(hits + misses) : 100;
}

static uint64_t bytes_read(const moe_stats *stats) {
    return stats->load->bytes_read + stats->prefill->bytes_read + stats->decode->bytes_read;
}

void put_norms(json_object *object, const moe_plan *plan) {
    if (!plan->norms_ground)
        return;
    put(object, "norms_shifted", needed(json_object_new_boolean(plan->norms_shifted)));
    put_text(object, "norms_ground", plan->norms_ground);
}

void put_stats(json_object *object, const moe_stats *stats) {
    const moe_cost *prefill = stats->prefill, *decode = stats->decode;
    json_object *out = put_object(object, "stats");
    put_count(out, "prompt_tokens", stats->prompt_tokens);
    put_count(out, "cached_tokens", stats->cached_tokens);
    if (stats->cache_note)
        put_text(out, "cache_note", WITH_FLAGS(stats->cache_note));
    if (stats->encoded_images) {
        put_count(out, "encoded_images", stats->encoded_images);
        put_real(out, "image_s", stats->image_seconds);
    }
    put_count(out, "generated_tokens", stats->generated_tokens);
    put_real(out, "load_s", stats->load->seconds);
    put_real(out, "ttft_s", prefill->seconds);
    put_real(out, "prefill_tok_s", tokens_per_second(prefill));
    put_real(out, "decode_tok_s", tokens_per_second(decode));
    put_count(out, "expert_hits", prefill->expert_hits + decode->expert_hits);
    put_count(out, "expert_misses", prefill->expert_misses + decode->expert_misses);
    put_count(out, "decode_expert_hits", decode->expert_hits);
    put_count(out, "decode_expert_misses", decode->expert_misses);
    put_count(out, "vram_hits", prefill->vram_hits + decode->vram_hits);
    put_count(out, "cpu_experts", prefill->cpu_experts + decode->cpu_experts);
    put_count(out, "guesses", prefill->guesses + decode->guesses);
    put_count(out, "good_guesses", prefill->good_guesses + decode->good_guesses);
    put_count(out, "bytes_read", bytes_read(stats));
    put_count(out, "load_bytes_read", stats->load->bytes_read);
    put_count(out, "decode_bytes_read", decode->bytes_read);
    put_real(out, "io_wait_s", prefill->io_wait + decode->io_wait);
    put_count(out, "peak_memory_bytes", stats->peak_memory_bytes);
    put_count(out, "drafted", stats->drafted);
    put_count(out, "accepted", stats->accepted);
}

void show_stats(const moe_stats *stats, const moe_plan *plan) {
    const moe_cost *prefill = stats->prefill, *decode = stats->decode;
    clear_progress();
    fflush(stdout);
    fprintf(stderr, "prefill %zu tokens at %.1f tok/s", prefill->tokens,
            tokens_per_second(prefill));
    if (stats->cached_tokens)
        fprintf(stderr, ", after %zu cached", stats->cached_tokens);
    if (stats->encoded_images)
        fprintf(stderr, ", with %.2f s for images", stats->image_seconds);
    if (decode->tokens)
        fprintf(stderr, " | decode %zu tokens at %.1f tok/s", decode->tokens,
                tokens_per_second(decode));
    if (stats->drafted)
        fprintf(stderr, " | %zu of %zu drafts accepted", stats->accepted, stats->drafted);
    if (plan->experts)
        fprintf(stderr, " | hit rate %.0f%%",
                hit_percent(prefill->expert_hits + decode->expert_hits,
                            prefill->expert_misses + decode->expert_misses));
    fprintf(stderr, " | bytes read %s | peak memory %s of %s\n", SIZE_TEXT(bytes_read(stats)),
            SIZE_TEXT(stats->peak_memory_bytes), SIZE_TEXT(plan->ram->budget));
}

void show_notes(const moe_stats *stats) {
    if (stats->drive_note)
        note("%s", stats->drive_note);
    if (stats->cache_note)
        note("prompt cache: %s", stats->cache_note);
}

bool filled_context(const moe_completion *reply, const moe_plan *plan) {
    return strcmp(reply->finish_reason, "length") == 0 &&
           reply->stats->prompt_tokens + reply->count >= plan->context;
}

void announce_plan(const arguments *given, const moe_plan *plan) {
    bool asked = given->engine.device && strcmp(given->engine.device, "auto") != 0;
    if (plan->vram && !asked)
        note("using %s for %zu of %zu layers", plan->vram->processor, plan->vram->layers,
             plan->layers);
    if (plan->device_note)
        note("%s", plan->device_note);
    if (plan->context <= plan->trained_context)
        return;
    char remedy[64] = "";
    if (plan->yarn_base)
        snprintf(remedy, sizeof remedy, "; --yarn %zu would extend it",
                 (plan->context - 1) / plan->yarn_base + 1);
    note("--ctx %zu is past the model's trained length of %zu tokens, beyond which its replies "
         "fall apart%s",
         plan->context, plan->trained_context, remedy);
}
