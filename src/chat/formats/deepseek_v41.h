// DeepSeek V4.1's prompt format, as a template: its first checkpoints come without one.
#pragma once

#include "base/buffer.h"

void moe_deepseek_v41_template(moe_buffer *source);
