// A layer of DeepSeek V4.1; the stages of its draft head are such layers too.
#pragma once

#include "models/deepseek_v41/engram.h"
#include "models/deepseek_v41/windowed_attention.h"
#include "nn/hyper_connection.h"
#include "nn/layer.h"
#include "nn/moe.h"

typedef struct {
    moe_layer base;
    const moe_engram *engram, *latest_engram;
    moe_hyper_connection around_attention, around_mlp;
    const float *attention_norm;
    moe_windowed_attention attention;
    moe_sparse_mlp sparse;
} moe_deepseek_v41_layer;

// in [rows, 1, hidden] = the streams in their carried shares.
void moe_deepseek_v41_read_streams(moe_step *step, moe_view in, moe_view hidden_states);
