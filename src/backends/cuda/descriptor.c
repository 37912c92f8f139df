#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"

const moe_device_type moe_cuda = {.name = "cuda",
                                  .open = moe_cuda_create,
                                  .open_cpu_offload = moe_cpu_for_offload,
                                  .driver_file = "/dev/nvidiactl"};
