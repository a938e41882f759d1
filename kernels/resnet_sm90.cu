// The residual net of resnet.cuh in f32, whose three planes take 192 KB of shared memory.
#include "hopper.cuh"
#include "resnet.cuh"

// With few images, a block for each would leave the card idle. So a cluster shares an image. Every
// block holds all of its activations, and stores its part of a layer in all of them.
struct Cluster {
  static constexpr u32 BLOCKS = 4, THREADS = 128;
  DEVICE static u32 rank() { return cluster_rank(); }
  DEVICE static void store(u8* at, u32 pair) {
#pragma unroll
    for (u32 block = 0; block < BLOCKS; ++block) store_in(block, at, pair);
  }
  DEVICE static void sync() {
    cluster_arrive();
    cluster_wait();
  }
};

KERNEL(TAPS* WARP) resnet_pack_f32(ResnetArgs a) { pack<Bf16, 3>(a); }
KERNEL(OneBlock::THREADS, 1) resnet_on_chip_f32(ResnetArgs a) { infer<Bf16, 3, OneBlock>(a); }
KERNEL(Cluster::THREADS, 1) resnet_on_chip_cluster_f32(ResnetArgs a) { infer<Bf16, 3, Cluster>(a); }
