/* Sums across threads. A team is a subgroup, of whatever size and however full. Where subgroups are
 * turned off, it is the whole workgroup. All of a workgroup's threads call these together, or all
 * of a team's. */
layout(constant_id = 0) const bool USE_SUBGROUPS = true;

shared vec4 team_parts[gl_WorkGroupSize.x];

struct Team {
    uint index, count; /* among the workgroup's */
    uint lane, size;
};

Team my_team() {
    if (USE_SUBGROUPS)
        return Team(gl_SubgroupID, gl_NumSubgroups, subgroupExclusiveAdd(1u), subgroupAdd(1u));
    return Team(0, 1, THREAD, gl_WorkGroupSize.x);
}

vec4 combine(vec4 a, vec4 b, bool takes_largest) {
    return takes_largest ? max(a, b) : a + b;
}

vec4 across_workgroup(vec4 value, bool takes_largest) {
    barrier();
    if (USE_SUBGROUPS) {
        value = takes_largest ? subgroupMax(value) : subgroupAdd(value);
        if (subgroupElect())
            team_parts[gl_SubgroupID] = value;
    } else {
        team_parts[THREAD] = value;
        barrier();
        for (uint i = THREAD + 8; THREAD < 8 && i < gl_WorkGroupSize.x; i += 8)
            team_parts[THREAD] = combine(team_parts[THREAD], team_parts[i], takes_largest);
    }
    barrier();
    value = team_parts[0];
    for (uint i = 1; i < (USE_SUBGROUPS ? gl_NumSubgroups : 8); i++)
        value = combine(value, team_parts[i], takes_largest);
    return value;
}

float workgroup_sum(float value) {
    return across_workgroup(vec4(value), false).x;
}

float workgroup_max(float value) {
    return across_workgroup(vec4(value), true).x;
}

vec4 team_sum(vec4 value) {
    if (USE_SUBGROUPS)
        return subgroupAdd(value);
    return across_workgroup(value, false);
}

vec4 team_max(vec4 value) {
    if (USE_SUBGROUPS)
        return subgroupMax(value);
    return across_workgroup(value, true);
}
