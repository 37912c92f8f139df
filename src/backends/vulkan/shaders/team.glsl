// Reductions over teams of threads that may be wider than a subgroup. The whole workgroup must call
// them together.

shared float team_parts[THREADS / LANES];

// `team` is a power of two from LANES to THREADS.
float team_reduce(float x, uint team, const bool largest) {
    x = largest ? lanes_max(x, LANES) : lanes_sum(x, LANES);
    if (team == LANES)
        return x;
    if (THREAD % LANES == 0)
        team_parts[THREAD / LANES] = x;
    barrier();
    uint first = (THREAD & ~(team - 1)) / LANES;
    x = largest ? LOWEST : 0;
    for (uint i = THREAD % LANES; i < team / LANES; i += LANES)
        x = largest ? max(x, team_parts[first + i]) : x + team_parts[first + i];
    barrier();
    return largest ? lanes_max(x, LANES) : lanes_sum(x, LANES);
}

float team_sum(float x, uint team) {
    return team_reduce(x, team, false);
}

float team_max(float x, uint team) {
    return team_reduce(x, team, true);
}
