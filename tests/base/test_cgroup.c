#include "support/testing.h"

#include <stdio.h>

#include "base/cgroup.h"

// A process folder whose one cgroup mount is a scratch folder.
static const char *process(const char *name, const char *groups, const char *root,
                           const char *type_and_options) {
    char path[256], line[1024];
    snprintf(path, sizeof path, "%s/cgroup", name);
    scratch_text(path, groups);
    snprintf(line, sizeof line, "21 1 0:5 / /proc rw - proc proc rw\n30 1 0:26 %s %s/fs rw - %s\n",
             root, scratch_path(name), type_and_options);
    snprintf(path, sizeof path, "%s/mountinfo", name);
    scratch_text(path, line);
    return scratch_path(name);
}

static void version_2_takes_the_tightest_ancestor(void **state) {
    (void)state;
    const char *proc = process("v2", "0::/user/app\n", "/", "cgroup2 cgroup2 rw,nsdelegate");
    scratch_text("v2/fs/user/app/memory.max", "max\n");
    scratch_text("v2/fs/user/app/cpu.max", "max 100000\n");
    assert_int_equal(moe_cgroup_memory_left(proc), SIZE_MAX);
    assert_int_equal(moe_cgroup_cores(proc), SIZE_MAX);

    scratch_text("v2/fs/user/memory.max", "10000\n");
    scratch_text("v2/fs/user/memory.current", "7000\n");
    scratch_text("v2/fs/user/memory.stat", "anon 4000\ninactive_file 1000\nactive_file 2000\n");
    scratch_text("v2/fs/user/cpu.max", "250000 100000\n");
    assert_int_equal(moe_cgroup_memory_limit(proc), 10000);
    assert_int_equal(moe_cgroup_memory_left(proc), 6000);
    assert_int_equal(moe_cgroup_cores(proc), 3);

    scratch_text("v2/fs/user/app/memory.high", "5000\n");
    assert_int_equal(moe_cgroup_memory_left(proc), 5000);
}

static void version_1_in_a_container_starts_at_its_mount(void **state) {
    (void)state;
    const char *proc = process("v1", "3:cpuset:/\n2:memory:/docker/abc\n0::/\n", "/docker/abc",
                               "cgroup cgroup rw,memory");
    scratch_text("v1/fs/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(moe_cgroup_memory_limit(proc), SIZE_MAX);
    assert_int_equal(moe_cgroup_memory_left(proc), SIZE_MAX);

    scratch_text("v1/fs/memory.limit_in_bytes", "8000\n");
    scratch_text("v1/fs/memory.usage_in_bytes", "3000\n");
    scratch_text("v1/fs/memory.stat", "cache 9\ntotal_inactive_file 500\ntotal_active_file 0\n");
    assert_int_equal(moe_cgroup_memory_limit(proc), 8000);
    assert_int_equal(moe_cgroup_memory_left(proc), 5500);
    assert_int_equal(moe_cgroup_cores(proc), SIZE_MAX);
}

static void version_1_learns_of_limits_above_its_mount(void **state) {
    (void)state;
    const char *proc = process("pod", "2:memory:/pod/app\n", "/pod/app", "cgroup cgroup rw,memory");
    scratch_text("pod/fs/memory.limit_in_bytes", "9223372036854771712\n");
    scratch_text("pod/fs/memory.usage_in_bytes", "1000\n");
    scratch_text("pod/fs/memory.stat", "cache 0\nhierarchical_memory_limit 8000\n");
    assert_int_equal(moe_cgroup_memory_limit(proc), 8000);
    assert_int_equal(moe_cgroup_memory_left(proc), 7000);
}

static void mountinfo_escapes_what_the_list_of_groups_does_not(void **state) {
    (void)state;
    const char *proc = process("escaped", "0::/a\\x2db c.scope\n", "/a\\134x2db\\040c.scope",
                               "cgroup2 cgroup2 rw");
    scratch_text("escaped/fs/memory.max", "4000\n");
    assert_int_equal(moe_cgroup_memory_limit(proc), 4000);
}

static void a_group_outside_the_namespace_is_not_bound_by_its_root(void **state) {
    (void)state;
    const char *proc = process("outside", "0::/../other\n", "/", "cgroup2 cgroup2 rw");
    scratch_text("outside/fs/memory.max", "4000\n");
    assert_int_equal(moe_cgroup_memory_limit(proc), SIZE_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_tightest_ancestor),
        cmocka_unit_test(version_1_in_a_container_starts_at_its_mount),
        cmocka_unit_test(version_1_learns_of_limits_above_its_mount),
        cmocka_unit_test(mountinfo_escapes_what_the_list_of_groups_does_not),
        cmocka_unit_test(a_group_outside_the_namespace_is_not_bound_by_its_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
