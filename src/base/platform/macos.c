#include <errno.h>
#include <fcntl.h>
#include <mach-o/dyld.h>
#include <mach/mach.h>
#include <malloc/malloc.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "base/timed_wait.h"

// 0 where this Mac has no such value.
static size_t read_setting(const char *name) {
    unsigned value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

size_t moe_usable_cores(void) {
    // The performance cores alone: an op waits for its slowest thread.
    size_t fast = read_setting("hw.perflevel0.physicalcpu");
    return fast ? fast : moe_max(1, read_setting("hw.physicalcpu"));
}

// A process here cannot be bound to cores.
void moe_unbind_from_cores(void) {
}

uint64_t moe_hash_of_cores(void) {
    return 0;
}

const char *moe_program_path(char *path, size_t room) {
    if (_NSGetExecutablePath(path, &(uint32_t){(uint32_t)room}) != 0)
        *path = '\0';
    return path;
}

double moe_seconds_without_core(void) {
    return 0;
}

bool moe_has_arm_dot_product(void) {
    return read_setting("hw.optional.arm.FEAT_DotProd");
}

bool moe_enable_amx(void) {
    return false;
}

moe_quota moe_process_quota(void) {
    return (moe_quota){SIZE_MAX, SIZE_MAX};
}

static task_vm_info_data_t own_memory(void) {
    task_vm_info_data_t info = {0};
    mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
    task_info(mach_task_self(), TASK_VM_INFO, (task_info_t)&info, &count);
    return info;
}

size_t moe_free_memory(void) {
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    mach_port_t host = mach_host_self();
    kern_return_t result = host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count);
    mach_port_deallocate(mach_task_self(), host);
    if (result != KERN_SUCCESS)
        return moe_physical_memory() / 2;
    // Speculative pages count both as free and as belonging to files.
    size_t spare = (size_t)pages.free_count + pages.external_page_count + pages.purgeable_count -
                   pages.speculative_count;
    return spare * vm_kernel_page_size;
}

size_t moe_anonymous_memory(void) {
    return own_memory().phys_footprint;
}

size_t moe_resident_memory(void) {
    return own_memory().resident_size;
}

size_t moe_peak_memory(void) {
    return own_memory().resident_size_peak;
}

void moe_trim_heap(void) {
    malloc_zone_pressure_relief(NULL, 0);
}

// Advice only marks pages as free to take. A fresh mapping in their place drops them at once.
void moe_discard_pages(void *pages, size_t bytes) {
    (void)mmap(pages, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
               0);
}

bool moe_query_pages(const void *pages, size_t bytes, unsigned char *flags) {
    return mincore(pages, bytes, (char *)flags) == 0;
}

void moe_prefer_huge_pages(void *pages, size_t bytes) {
    (void)pages, (void)bytes;
}

void moe_keep_from_children(void *pages, size_t bytes) {
    (void)pages, (void)bytes;
}

moe_huge_pages moe_huge_page_state(void) {
    return MOE_HUGE_PAGES_ABSENT;
}

moe_medium moe_medium_of(const char *path) {
    struct statfs status;
    return statfs(path, &status) == 0 && !(status.f_flags & MNT_LOCAL) ? MOE_MEDIUM_NETWORK
                                                                       : MOE_MEDIUM_DISK;
}

bool moe_system_has_uring(void) {
    return false;
}

bool moe_set_direct(int fd, bool direct) {
    return fcntl(fd, F_NOCACHE, (int)direct) != -1;
}

// APFS compresses only what a tool asks it to.
bool moe_may_be_compressed(int fd) {
    (void)fd;
    return false;
}

bool moe_is_compressed(int fd) {
    (void)fd;
    return false;
}

void moe_keep_uncompressed(int fd) {
    (void)fd;
}

void moe_disable_readahead(int fd) {
    fcntl(fd, F_RDAHEAD, 0);
}

// No call drops a range. This keeps the file's later transfers out of the cache instead.
void moe_drop_cached(int fd, uint64_t offset, uint64_t length) {
    (void)offset, (void)length;
    moe_set_direct(fd, true);
}

bool moe_sync_data(int fd) {
    // fsync leaves the data in the drive's own cache, but some file systems offer no more.
    return fcntl(fd, F_FULLFSYNC) != -1 || fsync(fd) == 0;
}

bool moe_reserve_space(int fd, uint64_t bytes) {
    // The request counts from the end of what the file already has.
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    fstore_t more = {.fst_flags = F_ALLOCATEALL,
                     .fst_posmode = F_PEOFPOSMODE,
                     .fst_length = (off_t)bytes - status.st_blocks * S_BLKSIZE};
    return more.fst_length <= 0 || fcntl(fd, F_PREALLOCATE, &more) != -1 || errno != ENOSPC;
}

moe_file_times moe_times_of(const struct stat *status) {
    return (moe_file_times){status->st_mtimespec, status->st_ctimespec};
}

void moe_wait_at_most(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    long nanoseconds = (long)(seconds * 1e9);
    struct timespec most = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_cond_timedwait_relative_np(condition, lock, &most);
}
