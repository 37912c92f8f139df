// Cooperative matrices, under Khronos's names or, with a compiler from before those, NVIDIA's. A
// subgroup is 32 threads, and a result is 16 by 16.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_memory_scope_semantics : require

#ifdef MOE_VK_KHR_MATRICES
#extension GL_KHR_cooperative_matrix : require
#define MATRIX(type, rows, cols, use) coopmat<type, gl_ScopeSubgroup, rows, cols, gl_MatrixUse##use>
#define float_sums MATRIX(float, 16, 16, Accumulator)
#define integer_sums MATRIX(int, 16, 16, Accumulator)
#define left_halves MATRIX(float16_t, 16, 16, A)
#define right_halves MATRIX(float16_t, 16, 16, B)
#define left_bytes(depth) MATRIX(int8_t, 16, depth, A)
#define right_bytes(depth) MATRIX(int8_t, depth, 16, B)
#define load_matrix coopMatLoad
#define store_matrix coopMatStore
#define multiply_add coopMatMulAdd
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor
#else
#extension GL_NV_cooperative_matrix : require
#extension GL_NV_integer_cooperative_matrix : require
#define float_sums fcoopmatNV<32, gl_ScopeSubgroup, 16, 16>
#define integer_sums icoopmatNV<32, gl_ScopeSubgroup, 16, 16>
#define left_halves fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define right_halves left_halves
#define left_bytes(depth) icoopmatNV<8, gl_ScopeSubgroup, 16, depth>
#define right_bytes(depth) icoopmatNV<8, gl_ScopeSubgroup, depth, 16>
#define load_matrix coopMatLoadNV
#define store_matrix coopMatStoreNV
#define multiply_add coopMatMulAddNV
#define BY_ROW false
#define BY_COLUMN true
#endif

const uint HELD = 8; // of a result's numbers, by each thread

// Which those are is the driver's choice. With a stride of 0, a load gives each the number that
// belongs to its row, or to its column.
#define load_for_rows(matrix, array, first) load_matrix(matrix, array, first, 0, BY_COLUMN)
#define load_for_columns(matrix, array, first) load_matrix(matrix, array, first, 0, BY_ROW)

shared float counting[16];

// Before a barrier, for `held_places`.
void count_to_16() {
    if (THREAD < 16)
        counting[THREAD] = THREAD;
}

// The row and the column of each number that this thread holds.
void held_places(out uvec2 places[HELD]) {
    float_sums rows, columns;
    load_for_rows(rows, counting, 0);
    load_for_columns(columns, counting, 0);
    [[unroll]] for (int i = 0; i < HELD; i++)
        places[i] = uvec2(rows[i], columns[i]);
}
