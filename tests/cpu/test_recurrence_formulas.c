// The linear recurrences against float64.
#include "cpu/formulas.h"

static double softplus(double x) {
    return log1p(exp(x));
}

static double convolved(const moe_convolution *how, moe_view in, size_t row, size_t channel) {
    size_t size = how->kernel_size;
    double sum = how->bias ? how->bias[channel] : 0;
    for (size_t back = 0; back < size && back <= row; back++) {
        size_t tap = how->newest_first ? back : size - 1 - back;
        double weight =
            how->weights[how->newest_first ? tap * in.width + channel : channel * size + tap];
        if (how->row_weights.data)
            weight += moe_view_at(how->row_weights, row,
                                  channel * how->row_weights.heads / in.width)[tap];
        sum += weight * moe_view_at(in, row - back, 0)[channel];
    }
    return how->silu ? sum * sigmoid(sum) : sum;
}

static void convolve(void **state) {
    const size_t width = 300, kernel_size = 4, rows = 21;
    op_rig *rig = *state;
    rig_plain_rows(rig, rows);
    moe_view in = rig_input(rig, 1, width, 2), out = rig_output(rig, 1, width);
    for (size_t options = 0; options < 16; options++) {
        moe_convolution how = {.weights = rig_numbers(rig, width * kernel_size, -1, 1),
                               .kernel_size = kernel_size,
                               .dilation = 1,
                               .silu = options & 1,
                               .newest_first = options & 2,
                               .state_offset = 256};
        how.bias = options & 4 ? rig_numbers(rig, width, -1, 1) : NULL;
        how.row_weights = options & 8 ? rig_input(rig, 3, kernel_size, 0.5F) : (moe_view){0};
        rig_recurrent(rig, 256, (kernel_size - 1) * width);
        while (rig_step(rig))
            rig->ops->convolve(rig->backend, out, in, &how);
        for (size_t i = 0; i < numbers(in); i++)
            assert_near(nth(out, i), convolved(&how, in, i / width, i % width), 2e-6);
        rig_keep_recurrent(rig, 256, (kernel_size - 1) * width);
        for (size_t i = 0; i < rig->results->count; i++)
            assert_near(rig->results->values[i], nth(in, (rows - kernel_size + 1) * width + i), 0);
    }
}

static double decay_of(const moe_delta *d, size_t row, size_t head, size_t channel) {
    size_t index = d->decay_by_channel ? head * d->k.width + channel : head;
    double z = nth(d->a, row * d->a.heads * d->a.width + index) + d->decay_bias[index];
    double rate = d->decay_rate[head];
    return exp(d->decay_floor != 0 ? d->decay_floor * sigmoid(-rate * z) : rate * softplus(z));
}

// One column of one head's state, through all the rows.
static void check_delta_column(op_rig *rig, const moe_delta *d, moe_view out, size_t head,
                               size_t column) {
    size_t key_head = d->tiled_heads ? head % 2 : head / 3, width = d->k.width;
    double *s = rig_host(rig, width, sizeof *s);
    for (size_t row = 0; row < out.rows; row++) {
        const float *q = moe_view_at(d->q, row, key_head), *k = moe_view_at(d->k, row, key_head);
        double q_length = sqrt(squares(q, width) + 1e-6), k_length = sqrt(squares(k, width) + 1e-6);
        double recalled = 0, result = 0;
        for (size_t i = 0; i < width; i++) {
            s[i] *= decay_of(d, row, head, i);
            recalled += s[i] * k[i] / k_length;
        }
        double change = sigmoid(moe_view_at(d->b, row, 0)[head]) *
                        (moe_view_at(d->v, row, head)[column] - recalled);
        for (size_t i = 0; i < width; i++) {
            s[i] += k[i] / k_length * change;
            result += s[i] * q[i] / q_length / sqrt((double)width);
        }
        assert_near(moe_view_at(out, row, head)[column], result, 2e-7);
    }
    for (size_t i = 0; i < width; i++)
        assert_near(rig->results->values[(head * width + i) * out.width + column], s[i], 1e-6);
}

static void delta_rule(void **state) {
    const size_t heads = 6, key_width = 19, width = 11;
    op_rig *rig = *state;
    rig_plain_rows(rig, 70);
    moe_view out = rig_output(rig, heads, width);
    moe_delta d = {rig_input(rig, 2, key_width, 1),
                   rig_input(rig, 2, key_width, 0.001F),
                   rig_input(rig, heads, width, 1),
                   rig_input(rig, 1, heads, 12),
                   rig_input(rig, 1, heads, 4),
                   rig_numbers(rig, heads, -0.5F, 0),
                   rig_numbers(rig, heads * key_width, -2, 2),
                   .state_offset = 256};
    for (size_t variant = 0; variant < 4; variant++) {
        d.tiled_heads = variant == 1;
        d.decay_by_channel = variant > 1;
        d.decay_floor = variant == 3 ? -5 : 0;
        if (d.decay_by_channel)
            d.a = rig_input(rig, heads, key_width, 12);
        rig_recurrent(rig, d.state_offset, heads * key_width * width);
        while (rig_step(rig))
            rig->ops->delta_rule(rig->backend, out, &d);
        rig_keep_recurrent(rig, d.state_offset, heads * key_width * width);
        for (size_t i = 0; i < heads * width; i++)
            check_delta_column(rig, &d, out, i / width, i % width);
    }
}

static void ssm_scan(void **state) {
    enum { HEADS = 6, GROUPS = 2, SIZE = 19, WIDTH = 11 };
    op_rig *rig = *state;
    rig_plain_rows(rig, 70);
    moe_view out = rig_output(rig, HEADS, WIDTH);
    moe_ssm ssm = {rig_input(rig, HEADS, WIDTH, 1),    rig_input(rig, GROUPS, SIZE, 0.5F),
                   rig_input(rig, GROUPS, SIZE, 0.5F), rig_input(rig, 1, HEADS, 2),
                   rig_numbers(rig, HEADS, -2, -0.1F), rig_numbers(rig, HEADS, -2, 0),
                   rig_numbers(rig, HEADS, -1, 2),     256};
    rig_recurrent(rig, ssm.state_offset, (size_t)HEADS * SIZE * WIDTH);
    while (rig_step(rig))
        rig->ops->ssm_scan(rig->backend, out, &ssm);
    for (size_t i = 0; i < (size_t)HEADS * WIDTH; i++) {
        size_t head = i / WIDTH, group = head / (HEADS / GROUPS);
        double s[SIZE] = {0};
        for (size_t row = 0; row < out.rows; row++) {
            double x = moe_view_at(ssm.x, row, head)[i % WIDTH], y = ssm.skip[head] * x;
            double d = softplus((double)moe_view_at(ssm.dt, row, 0)[head] + ssm.dt_bias[head]);
            for (size_t n = 0; n < SIZE; n++) {
                s[n] = exp(ssm.decay_rate[head] * d) * s[n] +
                       d * x * moe_view_at(ssm.b, row, group)[n];
                y += s[n] * moe_view_at(ssm.c, row, group)[n];
            }
            assert_near(moe_view_at(out, row, head)[i % WIDTH], y, 2e-6);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH(open_f32, convolve),
        WITH(open_f32, delta_rule),
        WITH(open_f32, ssm_scan),
    };
    return run_formulas(tests, MOE_COUNT(tests));
}
