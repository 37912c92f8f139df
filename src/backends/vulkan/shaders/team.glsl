// Reductions over teams of threads that may be wider than a subgroup. A team is a power of two from
// LANES to THREADS, and the whole workgroup must call these together.

shared uint team_parts[THREADS / LANES];

uint team_reduce(uint x, const uint team, const bool largest) {
    x = largest ? lanes_max(x, LANES) : floatBitsToUint(lanes_sum(uintBitsToFloat(x), LANES));
    if (team == LANES)
        return x;
    if (THREAD % LANES == 0)
        team_parts[THREAD / LANES] = x;
    barrier();
    uint first = THREAD / team * team / LANES, top = 0;
    precise float sum = 0;
    [[unroll]] for (uint i = 0; i < team / LANES; i++) {
        top = max(top, team_parts[first + i]);
        sum += uintBitsToFloat(team_parts[first + i]);
    }
    barrier();
    return largest ? top : floatBitsToUint(sum);
}

float team_sum(float x, const uint team) {
    return uintBitsToFloat(team_reduce(floatBitsToUint(x), team, false));
}

uint team_max(uint x, const uint team) {
    return team_reduce(x, team, true);
}
