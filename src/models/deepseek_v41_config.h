#pragma once

#include "models/config.h"

void moe_read_deepseek_v41_config(const moe_config *config, moe_architecture *model);
