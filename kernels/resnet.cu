// The residual net of resnet.cuh in 16 bits, where two blocks share a multiprocessor.
#if __CUDA_ARCH__ >= 800
#include "resnet.cuh"

KERNEL(TAPS* WARP) resnet_pack_bf16(ResnetArgs a) { pack<Bf16, 1>(a); }
KERNEL(TAPS* WARP) resnet_pack_f16(ResnetArgs a) { pack<F16, 1>(a); }
KERNEL(OneBlock::THREADS, 2) resnet_on_chip_bf16(ResnetArgs a) { infer<Bf16, 1, OneBlock>(a); }
KERNEL(OneBlock::THREADS, 2) resnet_on_chip_f16(ResnetArgs a) { infer<F16, 1, OneBlock>(a); }
#endif
