// Rotary position embedding (RoPE), with linear, YaRN and NTK-by-parts scaling.
#pragma once

#include "nn/step.h"

typedef enum { MOE_ROPE_PLAIN, MOE_ROPE_LINEAR, MOE_ROPE_YARN, MOE_ROPE_BY_PARTS } moe_rope_scaling;

typedef struct moe_rope_config {
    size_t width; // of the part of a head that rotates; 0 for none
    moe_pairs pairs;
    double theta;
    moe_rope_scaling scaling;
    double factor, original_context;
    // Pairs that turn more often than `fast_turns` within the original context keep their
    // frequency; those that turn less often than `slow_turns` are slowed by the whole factor.
    double fast_turns, slow_turns;
    bool whole_pairs; // YaRN rounds the ends of its ramp outwards
    double magnitude;
    size_t still_pairs; // the last so many do not turn
    bool undivided;     // a GGUF file's rope_freqs is not meant for this one
} moe_rope_config;

// The distinct configs among a model's layers. A step computes the angles of each once.
typedef struct {
    moe_rope_config configs[MOE_MAX_ROPES];
    size_t count;
} moe_rope_table;

// What a block keeps of its config.
typedef struct {
    size_t index; // in the table
    size_t width;
    moe_pairs pairs;
    float magnitude;
} moe_rope;

// Finds or adds the config. False if the table is full.
bool moe_rope_table_add(moe_rope_table *table, const moe_rope_config *config, moe_rope *rope);

// One for each pair.
void moe_rope_config_frequencies(const moe_rope_config *rope, float *frequencies);

// The frequencies of all its configs, one after another.
size_t moe_rope_frequency_count(const moe_rope_table *table);
void moe_rope_frequencies(const moe_rope_table *table, float *frequencies);

// The frequencies that a GGUF file's rope_freqs divides: returns their count, which may be 0.
size_t moe_rope_divided(const moe_rope_table *table, size_t *first);

// Computes the step's angles into new scratch, from those frequencies in the back end's memory.
void moe_rope_begin(moe_step *step, const moe_rope_table *table, const float *frequencies);

// The angles of the rows' positions, and new scratch with those of `lag` positions earlier.
moe_view moe_rope_angles(const moe_step *step, moe_rope rope);
moe_view moe_rope_lagged_angles(moe_step *step, moe_rope rope, size_t lag);

// Rotates the first rotation.width numbers of every head by the rows' positions.
void moe_rope_apply(moe_step *step, moe_rope rotation, moe_view x);

// YaRN's correction for the flatter attention that a stretched context brings.
double moe_yarn_magnitude(double factor, double strength);
