#include "base/cgroup.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"

typedef size_t limit_reader(const char *folder);

static moe_buffer read_text(const char *folder, const char *name) {
    moe_buffer text = {0};
    moe_error absent = {0};
    char *path = moe_path_join(folder, name);
    if (!path || !moe_file_read(path, 16 * MOE_MIB, &text, &absent))
        moe_buffer_free(&text);
    free(path);
    return text;
}

// The number after `key` ("" for the file's first), or `fallback` for "max", -1 or no such file.
static size_t read_number(const char *folder, const char *name, const char *key, size_t fallback) {
    moe_buffer text = read_text(folder, name);
    const char *found = text.data ? strstr(text.data, key) : NULL;
    size_t number = fallback;
    if (found) {
        found += strlen(key);
        if (*found >= '0' && *found <= '9')
            number = strtoull(found, NULL, 10);
    }
    moe_buffer_free(&text);
    return number;
}

static bool list_has(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *at = list; (at = strstr(at, word)); at += length)
        if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length]))
            return true;
    return false;
}

// The process's group in the hierarchy that holds `controller`; NULL means version 2's.
static bool find_group(const char *proc, const char *controller, char group[PATH_MAX]) {
    moe_buffer text = read_text(proc, "cgroup");
    bool found = false;
    for (char *rest = text.data, *line; !found && (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        found = line && (controller ? list_has(controllers, controller) : !*controllers);
        if (found)
            snprintf(group, PATH_MAX, "%s", line);
    }
    moe_buffer_free(&text);
    return found;
}

// mountinfo writes a space or a backslash, which systemd's unit names have, as in \134.
static void unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; from++) {
        bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to++ = (char)(escaped ? (from[1] & 7) << 6 | (from[2] & 7) << 3 | (from[3] & 7) : *from);
        from += escaped ? 3 : 0;
    }
    *to = '\0';
}

static bool lies_under(const char *group, const char *root, size_t root_length) {
    if (strncmp(group, root, root_length) != 0)
        return false;
    // A group outside the process's cgroup namespace is spelled with "/..".
    const char *rest = group + root_length;
    return !*rest || (*rest == '/' && strcmp(rest, "/..") != 0 && strncmp(rest, "/../", 4) != 0);
}

// A container's mount may begin at `root`, partway down the hierarchy.
static size_t least_up_to_mount(const char *mount, const char *root, const char *group,
                                limit_reader *read_limit) {
    size_t root_length = strcmp(root, "/") == 0 ? 0 : strlen(root), least = SIZE_MAX;
    if (!lies_under(group, root, root_length))
        return least;
    char folder[2 * PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s/", mount, group + root_length);
    for (char *end; (end = strrchr(folder + strlen(mount), '/'));) {
        *end = '\0';
        least = moe_min(least, read_limit(folder));
    }
    return least;
}

static size_t least_limit(const char *proc, const char *controller, limit_reader *version1,
                          limit_reader *version2) {
    moe_buffer mounts = read_text(proc, "mountinfo");
    size_t least = SIZE_MAX;
    for (char *rest = mounts.data, *line; (line = strsep(&rest, "\n"));) {
        char root[1024], mount[1024], type[16], options[256], group[PATH_MAX];
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %1023s %1023s", root, mount) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2)
            continue;
        unescape(root);
        unescape(mount);
        bool unified = strcmp(type, "cgroup2") == 0;
        if ((unified || (strcmp(type, "cgroup") == 0 && list_has(options, controller))) &&
            find_group(proc, unified ? NULL : controller, group))
            least = moe_min(least,
                            least_up_to_mount(mount, root, group, unified ? version2 : version1));
    }
    moe_buffer_free(&mounts);
    return least;
}

static size_t memory_limit_v1(const char *folder) {
    // Only memory.stat tells of a limit above a container's mount, such as its pod's.
    size_t limit =
        moe_min(read_number(folder, "memory.limit_in_bytes", "", SIZE_MAX),
                read_number(folder, "memory.stat", "\nhierarchical_memory_limit ", SIZE_MAX));
    // Version 1 spells "no limit" as a number near 2^63.
    return limit >= (size_t)1 << 62 ? SIZE_MAX : limit;
}

static size_t memory_limit_v2(const char *folder) {
    // Past memory.high the kernel throttles the process to a crawl, so it is a limit as well.
    return moe_min(read_number(folder, "memory.max", "", SIZE_MAX),
                   read_number(folder, "memory.high", "", SIZE_MAX));
}

static size_t left_of(size_t limit, size_t used, size_t reclaimable) {
    return limit == SIZE_MAX ? SIZE_MAX : limit - moe_min(limit, used - moe_min(used, reclaimable));
}

static size_t memory_left_v1(const char *folder) {
    return left_of(memory_limit_v1(folder), read_number(folder, "memory.usage_in_bytes", "", 0),
                   read_number(folder, "memory.stat", "\ntotal_active_file ", 0) +
                       read_number(folder, "memory.stat", "\ntotal_inactive_file ", 0));
}

static size_t memory_left_v2(const char *folder) {
    return left_of(memory_limit_v2(folder), read_number(folder, "memory.current", "", 0),
                   read_number(folder, "memory.stat", "\nactive_file ", 0) +
                       read_number(folder, "memory.stat", "\ninactive_file ", 0));
}

static size_t cores_of(size_t quota, size_t period) {
    return quota && period ? moe_ceil_div(quota, period) : SIZE_MAX;
}

static size_t cores_v1(const char *folder) {
    return cores_of(read_number(folder, "cpu.cfs_quota_us", "", 0),
                    read_number(folder, "cpu.cfs_period_us", "", 0));
}

static size_t cores_v2(const char *folder) {
    return cores_of(read_number(folder, "cpu.max", "", 0), read_number(folder, "cpu.max", " ", 0));
}

size_t moe_cgroup_memory_limit(const char *proc) {
    return least_limit(proc, "memory", memory_limit_v1, memory_limit_v2);
}

size_t moe_cgroup_memory_left(const char *proc) {
    return least_limit(proc, "memory", memory_left_v1, memory_left_v2);
}

size_t moe_cgroup_cores(const char *proc) {
    return least_limit(proc, "cpu", cores_v1, cores_v2);
}
