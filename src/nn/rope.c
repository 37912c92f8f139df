#include "nn/rope.h"

#include <math.h>

#include "nn/mrope.h"

static double unit_clamp(double value) {
    return fmin(fmax(value, 0), 1);
}

// The (fractional) pair that turns `turns` times within the original context.
static double pair_turning(const moe_rope_config *rope, double turns) {
    return (double)rope->width * log(rope->original_context / (2 * M_PI * turns)) /
           (2 * log(rope->theta));
}

static double yarn_share(const moe_rope_config *rope, size_t pair) {
    double low = pair_turning(rope, rope->fast_turns), high = pair_turning(rope, rope->slow_turns);
    low = fmax(rope->whole_pairs ? floor(low) : low, 0);
    high = fmin(rope->whole_pairs ? ceil(high) : high, (double)rope->width - 1);
    return unit_clamp(((double)pair - low) / (high == low ? 0.001 : high - low));
}

// How much of the slowing by `factor` a pair receives.
static double slowed_share(const moe_rope_config *rope, size_t pair, double frequency) {
    switch (rope->scaling) {
    case MOE_ROPE_PLAIN:
        break;
    case MOE_ROPE_LINEAR:
        return 1;
    case MOE_ROPE_YARN:
        return yarn_share(rope, pair);
    case MOE_ROPE_BY_PARTS:
        return unit_clamp((rope->fast_turns - rope->original_context * frequency / (2 * M_PI)) /
                          (rope->fast_turns - rope->slow_turns));
    }
    return 0;
}

void moe_rope_config_frequencies(const moe_rope_config *rope, float *frequencies) {
    for (size_t pair = 0; pair < rope->width / 2; pair++) {
        // Rounded where transformers rounds: at large positions, one unit in the last place shows.
        float exponent = (float)(2 * pair) / (float)rope->width;
        float frequency = 1 / (float)pow(rope->theta, (double)exponent);
        double share = slowed_share(rope, pair, frequency);
        bool turns = pair + rope->still_pairs < rope->width / 2;
        frequencies[pair] = turns ? (float)(frequency * (1 - share + share / rope->factor)) : 0;
    }
}

size_t moe_rope_frequency_count(const moe_rope_table *table) {
    size_t count = 0;
    for (size_t i = 0; i < table->count; i++)
        count += table->configs[i].width / 2;
    return count;
}

void moe_rope_frequencies(const moe_rope_table *table, float *frequencies) {
    for (size_t i = 0; i < table->count; frequencies += table->configs[i++].width / 2)
        moe_rope_config_frequencies(&table->configs[i], frequencies);
}

size_t moe_rope_divided(const moe_rope_table *table, size_t *first) {
    *first = 0;
    for (size_t i = 0; i < table->count; *first += table->configs[i++].width / 2)
        if (!table->configs[i].undivided)
            return table->configs[i].width / 2;
    return 0;
}

static bool same_angles(const moe_rope_config *a, const moe_rope_config *b) {
    return a->width == b->width && a->theta == b->theta && a->scaling == b->scaling &&
           a->factor == b->factor && a->original_context == b->original_context &&
           a->fast_turns == b->fast_turns && a->slow_turns == b->slow_turns &&
           a->whole_pairs == b->whole_pairs && a->magnitude == b->magnitude &&
           a->still_pairs == b->still_pairs && a->undivided == b->undivided;
}

bool moe_rope_table_add(moe_rope_table *table, const moe_rope_config *config, moe_rope *rope) {
    size_t index = 0;
    while (index < table->count && !same_angles(&table->configs[index], config))
        index++;
    if (index == MOE_MAX_ROPES)
        return false;
    if (index == table->count)
        table->configs[table->count++] = *config;
    *rope = (moe_rope){index, config->width, config->pairs, (float)config->magnitude};
    return true;
}

void moe_rope_begin(moe_step *step, const moe_rope_table *table, const float *frequencies) {
    for (size_t i = 0; i < table->count; i++) {
        const moe_rope_config *config = &table->configs[i];
        moe_rope rope = {i, config->width, config->pairs, (float)config->magnitude};
        step->ropes[i].config = config;
        step->ropes[i].frequencies = frequencies;
        step->ropes[i].angles = moe_rope_lagged_angles(step, rope, 0);
        if (step->backend)
            frequencies += config->width / 2;
    }
}

moe_view moe_rope_angles(const moe_step *step, moe_rope rope) {
    return step->ropes[rope.index].angles;
}

moe_view moe_rope_lagged_angles(moe_step *step, moe_rope rope, size_t lag) {
    moe_view angles = moe_step_scratch(step, rope.width);
    MOE_OP(step, rope_angles, angles, step->ropes[rope.index].frequencies, rope.magnitude, lag);
    if (step->mrope_span_count)
        moe_mrope_amend(step, step->ropes[rope.index].config, angles, lag);
    return angles;
}

void moe_rope_apply(moe_step *step, moe_rope rotation, moe_view x) {
    if (rotation.width)
        MOE_OP(step, rope, moe_view_part(x, 0, rotation.width), moe_rope_angles(step, rotation),
               rotation.pairs);
}

double moe_yarn_magnitude(double factor, double strength) {
    return factor <= 1 ? 1 : 1 + 0.1 * strength * log(factor);
}
