#include "nn/rope.h"

#include <math.h>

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
    case MOE_ROPE_LINEAR:
        return 1;
    case MOE_ROPE_YARN:
        return yarn_share(rope, pair);
    case MOE_ROPE_LLAMA3:
        return unit_clamp((rope->fast_turns - rope->original_context * frequency / (2 * M_PI)) /
                          (rope->fast_turns - rope->slow_turns));
    default:
        return 0;
    }
}

void moe_rope_frequencies(const moe_rope_config *rope, float *frequencies) {
    for (size_t pair = 0; pair < rope->width / 2; pair++) {
        // Rounded where transformers rounds: at large positions, one unit in the last place shows.
        float exponent = (float)(2 * pair) / (float)rope->width;
        float frequency = 1 / (float)pow(rope->theta, (double)exponent);
        double share = slowed_share(rope, pair, frequency);
        frequencies[pair] = (float)(frequency * (1 - share + share / rope->factor));
    }
}

double moe_yarn_magnitude(double factor, double strength) {
    return factor <= 1 ? 1 : 1 + 0.1 * strength * log(factor);
}
