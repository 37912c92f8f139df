#include "samplers.h"

#include "base/numbers.h"

typedef enum { PENALTIES, TOP_K, TOP_P, MIN_P, TEMPERATURE, IDLE, KINDS } sampler_kind;

// An idle one does nothing unless a field turns it on, and such a field is refused.
static const struct {
    const char *name;
    char letter;
    sampler_kind kind;
} SAMPLERS[] = {
    {"penalties", 'e', PENALTIES},
    {"top_k", 'k', TOP_K},
    {"top_p", 'p', TOP_P},
    {"min_p", 'm', MIN_P},
    {"temperature", 't', TEMPERATURE},
    {"top-k", 'k', TOP_K},
    {"top-p", 'p', TOP_P},
    {"nucleus", 'p', TOP_P},
    {"min-p", 'm', MIN_P},
    {"temp", 't', TEMPERATURE},
    {"dry", 'd', IDLE},
    {"top_n_sigma", 's', IDLE},
    {"typ_p", 'y', IDLE},
    {"typical_p", 'y', IDLE},
    {"tfs_z", 'f', IDLE},
    {"xtc", 'x', IDLE},
    {"adaptive_p", 'a', IDLE},
    {"infill", 'i', IDLE}, // editors always name it
};

static void drop_penalties(moe_sampling *sampling) {
    sampling->repetition_penalty = 1;
    sampling->presence_penalty = sampling->frequency_penalty = 0;
}

// Each kind's place in a list of names or a string of letters, from 1; 0 if it is left out.
static void find_places(json_object *given, size_t places[KINDS], problem *why) {
    size_t letters = (size_t)json_object_get_string_len(given);
    for (size_t i = 0; i < letters + item_count(given); i++) {
        const char *word = letters ? json_object_get_string(given) + i
                                   : json_object_get_string(json_object_array_get_idx(given, i));
        size_t known = 0;
        while (known < MOE_COUNT(SAMPLERS) &&
               !(letters ? *word == SAMPLERS[known].letter : same(word, SAMPLERS[known].name)))
            known++;
        if (known == MOE_COUNT(SAMPLERS))
            invalid(why,
                    "samplers[%zu] is not supported; name penalties, top_k, top_p, min_p or "
                    "temperature",
                    i);
        else if (!places[SAMPLERS[known].kind])
            places[SAMPLERS[known].kind] = i + 1;
    }
}

static bool precedes(const size_t places[KINDS], sampler_kind first, sampler_kind second) {
    return places[first] && places[second] && places[first] < places[second];
}

static void take_order(moe_sampling *sampling, size_t places[KINDS], problem *why) {
    if (!places[PENALTIES])
        drop_penalties(sampling);
    sampling->top_k = places[TOP_K] ? sampling->top_k : 0;
    sampling->top_p = places[TOP_P] ? sampling->top_p : 1;
    sampling->min_p = places[MIN_P] ? sampling->min_p : 0;
    sampling->temperature = places[TEMPERATURE] ? sampling->temperature : 1;

    // One that changes nothing may stand anywhere, and so may top-k beside min-p or the
    // temperature.
    places[PENALTIES] *= sampling->repetition_penalty != 1 || sampling->presence_penalty != 0 ||
                         sampling->frequency_penalty != 0;
    places[TOP_K] *= sampling->top_k > 0;
    places[TOP_P] *= sampling->top_p < 1;
    places[MIN_P] *= sampling->min_p > 0;
    places[TEMPERATURE] *= sampling->temperature != 1;
    sampling->temperature_last =
        precedes(places, TOP_P, TEMPERATURE) || precedes(places, MIN_P, TEMPERATURE);
    bool other = precedes(places, TOP_P, TOP_K) || precedes(places, MIN_P, TOP_P) ||
                 (precedes(places, TOP_P, TEMPERATURE) && precedes(places, TEMPERATURE, MIN_P));
    for (sampler_kind kind = TOP_K; kind <= TEMPERATURE; kind++)
        other |= precedes(places, kind, PENALTIES);
    if (other)
        invalid(why, "'samplers' has an order that is not supported; use penalties, top_k, top_p, "
                     "min_p, with temperature before top_p or last");
}

void read_samplers(json_object *source, moe_sampling *sampling, problem *why) {
    int64_t window;
    if (integer_field(source, "repeat_last_n", -1, INT64_MAX, &window, why)) {
        sampling->penalty_window = window < 0 ? 0 : (size_t)window;
        if (!window)
            drop_penalties(sampling);
    }
    sampling->temperature_last = flag_field(source, "temperature_last", false, why);
    json_object *given = field(source, "samplers");
    if (json_object_is_type(given, json_type_string) ||
        typed_field(source, "samplers", json_type_array, why)) {
        size_t places[KINDS] = {0};
        find_places(given, places, why);
        take_order(sampling, places, why);
    }
}
