#version 450
// Top-k routing of row x. An expert's place is the number of experts that beat it.
#include "common.glsl"

#include "activation.glsl"

layout(constant_id = 3) const uint EXPERTS = 8;
layout(constant_id = 4) const uint TOP_K = 2;
layout(constant_id = 5) const uint SCORING = MOE_SCORE_SOFTMAX;
layout(constant_id = 6) const bool GROUPED = false;

ARGUMENTS(moe_vk_routing op;);

// Experts first compete in heats, and the best TOP_K of each go on to a final.
const uint HEAT = TOP_K > 8 ? 4 * TOP_K : 32, HEATS = (EXPERTS + HEAT - 1) / HEAT;
const uint FINALISTS = HEATS * TOP_K;
shared float logits[EXPERTS], scores[EXPERTS], ordered[TOP_K];
shared uint keys[HEATS * HEAT], group_keys[MOE_VK_MOST_GROUPS];
shared uint finalists[FINALISTS], final_keys[FINALISTS], chosen[TOP_K];

float rank_of(uint expert) {
    return args.op.bias != 0 ? scores[expert] + ConstantFloats(args.op.bias).at[expert]
                             : scores[expert];
}

// Each run of LANES threads sums a softmax for itself, which is quicker than sharing one.
void score() {
    for (uint i = THREAD; i < EXPERTS; i += THREADS)
        logits[i] = floats_of(args.op.logits, gl_WorkGroupID.x, 0).at[i];
    float top = LOWEST, total = 0;
    if (SCORING == MOE_SCORE_SOFTMAX) {
        barrier();
        for (uint first = 0; first < EXPERTS; first += LANES)
            top = max(top, logits[min(first + THREAD % LANES, EXPERTS - 1)]);
        top = lanes_max(top, LANES);
        for (uint first = 0; first < EXPERTS; first += LANES) {
            uint i = first + THREAD % LANES;
            float power = exp(logits[min(i, EXPERTS - 1)] - top);
            total += i < EXPERTS ? power : 0;
        }
        total = lanes_sum(total, LANES);
    }
    for (uint i = THREAD; i < EXPERTS; i += THREADS) {
        float x = logits[i];
        scores[i] = SCORING == MOE_SCORE_SOFTMAX   ? exp(x - top) / total
                    : SCORING == MOE_SCORE_SIGMOID ? sigmoid(x)
                                                   : sqrt(softplus(x));
        keys[i] = rank_key(rank_of(i));
    }
    for (uint i = EXPERTS + THREAD; i < HEATS * HEAT; i += THREADS)
        keys[i] = 0;
    barrier();
}

// The experts of the other groups get a key of 0, which is below any rank's.
void keep_groups() {
    uint groups = args.op.groups, size = EXPERTS / groups;
    if (THREAD < groups) {
        uint best = THREAD * size, second = best + 1;
        for (uint i = best + 1; i < (THREAD + 1) * size; i++) {
            second = keys[i] > keys[best] ? best : keys[i] > keys[second] ? i : second;
            best = keys[i] > keys[best] ? i : best;
        }
        group_keys[THREAD] =
            rank_key(rank_of(best) + (min(args.op.group_best, size) > 1 ? rank_of(second) : 0));
    }
    barrier();
    for (uint i = THREAD; i < EXPERTS; i += THREADS) {
        uint own = i / size, place = 0;
        for (uint group = 0; group < groups && own < groups; group++)
            place += uint(group_keys[group] > group_keys[own] - uint(group < own));
        if (own >= groups || place >= args.op.groups_kept)
            keys[i] = 0;
    }
    barrier();
}

// Ties go to the one that is listed first.
uint beats(uint key, uint index, uint own_key, uint own) {
    return uint(index < own ? key >= own_key : key > own_key);
}

void choose() {
    if (GROUPED)
        keep_groups();
    for (uint own = THREAD; own < HEATS * HEAT; own += THREADS) {
        uint key = keys[own], heat = own / HEAT, place = 0;
        for (uint i = 0; i < HEAT; i++)
            place += beats(keys[heat * HEAT + i], i, key, own % HEAT);
        if (place < TOP_K) {
            finalists[heat * TOP_K + place] = own;
            final_keys[heat * TOP_K + place] = key;
        }
    }
    barrier();
    // Four neighbouring threads count for each finalist.
    for (uint own = THREAD / 4; own < FINALISTS; own += THREADS / 4) {
        uint key = final_keys[own], place = 0;
        for (uint first = 0; first < FINALISTS; first += 4) {
            uint i = first + THREAD % 4;
            place += FINALISTS % 4 == 0 || i < FINALISTS ? beats(final_keys[i], i, key, own) : 0;
        }
        place += subgroupShuffleXor(place, 1);
        place += subgroupShuffleXor(place, 2);
        if (place < TOP_K && THREAD % 4 == 0)
            chosen[place] = finalists[own];
    }
}

void main() {
    uint first = gl_WorkGroupID.x * TOP_K;
    score();
    if (args.op.given == 0)
        choose();
    else if (THREAD < TOP_K)
        chosen[THREAD] = min(ConstantWords(args.op.given).at[first + THREAD], EXPERTS - 1);
    barrier();
    uint expert = chosen[min(THREAD, TOP_K - 1)], place = 0;
    if (THREAD < TOP_K) {
        for (uint i = 0; i < TOP_K; i++)
            place += uint(chosen[i] < expert || (chosen[i] == expert && i < THREAD));
        ordered[place] = scores[expert];
    }
    barrier();
    if (THREAD >= TOP_K)
        return;
    float total = 0;
    for (uint i = 0; i < TOP_K; i++)
        total += ordered[i];
    float weight = scores[expert] / (args.op.normalizes != 0 ? total + 1e-20 : 1) * args.op.scale;
    if (args.op.expert_scales != 0)
        weight *= ConstantFloats(args.op.expert_scales).at[expert];
    Words(args.op.selected).at[2 * (first + place)] = expert;
    Floats(args.op.selected).at[2 * (first + place) + 1] = weight;
}
