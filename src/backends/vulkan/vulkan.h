// The Vulkan back end. docs/vulkan.md describes it.
#pragma once

#include "backends/registry.h"

extern const moe_device_type moe_vulkan;
