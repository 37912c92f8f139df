#include "base/platform.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/numbers.h"

// The number on the first line that starts with `key`.
static size_t read_field(const char *path, const char *key, size_t fallback) {
    FILE *file = fopen(path, "re");
    if (!file)
        return fallback;
    size_t value = fallback;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0) {
            value = strtoull(line + strlen(key), NULL, 10);
            break;
        }
    fclose(file);
    return value;
}

double moe_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

size_t moe_usable_cores(void) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return moe_max(1, (size_t)sysconf(_SC_NPROCESSORS_ONLN));
    // Hardware threads of one core share its vector units; each core is named by its first.
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        char path[96];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list",
                 cpu);
        CPU_SET(read_field(path, "", cpu), &cores);
    }
    return moe_max(1, moe_min((size_t)CPU_COUNT(&cores), moe_cgroup_cores("/proc/self")));
}

size_t moe_usable_memory(void) {
    size_t physical = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t available = read_field("/proc/meminfo", "MemAvailable:", physical / 2 / MOE_KIB);
    return read_field("/proc/self/status", "RssAnon:", 0) * MOE_KIB +
           moe_min(available * MOE_KIB, moe_cgroup_memory_left("/proc/self"));
}

size_t moe_resident_memory(void) {
    return read_field("/proc/self/status", "VmRSS:", 0) * MOE_KIB;
}

size_t moe_peak_memory(void) {
    // Not getrusage, whose figure starts from that of the process which launched this one.
    return read_field("/proc/self/status", "VmHWM:", 0) * MOE_KIB;
}

void moe_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static size_t mapped_length(size_t bytes) {
    return moe_round_up(moe_max(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
}

void *moe_map_pages(size_t bytes) {
    size_t length = mapped_length(bytes);
    char *wide = mmap(NULL, length + MOE_HUGE_PAGE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t lead = moe_round_up((uintptr_t)wide, MOE_HUGE_PAGE) - (uintptr_t)wide;
    if (lead)
        munmap(wide, lead);
    munmap(wide + lead + length, MOE_HUGE_PAGE - lead);
    madvise(wide + lead, length, MADV_HUGEPAGE);
    return wide + lead;
}

void moe_unmap_pages(void *pages, size_t bytes) {
    if (pages)
        munmap(pages, mapped_length(bytes));
}

bool moe_set_direct(int fd, bool direct) {
    int flags = fcntl(fd, F_GETFL);
    return flags >= 0 && fcntl(fd, F_SETFL, direct ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
}

void moe_disable_readahead(int fd) {
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
}

void moe_drop_cached(int fd, uint64_t offset, uint64_t length) {
    posix_fadvise(fd, (off_t)offset, (off_t)length, POSIX_FADV_DONTNEED);
}

char *moe_user_cache_path(const char *name) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache)
        return moe_path_join(cache, name);
    char *path;
    return home && *home && asprintf(&path, "%s/.cache/%s", home, name) >= 0 ? path : NULL;
}
