#include "speculative/policy.h"

#include <math.h>

enum { FIRST_PLAIN_STEPS = 3, PLAIN_PERIOD = 32, LEAST_PROBE_PERIOD = 4 };

// A drafter's own estimate counts as so many trials, and a trial fades by this with each new one.
static const float PRIOR_TRIALS = 3, FADE = 0.97F;
// Before any was measured: a further row repeats nearly all the work on routed experts and a little
// of the rest, and making a draft is mostly the output head.
static const double EXPERT_REPEAT = 0.9, OTHER_REPEAT = 0.15, DRAFTING_SHARE = 0.1;
// Timings are noisy, so a smaller gain is not believed. Probes take this share of the time.
static const double LEAST_GAIN = 1.03, PROBE_SHARE = 0.01;
static const double OUTLIER = 2;

static void approach(double *average, double value, double weight) {
    *average += weight * (value - *average);
}

void moe_record_outcome(moe_draft_record *record, const moe_proposal *proposal,
                        const int32_t *tokens, size_t count) {
    bool right = true;
    for (size_t i = 0; right && i < moe_min(count, proposal->count); i++) {
        size_t kind = proposal->kinds[i];
        right = proposal->tokens[i] == tokens[i];
        record->right[kind] = FADE * record->right[kind] + (float)right;
        record->tried[kind] = FADE * record->tried[kind] + 1;
    }
}

// A page fault or another process can make one timing many times too long, but never too short.
static void approach_timing(double *average, double seconds, double weight) {
    approach(average, fmin(seconds, OUTLIER * *average), weight);
}

static double drafting_share(const moe_draft_record *record, const moe_step_costs *costs,
                             size_t index) {
    double seconds = record->seconds[index > 0];
    return seconds > 0 && costs->plain > 0 ? seconds / costs->plain : DRAFTING_SHARE;
}

void moe_record_drafting(moe_draft_record *record, const moe_step_costs *costs, size_t index,
                         double seconds) {
    double *average = &record->seconds[index > 0];
    *average = drafting_share(record, costs, index) * costs->plain;
    approach_timing(average, seconds, 0.3);
    record->idle_steps = 0;
}

void moe_record_step(moe_step_costs *costs, double seconds, double expert_seconds, double drafts) {
    if (drafts > 0) {
        costs->steps_since_plain++;
        if (costs->plain_steps) {
            double usual = costs->plain * (1 + drafts * costs->row);
            double ratio = fmin(seconds, OUTLIER * usual) / costs->plain;
            approach(&costs->row, fmax((ratio - 1) / drafts, 0), 0.2);
        }
        return;
    }
    // The first steps meet a cold cache, so the quickest of them says most about those to come.
    bool first = costs->plain_steps < FIRST_PLAIN_STEPS;
    double weight = first ? 1 : costs->steps_since_plain > 1 ? 0.5 : 0.2;
    if (first)
        costs->plain = costs->plain_steps ? fmin(costs->plain, seconds) : seconds;
    else
        approach_timing(&costs->plain, seconds, weight);
    double share = fmin(expert_seconds / seconds, 1);
    approach(&costs->expected, EXPERT_REPEAT * share + OTHER_REPEAT * (1 - share), weight);
    // A high cost that stopped all drafts is forgotten in time, or it would never be checked.
    approach(&costs->row, costs->expected, first ? 1 : 0.02);
    costs->plain_steps++;
    costs->steps_since_plain = 0;
}

bool moe_plain_step_is_due(const moe_step_costs *costs) {
    return costs->plain_steps < FIRST_PLAIN_STEPS || costs->steps_since_plain >= PLAIN_PERIOD;
}

moe_draft_offer moe_best_offer(const moe_drafter *drafter, const moe_draft_record *record,
                               const moe_step_costs *costs, const moe_proposal *proposal,
                               size_t least) {
    moe_draft_offer best = {0, least ? 0 : LEAST_GAIN};
    double all_right = 1, tokens = 1, time = 1;
    for (size_t i = 0; i < proposal->count; i++) {
        size_t kind = proposal->kinds[i];
        all_right *= (record->right[kind] + PRIOR_TRIALS * drafter->chances[kind]) /
                     (record->tried[kind] + PRIOR_TRIALS);
        tokens += all_right;
        time += (costs->plain_steps ? costs->row : OTHER_REPEAT) +
                (drafter->draft ? drafting_share(record, costs, i) : 0);
        if (i + 1 >= least && tokens / time > best.gain)
            best = (moe_draft_offer){i + 1, tokens / time};
    }
    return best;
}

bool moe_probe_is_due(const moe_draft_record *record, const moe_step_costs *costs) {
    double share = drafting_share(record, costs, 0);
    return (double)record->idle_steps >= fmax(share / PROBE_SHARE, LEAST_PROBE_PERIOD);
}
