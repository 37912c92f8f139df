#include "runtime/plan/roofline.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/cpu/cpu.h"
#include "base/file.h"
#include "io/touch.h"
#include "runtime/mirrors.h"
#include "runtime/runtime.h"
#include "runtime/step/streamed_layers.h"

enum { READS = 16, LONGEST_READ = 4 << 20, PROBE_FILE_BYTES = 128 << 20 };

static uint64_t next_random(uint64_t *state) {
    return (*state = *state * 6364136223846793005U + 1442695040888963407U) >> 20;
}

bool moe_trial_open(moe_trial *trial, size_t block_bytes, moe_error *error) {
    trial->block_bytes = moe_round_up(moe_max(block_bytes, LONGEST_READ), MOE_HUGE_PAGE);
    trial->block = moe_map_pages(trial->block_bytes);
    return trial->block || moe_fail_memory(error);
}

void moe_trial_close(moe_trial *trial) {
    moe_unmap_pages(trial->block, trial->block_bytes);
}

// The reads land all over the block, as they do in a cache.
static bool time_reads(moe_reader *reader, uint64_t file_bytes, const moe_trial *trial,
                       double *rate, moe_error *error) {
    size_t read_bytes = moe_min(moe_min(trial->read_bytes, LONGEST_READ), file_bytes);
    size_t room = moe_round_up(read_bytes, MOE_DIRECT_ALIGNMENT);
    size_t rooms = trial->block_bytes / room, depth = moe_min(rooms, READS);
    uint64_t places = (file_bytes - read_bytes) / MOE_DIRECT_ALIGNMENT + 1;
    double start = moe_now();
    uint64_t state = (uint64_t)(start * 1e6);
    moe_read reads[READS];
    size_t started = 0;
    for (size_t landed = 0; landed < started || !landed; landed++) {
        bool more = !moe_failed(error) && started * read_bytes < 4 * file_bytes &&
                    (!started || moe_now() - start < trial->seconds);
        for (; more && started < landed + depth; started++) {
            moe_read *read = &reads[started % READS];
            uint64_t offset = next_random(&state) % places * MOE_DIRECT_ALIGNMENT;
            read->ranges[0] =
                (moe_range){0, offset, read_bytes, trial->block + started % rooms * room};
            read->count = 1;
            moe_reader_submit(reader, read, true);
        }
        moe_reader_wait(reader, &reads[landed % READS], error);
    }
    *rate = (double)moe_reader_bytes(reader) / (moe_now() - start);
    return !moe_failed(error);
}

static bool time_file(const char *path, uint64_t file_bytes, const moe_trial *trial,
                      moe_disk_speed *speed, moe_error *error) {
    moe_reader *reader =
        moe_reader_open(&moe_process_runtime()->io, &path, 1, trial->method, error);
    bool ok = reader && time_reads(reader, file_bytes, trial, &speed->rate, error);
    speed->method = ok ? moe_reader_method(reader) : NULL;
    moe_reader_close(reader);
    return ok;
}

// Random bytes, since some file systems compress.
static bool fill_probe_file(int fd, const char *path, moe_error *error) {
    uint32_t *block = malloc(MOE_MIB);
    if (!block)
        return moe_fail_memory(error);
    uint64_t state = 1;
    for (size_t offset = 0; offset < PROBE_FILE_BYTES && !moe_failed(error); offset += MOE_MIB) {
        for (size_t i = 0; i < MOE_MIB / sizeof *block; i++)
            block[i] = (uint32_t)next_random(&state);
        moe_write_at(fd, path, block, MOE_MIB, offset, error);
    }
    free(block);
    return !moe_failed(error) && (moe_sync_data(fd) || moe_fail_errno(error, "write", path));
}

static bool time_probe_file(const char *folder, const moe_trial *trial, moe_disk_speed *speed,
                            moe_error *error) {
    char *path = folder ? moe_path_join(folder, "disk-probe-XXXXXX") : NULL;
    int fd = -1;
    if (!path)
        moe_fail(error, MOE_ERROR_IO, "there is no folder to measure the disk in; set HOME");
    else if (moe_make_folders(folder, error) && (fd = mkstemp(path)) < 0)
        moe_fail_errno(error, "create", path);
    if (fd >= 0) {
        if (fill_probe_file(fd, path, error))
            time_file(path, PROBE_FILE_BYTES, trial, speed, error);
        unlink(path);
        close(fd);
    }
    free(path);
    return !moe_failed(error);
}

// Not its size: the holes of a sparse file are read without the disk.
static blkcnt_t blocks_on_disk(const moe_weight_file *file) {
    struct stat status;
    return stat(file->path, &status) == 0 ? status.st_blocks : 0;
}

static double mirrors_rate(const moe_checkpoint *checkpoint, size_t file, const moe_trial *trial,
                           moe_error *error) {
    moe_arena arena = {0};
    double rate = 0;
    for (size_t i = 0; i < trial->mirror_count && !moe_failed(error); i++) {
        const char *path = moe_mirror_path(checkpoint, file, trial->mirrors[i], &arena);
        moe_disk_speed speed = {0};
        if (path ? time_file(path, checkpoint->files[file].source_file->size, trial, &speed, error)
                 : moe_fail_memory(error))
            rate += speed.rate;
    }
    moe_arena_free(&arena);
    return rate;
}

bool moe_measure_disk(const moe_checkpoint *checkpoint, const moe_trial *trial, double *rate,
                      moe_error *error) {
    moe_disk_speed speed = {0};
    if (checkpoint->source->remote) {
        char *folder = moe_user_cache_path("moestream");
        time_probe_file(folder, trial, &speed, error);
        free(folder);
    } else {
        const moe_weight_file *largest = checkpoint->files;
        for (size_t i = 1; i < checkpoint->file_count; i++)
            if (blocks_on_disk(&checkpoint->files[i]) > blocks_on_disk(largest))
                largest = &checkpoint->files[i];
        time_file(largest->path, largest->source_file->size, trial, &speed, error);
        speed.rate += mirrors_rate(checkpoint, (size_t)(largest - checkpoint->files), trial, error);
    }
    *rate = speed.rate;
    return !moe_failed(error);
}

bool moe_measure_path(const char *path, moe_disk_speed *speed, moe_error *error) {
    struct stat status;
    if (stat(path, &status) != 0)
        return moe_fail_errno(error, "open", path);
    moe_trial trial = {.read_bytes = LONGEST_READ, .seconds = 1};
    if (!moe_trial_open(&trial, (size_t)READS * LONGEST_READ, error))
        return false;
    moe_touch(trial.block, trial.block_bytes);
    bool ok = S_ISDIR(status.st_mode)
                  ? time_probe_file(path, &trial, speed, error)
                  : time_file(path, (uint64_t)status.st_size, &trial, speed, error);
    moe_trial_close(&trial);
    return ok;
}

void moe_measure_processor(const moe_machine *machine, const moe_trial *trial, moe_rates *rates) {
    moe_backend *cpu = machine->backend[MOE_TIER_HOST];
    double start = moe_now();
    moe_touch_together(machine->pool, trial->block, trial->block_bytes);
    rates->fresh_pages = (double)trial->block_bytes / (moe_now() - start);
    rates->memory = moe_cpu_memory_rate(cpu, trial->block, trial->block_bytes);
    rates->multiply_adds = moe_cpu_int8_rate(cpu);
}

moe_demand moe_model_demand(const moe_bound_model *model, const moe_memory_plan *plan) {
    const moe_architecture *shape = &model->architecture;
    moe_demand demand = {0};
    for (size_t i = 0; i < model->resident_count; i++) {
        const moe_stored *stored = &model->residents[i].stored;
        size_t matrices = stored->stack * moe_loop_runs(shape->loop, model->residents[i].layer);
        double bytes = (double)(matrices * moe_matrix_bytes(&stored->matrix));
        demand.dense_bytes += bytes;
        if (moe_is_streamed(&model->residents[i], plan->stage[MOE_TIER_HOST].streamed))
            demand.streamed_bytes += bytes;
        if (model->residents[i].layer < shape->layers)
            demand.multiply_adds += (double)(matrices * stored->matrix.rows * stored->matrix.cols);
    }
    for (const moe_expert_locations *locations = model->expert_locations;
         locations < model->expert_locations + shape->layers; locations++) {
        size_t layer = (size_t)(locations - model->expert_locations);
        size_t picks = model->limits.top_k * moe_loop_runs(shape->loop, layer);
        demand.experts += locations->count;
        for (size_t m = 0; locations->count && m < MOE_EXPERT_MATRICES; m++) {
            const moe_matrix *matrix = &locations->experts[0].matrix[m].matrix;
            const moe_stored *biases = locations->experts[0].bias;
            size_t bytes =
                moe_matrix_bytes(matrix) + (biases ? biases[m].extent[MOE_CODES].bytes : 0);
            demand.expert_bytes += (double)(locations->count * bytes);
            demand.routed_bytes += (double)(picks * bytes);
            if (layer + 1 < shape->layers)
                demand.multiply_adds += (double)(picks * matrix->rows * matrix->cols);
        }
    }
    return demand;
}

static double disk_seconds(const moe_rates *rates, double bytes) {
    return bytes > 0 ? bytes / rates->disk : 0;
}

double moe_decode_ceiling(const moe_demand *demand, const moe_rates *rates, double disk_bytes) {
    return 1 / fmax(disk_seconds(rates, disk_bytes),
                    (demand->dense_bytes + demand->routed_bytes) / rates->memory);
}

double moe_prefill_ceiling(const moe_demand *demand, const moe_rates *rates, double disk_bytes) {
    return 1 / fmax(disk_seconds(rates, disk_bytes), demand->multiply_adds / rates->multiply_adds);
}
