// Logits from nets that have two outputs for each, and models from runs of nets. For net k of a
// model, whose nets have `each` heads:
//
//   logits[model][k * each + h] = outputs[net][2h + 1] - outputs[net][2h]
#include "args/logit_diff.cuh"
#include "common.cuh"

// One thread for each logit. Backward, it hands the logit's gradient to both outputs.
KERNEL(256) contrast(LogitDiffArgs a) {
  const u64 index = thread_in_grid();
  if (index >= a.count) return;
  const u32 head = index / TILE % a.heads, tile = index / TILE / a.heads % a.tiles;
  const u64 net = index / TILE / a.heads / a.tiles * (a.heads / a.each) + head / a.each;
  float* zero =
      a.outputs + ((net * a.tiles + tile) * a.each + head % a.each) * 2 * TILE + index % TILE;
  if (a.backward) {
    zero[0] = -a.logits[index];
    zero[TILE] = a.logits[index];
  } else {
    a.logits[index] = zero[TILE] - zero[0];
  }
}
