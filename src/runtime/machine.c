#include "runtime/machine.h"

#include "backends/cpu/cpu.h"
#include "runtime/runtime.h"

bool moe_machine_open(moe_machine *machine, const moe_settings *settings, moe_error *error) {
    *machine = (moe_machine){0};
    size_t sharers = settings->ring ? moe_ring_on_cores(settings->ring) : 1;
    machine->pool = moe_runtime_borrow_pool(
        settings->threads ? settings->threads : moe_max(moe_usable_cores() / sharers, 1), error);
    if (!machine->pool)
        return false;
    machine->backend[MOE_TIER_HOST] =
        moe_cpu_create(machine->pool, settings->precision, settings->isa, error);
    if (!machine->backend[MOE_TIER_HOST])
        return false;
    machine->backend[MOE_TIER_HOST]->int8_kv = settings->int8_kv;
    machine->backend[MOE_TIER_HOST]->int16_kv = true;
    if (settings->placement == MOE_ON_CPU)
        return true;
    const moe_device_type *type = settings->device;
    moe_error why = {0};
    moe_backend *device = settings->placement == MOE_ON_DEVICE
                              ? type->open(settings->precision, error)
                              : moe_open_any_device(settings->precision, &type, &why);
    if (why.status == MOE_ERROR_UNSUPPORTED)
        machine->passed_over = why;
    if (device && type->traits)
        machine->traits = type->traits(device);
    machine->backend[MOE_TIER_DEVICE] = device;
    if (device)
        device->int8_kv = settings->int8_kv;
    if (device && type->open_cpu_offload && settings->precision == MOE_PRECISION_FAST &&
        settings->cpu_experts != MOE_CPU_EXPERTS_OFF)
        machine->cpu_offload = type->open_cpu_offload(machine->backend[MOE_TIER_HOST], error);
    return !moe_failed(error);
}

static void destroy(moe_backend **backend) {
    if (*backend)
        (*backend)->ops->destroy(*backend);
    *backend = NULL;
}

void moe_machine_drop_device(moe_machine *machine) {
    destroy(&machine->cpu_offload);
    destroy(&machine->backend[MOE_TIER_DEVICE]);
    machine->traits = (moe_device_traits){0};
}

void moe_machine_close(moe_machine *machine) {
    moe_machine_drop_device(machine);
    destroy(&machine->backend[MOE_TIER_HOST]);
    moe_runtime_return_pool(machine->pool);
    machine->pool = NULL;
}
