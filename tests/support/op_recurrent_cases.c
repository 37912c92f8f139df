// The cases of the linear recurrences.
#include "base/numbers.h"
#include "support/op_cases.h"

void run_convolve(op_rig *rig, size_t variant) {
    static const struct {
        size_t width, kernel_size, dilation, heads; // with heads, each row has weights too
        bool silu, biased, newest_first;
    } shapes[CONVOLUTION_CASES] = {
        {531, 4, 1, 0, true, false, false}, {512, 4, 1, 0, true, true, false},
        {37, 1, 1, 0, true, false, false},  {70, 2, 1, 0, false, true, false},
        {5, 9, 1, 0, true, false, true},    {300, 4, 3, 0, true, false, false},
        {45, 4, 1, 0, false, false, false}, {300, 4, 1, 3, false, false, true},
        {40, 3, 2, 8, true, true, false}};
    size_t width = shapes[variant].width, kernel_size = shapes[variant].kernel_size;
    size_t history = (kernel_size - 1) * shapes[variant].dilation * width;
    rig_sequences(rig, (rig_sequence[]){{0, 2}, {9, 70}, {0, 34}, {5, 1}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    moe_convolution how = {.weights = rig_numbers(rig, width * kernel_size, -1, 1),
                           .kernel_size = kernel_size,
                           .dilation = shapes[variant].dilation,
                           .silu = shapes[variant].silu,
                           .newest_first = shapes[variant].newest_first,
                           .state_offset = 256};
    how.bias = shapes[variant].biased ? rig_numbers(rig, width, -1, 1) : NULL;
    rig_recurrent(rig, how.state_offset, history);
    moe_view in = rig_input(rig, 1, width, 3), out = rig_output(rig, 1, width);
    moe_view row_weights = rig_input(rig, moe_max(shapes[variant].heads, 1), kernel_size, 1);
    while (rig_step(rig)) {
        if (shapes[variant].heads)
            how.row_weights = rig_now(rig, row_weights);
        rig->ops->convolve(rig->backend, rig_now(rig, out), rig_now(rig, in), &how);
    }
    rig_keep(rig, out);
    rig_keep_recurrent(rig, how.state_offset, history);
}

static const struct {
    size_t key_heads, heads, key_width, width;
    bool tiled;
} STATES[STATE_SHAPES] = {
    {1, 2, 128, 128, false}, {2, 6, 19, 75, false}, {2, 4, 32, 16, true}, {1, 1, 150, 33, true}};

enum { STATE_OFFSET = 512 };

// Returns the floats of each sequence's state.
static size_t give_states(op_rig *rig, size_t shape) {
    size_t count = STATES[shape].heads * STATES[shape].key_width * STATES[shape].width;
    rig_sequences(rig, (rig_sequence[]){{7, 1}, {0, 70}, {100, 33}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    rig_recurrent(rig, STATE_OFFSET, count);
    return count;
}

// Each shape with a decay for each head, and then with one for each channel.
void run_delta_rule(op_rig *rig, size_t variant) {
    size_t shape = variant % STATE_SHAPES, count = give_states(rig, shape);
    size_t key_heads = STATES[shape].key_heads, heads = STATES[shape].heads;
    size_t key_width = STATES[shape].key_width, width = STATES[shape].width;
    bool by_channel = variant >= STATE_SHAPES;
    moe_view q = rig_input(rig, key_heads, key_width, 1),
             k = rig_input(rig, key_heads, key_width, 0.01F);
    moe_view v = rig_input(rig, heads, width, 1), out = rig_output(rig, heads, width);
    moe_view a = by_channel ? rig_input(rig, heads, key_width, 6) : rig_input(rig, 1, heads, 6);
    moe_view b = rig_input(rig, 1, heads, 4);
    moe_delta delta = {.tiled_heads = STATES[shape].tiled,
                       .state_offset = STATE_OFFSET,
                       .decay_by_channel = by_channel,
                       .decay_floor = by_channel && shape % 2 ? -5 : 0};
    delta.decay_rate = rig_numbers(rig, heads, -0.3F, -0.01F);
    delta.decay_bias = rig_numbers(rig, a.heads * a.width, -2, 1);
    rig_set(rig, a, 40, 0, 200);
    rig_set(rig, a, 41, 0, -200);
    while (rig_step(rig)) {
        delta.q = rig_now(rig, q);
        delta.k = rig_now(rig, k);
        delta.v = rig_now(rig, v);
        delta.a = rig_now(rig, a);
        delta.b = rig_now(rig, b);
        rig->ops->delta_rule(rig->backend, rig_now(rig, out), &delta);
    }
    rig_keep(rig, out);
    rig_keep_recurrent(rig, STATE_OFFSET, count);
}

void run_ssm_scan(op_rig *rig, size_t variant) {
    size_t count = give_states(rig, variant);
    size_t groups = STATES[variant].key_heads, heads = STATES[variant].heads;
    size_t state_size = STATES[variant].key_width, width = STATES[variant].width;
    moe_view b = rig_input(rig, groups, state_size, 1), c = rig_input(rig, groups, state_size, 1);
    moe_view x = rig_input(rig, heads, width, 1), out = rig_output(rig, heads, width);
    moe_view dt = rig_input(rig, 1, heads, 4);
    moe_ssm ssm = {.state_offset = STATE_OFFSET};
    ssm.decay_rate = rig_numbers(rig, heads, -2, -0.01F);
    ssm.dt_bias = rig_numbers(rig, heads, -2, 1);
    ssm.skip = rig_numbers(rig, heads, -1, 2);
    rig_set(rig, dt, 41, 0, -200);
    while (rig_step(rig)) {
        ssm.x = rig_now(rig, x);
        ssm.b = rig_now(rig, b);
        ssm.c = rig_now(rig, c);
        ssm.dt = rig_now(rig, dt);
        rig->ops->ssm_scan(rig->backend, rig_now(rig, out), &ssm);
    }
    rig_keep(rig, out);
    rig_keep_recurrent(rig, STATE_OFFSET, count);
}
