// A traced loss for the autograd, which does what the kernels of loss.cu do. A thread block takes
// one model's batch.
#include "traced_loss.cuh"

KERNEL(TRACED_THREADS) traced_loss(TracedLossArgs a) {
  const u32 model = blockIdx.x;
  TracedLoss program = a.traced;
  program.knobs += u64(model) * a.knobs;
  const Interpreter interpreter = {
      program,
      reinterpret_cast<u8*>(program.room + u64(model) * program.room_floats + threadIdx.x)};
  float total = 0.0f;
  for (u32 r = threadIdx.x / 4; r < a.batch.tiles() * TILE; r += TRACED_ROWS) {
    const bool is_real = r < a.batch.rows;
    const Sample sample = a.batch.of_model(model, a.models)[is_real ? r : 0];
    const u64 at = a.batch.locate(model, r, a.heads);
    const float loss = interpreter.run(
        sample.answer, sample.position, a.heads, [&](u32 i) { return a.logits[at + i * TILE]; },
        [&](u32 i, float value) {
          a.dlogits[at + i * TILE] = is_real ? value / a.batch.rows : 0.0f;
        });
    if (is_real && interpreter.t == 0) total += loss;
  }
  total = block_sum<TRACED_THREADS>(total);
  if (threadIdx.x == 0) a.totals[model] += total;
}
