#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "base/timed_wait.h"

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

void moe_unbind_from_cores(void) {
    cpu_set_t cores;
    memset(&cores, 0xFF, sizeof cores); // of which the system grants what the cgroup allows
    sched_setaffinity(0, sizeof cores, &cores);
}

uint64_t moe_hash_of_cores(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 0;
    uint64_t hash = 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++)
        hash = hash * 31 + (CPU_ISSET(core, &cores) != 0);
    return hash;
}

const char *moe_program_path(char *path, size_t room) {
    ssize_t length = readlink("/proc/self/exe", path, room - 1);
    path[length > 0 ? length : 0] = '\0';
    return path;
}

double moe_seconds_without_core(void) {
    char text[96]; // nanoseconds on a core, then those spent waiting for one
    FILE *file = fopen("/proc/thread-self/schedstat", "re");
    if (!file)
        return 0;
    const char *second = fgets(text, sizeof text, file) ? strchr(text, ' ') : NULL;
    fclose(file);
    return second ? (double)strtoull(second, NULL, 10) * 1e-9 : 0;
}

bool moe_has_arm_dot_product(void) {
#ifdef __aarch64__
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}

bool moe_enable_amx(void) {
#ifdef __x86_64__
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 }; // not in older systems' headers
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

moe_quota moe_process_quota(void) {
    return (moe_quota){moe_cgroup_memory_limit("/proc/self"), moe_cgroup_cores("/proc/self")};
}

size_t moe_free_memory(void) {
    size_t available =
        read_field("/proc/meminfo", "MemAvailable:", moe_physical_memory() / 2 / MOE_KIB);
    return moe_min(available * MOE_KIB, moe_cgroup_memory_left("/proc/self"));
}

size_t moe_anonymous_memory(void) {
    return read_field("/proc/self/status", "RssAnon:", 0) * MOE_KIB;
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

void moe_discard_pages(void *pages, size_t bytes) {
    madvise(pages, bytes, MADV_DONTNEED);
}

bool moe_query_pages(const void *pages, size_t bytes, unsigned char *flags) {
    return mincore((void *)pages, bytes, flags) == 0;
}

void moe_prefer_huge_pages(void *pages, size_t bytes) {
    madvise(pages, bytes, MADV_HUGEPAGE);
}

void moe_keep_from_children(void *pages, size_t bytes) {
    madvise(pages, bytes, MADV_DONTFORK);
}

moe_huge_pages moe_huge_page_state(void) {
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re");
    if (!file)
        return MOE_HUGE_PAGES_ABSENT;
    char modes[64];
    bool on = fgets(modes, sizeof modes, file) && !strstr(modes, "[never]") &&
              read_field("/proc/self/status", "THP_enabled:", 1);
    fclose(file);
    return on ? MOE_HUGE_PAGES_ON : MOE_HUGE_PAGES_OFF;
}

moe_medium moe_medium_of(const char *path) {
    struct statfs status;
    if (statfs(path, &status) != 0)
        return MOE_MEDIUM_DISK;
    switch ((uint32_t)status.f_type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return MOE_MEDIUM_MEMORY;
    case NFS_SUPER_MAGIC:
    case V9FS_MAGIC: // how WSL and many virtual machines see the host's drives
    case 0xff534d42: // CIFS and SMB 2, whose names older kernel headers lack
    case 0xfe534d42:
        return MOE_MEDIUM_NETWORK;
    default:
        return MOE_MEDIUM_DISK;
    }
}

bool moe_system_has_uring(void) {
    return true;
}

bool moe_set_direct(int fd, bool direct) {
    int flags = fcntl(fd, F_GETFL);
    return flags >= 0 && fcntl(fd, F_SETFL, direct ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
}

bool moe_may_be_compressed(int fd) {
    struct statfs status;
    return fstatfs(fd, &status) == 0 && (uint32_t)status.f_type == BTRFS_SUPER_MAGIC;
}

// A header compresses where the weights do not, so the extents asked for lie in the middle.
bool moe_is_compressed(int fd) {
    enum { EXTENTS = 32 };
    struct stat status;
    struct fiemap *map = calloc(1, sizeof *map + EXTENTS * sizeof(struct fiemap_extent));
    bool compressed = false;
    if (map && moe_may_be_compressed(fd) && fstat(fd, &status) == 0) {
        map->fm_start = (uint64_t)status.st_size / 2;
        map->fm_length = FIEMAP_MAX_OFFSET - map->fm_start;
        map->fm_flags = FIEMAP_FLAG_SYNC;
        map->fm_extent_count = EXTENTS;
        size_t count = ioctl(fd, FS_IOC_FIEMAP, map) == 0 ? map->fm_mapped_extents : 0;
        for (size_t i = 0; i < count; i++)
            compressed |= (map->fm_extents[i].fe_flags & FIEMAP_EXTENT_ENCODED) != 0;
    }
    free(map);
    return compressed;
}

void moe_keep_uncompressed(int fd) {
    int flags;
    if (fd >= 0 && moe_may_be_compressed(fd) && ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0)
        ioctl(fd, FS_IOC_SETFLAGS, &(int){(flags & ~FS_COMPR_FL) | FS_NOCOMP_FL});
}

void moe_disable_readahead(int fd) {
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
}

void moe_drop_cached(int fd, uint64_t offset, uint64_t length) {
    posix_fadvise(fd, (off_t)offset, (off_t)length, POSIX_FADV_DONTNEED);
}

bool moe_sync_data(int fd) {
    return fdatasync(fd) == 0;
}

bool moe_reserve_space(int fd, uint64_t bytes) {
    return !bytes || fallocate(fd, 0, 0, (off_t)bytes) == 0 || errno == EOPNOTSUPP ||
           errno == EINTR;
}

moe_file_times moe_times_of(const struct stat *status) {
    return (moe_file_times){status->st_mtim, status->st_ctim};
}

void moe_wait_at_most(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    long nanoseconds = until.tv_nsec + (long)(seconds * 1e9);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
