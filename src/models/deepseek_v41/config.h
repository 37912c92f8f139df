#pragma once

#include "models/config.h"

void moe_read_deepseek_v41_config(const moe_config *config, moe_architecture *model);

// Turns a copy of the trunk's architecture into its draft head's.
void moe_read_dspark_config(const moe_config *config, moe_architecture *model);
