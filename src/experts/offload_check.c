#include "experts/offload_check.h"

#include <math.h>

// A test ends once the mean ratio is so many standard errors from 1. Its result holds for so many
// steps for each pair that it took, which bounds what testing costs.
enum { LEAST_PAIRS = 5, MOST_PAIRS = 40, STANDARD_ERRORS = 3, STEPS_PER_PAIR = 100 };

void moe_offload_check_layer(moe_offload_check *check, double now, size_t misses) {
    if (!check->work)
        check->start = now;
    check->work += 1 + misses;
}

static void take_pair(moe_offload_check *check, double without) {
    double ratio = log(check->with_offload / without), pairs = (double)++check->pairs;
    check->sum += ratio;
    check->squares += ratio * ratio;
    double mean = check->sum / pairs, variance = check->squares / pairs - mean * mean;
    bool clear = check->pairs >= LEAST_PAIRS &&
                 mean * mean * (pairs - 1) > STANDARD_ERRORS * STANDARD_ERRORS * variance;
    if (clear || check->pairs == MOST_PAIRS)
        *check = (moe_offload_check){.off = mean > 0, .steps_left = check->pairs * STEPS_PER_PAIR};
}

void moe_offload_check_end_step(moe_offload_check *check, double now) {
    if (!check->work || now <= check->start)
        return;
    double seconds = (now - check->start) / (double)check->work;
    check->work = 0;
    if (check->steps_left) {
        check->off &= --check->steps_left > 0;
    } else if (!check->off) {
        check->with_offload = seconds;
        check->off = true;
    } else {
        check->off = false;
        take_pair(check, seconds);
    }
}
