// What a machine has to offer, without a model.
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "api/advice.h"
#include "api/boundary.h"
#include "backends/registry.h"
#include "base/file.h"
#include "hub/settings.h"
#include "runtime/plan/roofline.h"

enum { MEMORY_BLOCK = 512 << 20, LEAST_FILE_TO_READ = 128 << 20, LEAST_WEIGHT_FILE = 1 << 20 };
enum { MOST_GPUS = 16 };

// One block, so that the caller frees it all at once.
typedef struct {
    moe_checkup found;
    char path[PATH_MAX];
    moe_backend cpu; // for its name
    moe_found_device devices[MOST_GPUS];
    moe_gpu gpus[MOST_GPUS];
    moe_error no_gpu, no_disk;
    moe_advice advice;
    const char *advice_list[MOE_MOST_ADVICE];
} report;

static bool cut_last_part(char *path) {
    char *slash = strrchr(path, '/');
    if (!slash || !path[1])
        return false;
    slash[slash == path] = '\0';
    return true;
}

static bool resolve(const char *path, char found[PATH_MAX], moe_error *failure) {
    return realpath(path, found) || moe_fail_errno(failure, "open", path);
}

// Of the folder that downloads go to, as much as exists.
static bool find_download_folder(char found[PATH_MAX], moe_error *failure) {
    moe_arena arena = {0};
    const char *root = moe_hub_cache_root(&arena, failure);
    char path[PATH_MAX];
    if (root)
        snprintf(path, sizeof path, "%s%s", *root == '/' ? "" : "./", root);
    moe_arena_free(&arena);
    while (root && !moe_is_folder(path) && cut_last_part(path))
        continue;
    return root && resolve(path, found, failure);
}

// Not its size: the holes of a sparse file are read without the disk.
static uint64_t bytes_on_disk(const char *path) {
    struct stat status;
    bool regular = stat(path, &status) == 0 && S_ISREG(status.st_mode);
    return regular ? (uint64_t)status.st_blocks * S_BLKSIZE : 0;
}

// A large file that is there already saves writing one, which a model's folder may not allow.
static void choose_target(const char *path, char target[PATH_MAX]) {
    snprintf(target, PATH_MAX, "%s", path);
    uint64_t most = LEAST_FILE_TO_READ;
    if (!moe_is_folder(path)) {
        if (bytes_on_disk(path) < most)
            cut_last_part(target);
        return;
    }
    DIR *listing = opendir(path);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char *file = moe_path_join(path, entry->d_name);
        if (file && bytes_on_disk(file) >= most) {
            most = bytes_on_disk(file);
            snprintf(target, PATH_MAX, "%s", file);
        }
        free(file);
    }
    closedir(listing);
}

static bool is_compressed(const char *path) {
    int fd = bytes_on_disk(path) >= LEAST_WEIGHT_FILE ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool compressed = fd >= 0 && moe_is_compressed(fd);
    if (fd >= 0)
        close(fd);
    return compressed;
}

static bool holds_compressed(const char *path) {
    DIR *listing = opendir(path);
    if (!listing)
        return is_compressed(path);
    bool compressed = false;
    for (const struct dirent *entry; !compressed && (entry = readdir(listing));) {
        char *file = moe_path_join(path, entry->d_name);
        compressed = file && !strstr(entry->d_name, ".json") && is_compressed(file);
        free(file);
    }
    closedir(listing);
    return compressed;
}

static void examine_disk(report *self) {
    static const char *const media[] = {[MOE_MEDIUM_DISK] = "disk",
                                        [MOE_MEDIUM_MEMORY] = "memory",
                                        [MOE_MEDIUM_NETWORK] = "network"};
    moe_checkup *found = &self->found;
    char target[PATH_MAX];
    choose_target(self->path, target);
    found->path = self->path;
    found->medium = media[moe_medium_of(target)];
    found->compressed = holds_compressed(self->path);
    struct statvfs disk;
    if (statvfs(target, &disk) == 0)
        found->disk_free = (uint64_t)disk.f_bavail * disk.f_frsize;
    moe_disk_speed speed;
    if (!moe_measure_path(target, &speed, &self->no_disk)) {
        found->disk_note = self->no_disk.message;
        return;
    }
    found->disk_rate = speed.rate;
    found->io = speed.method;
    found->uring_forbidden = moe_system_has_uring() && strcmp(speed.method, "pread") == 0;
}

static void examine_memory(moe_checkup *found) {
    static const char *const states[] = {[MOE_HUGE_PAGES_ABSENT] = "absent",
                                         [MOE_HUGE_PAGES_OFF] = "off",
                                         [MOE_HUGE_PAGES_ON] = "on"};
    moe_quota quota = moe_process_quota();
    found->memory = moe_physical_memory();
    found->memory_available = moe_usable_memory();
    found->memory_limit = quota.memory == SIZE_MAX ? 0 : quota.memory;
    found->core_limit = quota.cores == SIZE_MAX ? 0 : quota.cores;
    found->huge_pages = states[moe_huge_page_state()];
}

static bool examine_processor(report *self, moe_error *failure) {
    moe_checkup *found = &self->found;
    found->cores = moe_usable_cores();
    moe_machine machine;
    moe_rates rates;
    moe_trial trial;
    if (moe_machine_open(&machine, &(moe_settings){.placement = MOE_ON_CPU}, failure) &&
        moe_trial_open(&trial, moe_min(MEMORY_BLOCK, found->memory_available / 2), failure)) {
        moe_measure_processor(&machine, &trial, &rates);
        moe_trial_close(&trial);
        self->cpu = *machine.backend[MOE_TIER_HOST];
        found->isa = self->cpu.name;
        found->memory_rate = rates.memory;
        found->int8_rate = rates.multiply_adds;
    }
    moe_machine_close(&machine);
    return !moe_failed(failure);
}

static void list_gpus(report *self, const moe_device_type *type) {
    moe_checkup *found = &self->found;
    size_t first = found->gpu_count;
    found->gpu_driver |= type->driver_file && access(type->driver_file, F_OK) == 0;
    found->gpu_count += moe_list_devices(type, self->devices + first, MOST_GPUS - first);
    for (size_t i = first; i < found->gpu_count; i++) {
        const moe_found_device *device = &self->devices[i];
        const char *note = moe_failed(&device->unusable) ? device->unusable.message
                           : device->software ? "a software device, far slower than the CPU"
                                              : NULL;
        self->gpus[i] =
            (moe_gpu){device->name, type->name, note, device->available, device->shares_memory};
        if (!note && !found->gpu) {
            found->gpu = device->name;
            found->vram_available = device->available;
        }
    }
}

static void examine_gpus(report *self) {
    self->found.gpus = self->gpus;
    for (size_t i = 0; i < MOE_DEVICE_TYPES; i++)
        list_gpus(self, moe_device_types[i]);
    if (self->found.gpu)
        return;
    const moe_device_type *type;
    moe_backend *gpu = moe_open_any_device(MOE_PRECISION_FAST, &type, &self->no_gpu);
    if (gpu)
        gpu->ops->destroy(gpu);
    self->found.gpu_note = self->no_gpu.message;
}

static bool examine(report *self, const char *path, moe_error *failure) {
    if (!(path ? resolve(path, self->path, failure) : find_download_folder(self->path, failure)))
        return false;
    examine_memory(&self->found);
    if (!examine_processor(self, failure))
        return false;
    examine_disk(self);
    examine_gpus(self);
    moe_advise(&self->found, &self->advice);
    for (size_t i = 0; i < self->advice.count; i++)
        self->advice_list[i] = self->advice.text[i];
    self->found.advice = self->advice_list;
    self->found.advice_count = self->advice.count;
    return true;
}

moe_checkup *moe_examine_machine(const char *path, moe_error *error) {
    moe_error failure = {0};
    report *self = calloc(1, sizeof *self);
    if (!(self ? examine(self, path, &failure) : moe_fail_memory(&failure))) {
        free(self);
        self = NULL;
    }
    moe_conclude(&failure, error);
    return (moe_checkup *)self;
}
