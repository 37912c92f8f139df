// Times the GPU's ops at real sizes, launches included, and its uploads.
//
// Usage: cuda_time_ops [OP]
#include "base/platform.h"
#include "gpu.h"
#include "workloads.h"

static const workload LOADS[] = {
    MATMUL(1, 2048, 8192, MOE_AFFINE),
    MATMUL(1, 4096, 2048, MOE_AFFINE),
    MATMUL(1, 2048, 248320, MOE_AFFINE),
    MATMUL(8, 2048, 248320, MOE_AFFINE),
    MATMUL(16, 2048, 248320, MOE_AFFINE),
    MATMUL(1, 2048, 131072, MOE_Q4_K),
    MATMUL(1, 2048, 131072, MOE_Q6_K),
    MATMUL(1, 2048, 131072, MOE_IQ3_S),
    MATMUL(1, 2048, 131072, MOE_IQ2_XS),
    MATMUL(1, 2048, 65536, MOE_Q8_0),
    MATMUL(1, 2048, 65536, MOE_FP8),
    MATMUL(1, 2048, 32768, MOE_BF16),
    MATMUL(4, 2048, 5120, MOE_Q4_K),
    MATMUL(8, 2048, 5120, MOE_Q4_K),
    MATMUL(32, 2048, 5120, MOE_Q4_K),
    MATMUL(512, 2048, 5120, MOE_Q4_K),
    MATMUL(4096, 2048, 8192, MOE_AFFINE),
    MATMUL(4096, 2048, 8192, MOE_Q4_0),
    MATMUL(4096, 2048, 8192, MOE_Q4_K),
    MATMUL(4096, 2048, 8192, MOE_IQ3_S),
    MATMUL(4096, 2048, 8192, MOE_Q6_K),
    MATMUL(4096, 2048, 8192, MOE_FP8),
    MATMUL(4096, 2048, 8192, MOE_BF16),
    EXPERT_LAYER(1, MOE_AFFINE),
    EXPERT_LAYER(4096, MOE_AFFINE),
    ATTENTION(1, 511, 256, 256, 16, 2),
    ATTENTION(1, 32767, 256, 256, 16, 2),
    ATTENTION(4096, 0, 256, 256, 16, 2),
    ATTENTION(1, 32767, 128, 128, 32, 4),
    ATTENTION(4096, 12288, 128, 128, 32, 4),
    ATTENTION(1, 511, 576, 512, 16, 1),
    ATTENTION(4096, 0, 576, 512, 16, 1),
    WINDOW(1, 32767, 1024, 256, 16, 8),
    WINDOW(4096, 0, 1024, 256, 16, 8),
    WINDOW(4096, 0, 128, 64, 64, 8),
    DELTA(1),
    DELTA(4096),
};

static const size_t BEYOND_CACHE = 100 * MOE_MIB;

static bool time_op(moe_backend *gpu, const workload *load) {
    work w;
    size_t turns = load->rows > 100 ? 5 : 200;
    open_work(&w, load, gpu, load->rows, load->rows > 100 ? 0 : BEYOND_CACHE);
    rig_step(&w.rig);
    double best = 1e9;
    for (size_t round = 0; round < 3; round++) {
        double start = moe_now();
        for (size_t turn = 0; turn < turns; turn++)
            load->issue(&w, turn);
        gpu->ops->join(gpu, &w.rig.error);
        double seconds = (moe_now() - start) / (double)turns;
        best = seconds < best ? seconds : best;
    }
    rig_close(&w.rig);
    printf("%-10s %-6s %4zu rows at %5zu, %4zu -> %6zu: %8.1f us %5.0f GB/s %6.1f Top/s %s\n",
           load->name, moe_quant_name(load->encoding), load->rows, load->position, load->inputs,
           load->outputs, best * 1e6, w.bytes / best / 1e9, w.operations / best / 1e12,
           w.rig.error.message);
    return !moe_failed(&w.rig.error);
}

// Experts of three matrices, each with codes, scales and offsets, from odd addresses.
static bool time_uploads(moe_backend *gpu, size_t experts_per_call) {
    enum { PLANES = 9, CODES = 512 << 10, SCALES = 32 << 10, SLOT = 2 << 20 };
    const size_t bytes = (size_t)EXPERTS * SLOT;
    moe_error error = {0};
    char *host = moe_map_pages(bytes), *device = gpu->ops->allocate(gpu, bytes);
    if (!host || !device || !gpu->io->pin(gpu, memset(host, 1, bytes), bytes, &error))
        return false;
    static moe_transfer transfers[EXPERTS][PLANES];
    size_t moved = 0;
    for (size_t expert = 0; expert < EXPERTS; expert++)
        for (size_t plane = 0, at = expert * SLOT; plane < PLANES; plane++) {
            size_t length = plane % 3 ? SCALES : CODES;
            transfers[expert][plane] = (moe_transfer){device + at, host + at + 1237, length};
            at += length + MOE_DIRECT_ALIGNMENT;
            moved += length;
        }
    double start = 0, issued = 0;
    for (size_t round = 0; round < 2; round++) {
        start = moe_now();
        for (size_t expert = 0; expert < EXPERTS; expert += experts_per_call)
            gpu->io->upload(gpu, transfers[expert], experts_per_call * PLANES, 0);
        issued = moe_now();
        gpu->ops->join(gpu, &error);
    }
    printf("upload     %zu experts a call: %.1f GB/s, %.1f us of the host's time an expert %s\n",
           experts_per_call, (double)moved / (moe_now() - start) / 1e9,
           (issued - start) / EXPERTS * 1e6, error.message);
    gpu->io->unpin(gpu, host);
    gpu->ops->release(gpu, device, bytes);
    moe_unmap_pages(host, bytes);
    return !moe_failed(&error);
}

// What the device's memory and the bus can do at best.
static bool time_ceilings(moe_backend *gpu) {
    const size_t bytes = 512 * MOE_MIB;
    moe_error error = {0};
    char *host = moe_map_pages(bytes), *device = gpu->ops->allocate(gpu, 2 * bytes);
    if (!host || !device || !gpu->io->pin(gpu, memset(host, 1, bytes), bytes, &error))
        return false;
    double upload = 1e9, copy = 1e9;
    for (size_t round = 0; round < 3; round++) {
        double start = moe_now();
        gpu->io->upload(gpu, &(moe_transfer){device, host, bytes}, 1, 0);
        gpu->ops->join(gpu, &error);
        upload = fmin(upload, moe_now() - start);
        start = moe_now();
        gpu->ops->copy(gpu, moe_view_of((float *)(device + bytes), 1, bytes / sizeof(float)),
                       moe_view_of((float *)device, 1, bytes / sizeof(float)));
        gpu->ops->join(gpu, &error);
        copy = fmin(copy, moe_now() - start);
    }
    printf("ceilings   device copy %.0f GB/s, read and written; host to device %.1f GB/s %s\n",
           2 * (double)bytes / copy / 1e9, (double)bytes / upload / 1e9, error.message);
    gpu->io->unpin(gpu, host);
    gpu->ops->release(gpu, device, 2 * bytes);
    moe_unmap_pages(host, bytes);
    return !moe_failed(&error);
}

int main(int argc, char **argv) {
    moe_backend *gpu = open_gpu(MOE_PRECISION_FAST);
    if (!gpu)
        return 1;
    size_t used, available;
    gpu->io->memory(gpu, &used, &available);
    printf("%s: the context takes %zu MiB of its memory and %zu MiB of the host's\n", gpu->name,
           used / MOE_MIB, moe_resident_memory() / MOE_MIB);
    bool ok = true;
    for (size_t i = 0; i < MOE_COUNT(LOADS); i++)
        if (argc < 2 || !strcmp(argv[1], LOADS[i].name))
            ok &= time_op(gpu, &LOADS[i]);
    if (argc < 2 || !strcmp(argv[1], "upload"))
        ok = ok && time_uploads(gpu, 1) && time_uploads(gpu, TOP_K);
    if (argc < 2 || !strcmp(argv[1], "ceilings"))
        ok = ok && time_ceilings(gpu);
    gpu->ops->destroy(gpu);
    return !ok;
}
