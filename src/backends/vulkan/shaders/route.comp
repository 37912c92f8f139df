#version 450
// Top-k routing of row x. An expert's place is the number of experts that beat it.
#include "common.glsl"

#include "activation.glsl"
#include "team.glsl"

ARGUMENTS(moe_vk_routing op;);

shared float scores[MOE_VK_MOST_EXPERTS];
shared uint keys[MOE_VK_MOST_EXPERTS], group_keys[MOE_VK_MOST_GROUPS], chosen[MOE_VK_MOST_TOP_K];
shared float ordered[MOE_VK_MOST_TOP_K];

uint experts;

float rank_of(uint expert) {
    return args.op.bias != 0 ? scores[expert] + ConstantFloats(args.op.bias).at[expert]
                             : scores[expert];
}

void score() {
    Floats logits = floats_of(args.op.logits, gl_WorkGroupID.x, 0);
    uint scoring = args.op.scoring;
    float top = LOWEST, total = 0;
    for (uint i = THREAD; i < experts; i += THREADS) {
        float x = logits.at[i];
        top = max(top, x);
        scores[i] = scoring == MOE_SCORE_SOFTMAX   ? x
                    : scoring == MOE_SCORE_SIGMOID ? sigmoid(x)
                                                   : sqrt(softplus(x));
    }
    if (scoring == MOE_SCORE_SOFTMAX) {
        top = team_max(top, THREADS);
        for (uint i = THREAD; i < experts; i += THREADS)
            total += scores[i] = exp(scores[i] - top);
        total = team_sum(total, THREADS);
        for (uint i = THREAD; i < experts; i += THREADS)
            scores[i] /= total;
    }
    for (uint i = THREAD; i < experts; i += THREADS)
        keys[i] = rank_key(rank_of(i));
    for (uint i = experts + THREAD; i < ceil_div(experts, 8) * 8; i += THREADS)
        keys[i] = 0;
    barrier();
}

// The experts of the other groups get a key of 0, which is below any rank's.
void keep_groups() {
    uint groups = args.op.groups, size = experts / groups;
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
    for (uint i = THREAD; i < experts; i += THREADS) {
        uint own = i / size, place = 0;
        for (uint group = 0; group < groups && own < groups; group++)
            place += uint(group_keys[group] > group_keys[own] - uint(group < own));
        if (own >= groups || place >= args.op.groups_kept)
            keys[i] = 0;
    }
    barrier();
}

void choose() {
    if (args.op.groups_kept < args.op.groups)
        keep_groups();
    uint top_k = args.op.top_k;
    for (uint own = THREAD; own < experts; own += THREADS) {
        uint key = keys[own], place = 0;
        for (uint first = 0; first < experts && place < top_k; first += 8)
            [[unroll]] for (uint i = 0; i < 8; i++)
                place += uint(keys[first + i] > key || (keys[first + i] == key && first + i < own));
        if (place < top_k)
            chosen[place] = own;
    }
}

void main() {
    experts = args.op.logits.width;
    uint top_k = args.op.top_k, first = gl_WorkGroupID.x * top_k;
    score();
    if (args.op.given == 0)
        choose();
    else if (THREAD < top_k)
        chosen[THREAD] = min(ConstantWords(args.op.given).at[first + THREAD], experts - 1);
    barrier();
    uint expert = chosen[min(THREAD, top_k - 1)], place = 0;
    if (THREAD < top_k) {
        for (uint i = 0; i < top_k; i++)
            place += uint(chosen[i] < expert || (chosen[i] == expert && i < THREAD));
        ordered[place] = scores[expert];
    }
    barrier();
    if (THREAD >= top_k)
        return;
    float total = 0;
    for (uint i = 0; i < top_k; i++)
        total += ordered[i];
    float weight = scores[expert] / (args.op.normalizes != 0 ? total + 1e-20 : 1) * args.op.scale;
    if (args.op.expert_scales != 0)
        weight *= ConstantFloats(args.op.expert_scales).at[expert];
    Words(args.op.selected).at[2 * (first + place)] = expert;
    Floats(args.op.selected).at[2 * (first + place) + 1] = weight;
}
