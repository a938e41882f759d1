// Copies another library's array, whatever its strides, into rows of our own.
#include "args/import.cuh"
#include "common.cuh"

KERNEL(256) import_rows(ImportArgs a) {
  const u64 index = thread_in_grid_of_256(), row = index / a.pitch;
  const u32 feature = index - row * a.pitch, line = feature / a.columns;
  if (row >= a.rows || feature >= a.width) return;
  const float value = a.from[a.first + row * a.strides[0] + line / a.lines * a.strides[1] +
                             line % a.lines * a.strides[2] + feature % a.columns * a.strides[3]];
  a.to[index] = value;
  if (!isfinite(value)) atomicAdd(a.faults, 1);
}
