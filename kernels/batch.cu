// Getting rows into a step and results out of it: shuffling, gathering, collecting logits.
#include "args/batch.cuh"
#include "common.cuh"

DEVICE u32 mix(u32 x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bu;
  x = (x ^ (x >> 13)) * 0xc2b2ae35u;
  return x ^ (x >> 16);
}

// shuffled[g][i] = listed[g][p(i)], with one thread for each (g, i).
// p is a six-round Feistel network on 2 * half_bits bits, keyed by the seed and the epoch, and
// applied again until it lands below `total`. It needs no state, and the CPU gets the same order.
KERNEL(256) shuffle(ShuffleArgs a) {
  const u64 slot = thread_in_grid();
  if (slot >= u64(a.groups) * a.total) return;
  const u32 group = slot / a.total, mask = (1u << a.half_bits) - 1;
  const u64 seed = a.seeds[group];
  const u32 key = mix(mix(mix(u32(seed)) ^ u32(seed >> 32)) + a.epoch);
  u32 index = slot % a.total;
  do {
    u32 left = index >> a.half_bits, right = index & mask;
    for (u32 round = 1; round <= 6; ++round) {
      const u32 next = left ^ (mix(right ^ mix(key + round * 0x9e3779b9u)) & mask);
      left = right;
      right = next;
    }
    index = left << a.half_bits | right;
  } while (index >= a.total);
  Sample sample = a.listed[u64(group) * a.total + index];
  if (a.views) sample.view = mix(mix(slot % a.total) ^ key) % a.views;
  a.shuffled[slot] = sample;
}

// x[g][r][c] = inputs[row of sample r][c] * scale + shift, in the sample's view; 0 in padding rows.
// One thread for each element of x, so stores coalesce; a row's loads meet in L1.
KERNEL(256) gather(GatherArgs a) {
  const u64 index = thread_in_grid_of_256();
  const u64 tile = index / TILE / a.inputs.width;
  const u32 group = tile / a.batch.tiles();
  if (group >= a.batch.groups) return;
  const u32 row = tile % a.batch.tiles() * TILE + index % TILE;
  float value = 0.0f;
  if (row < a.batch.rows) {
    const u32 feature = index / TILE % a.inputs.width, line = feature / a.width;
    const float raw = a.inputs.pixel(a.batch.of_group(group)[row], line / a.height, line % a.height,
                                     feature % a.width, a.height, a.width);
    value = fmaf(raw, a.scale, a.shift);
  }
  a.x[index] = value;
}

// scores[m][h][start + r] = logits[m][r][h], with one thread for each (m, h, r).
KERNEL(256) collect(CollectArgs a) {
  const u64 index = thread_in_grid_of_256(), line = index / a.batch.rows;
  if (line >= u64(a.models) * a.heads) return;
  const u32 row = index % a.batch.rows, head = line % a.heads;
  a.scores[line * a.batch.total + a.batch.start() + row] =
      a.logits[a.batch.locate(line / a.heads, row, a.heads) + head * TILE];
}

// step += 1, by one thread: the last node of a step's graph.
KERNEL(1) advance(AdvanceArgs a) { *a.step += 1; }
