// The PTX instructions by which the blocks of a cluster meet, and by which launches overlap. They
// need sm_90, so only files whose names end in _sm90 or _sm90a may use them.
#pragma once
#include "mma.cuh"

DEVICE u32 cluster_rank() { return __clusterRelativeBlockRank(); }
DEVICE u32 cluster_blocks() { return __clusterSizeInBlocks(); }

// Every thread arrives once, when the mbarriers that it makes are ready. After the wait, all blocks
// of the cluster are running, and their mbarriers may be used.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A named barrier of so many threads. Those that only arrive go on at once.
template <u32 NAME>
DEVICE void barrier_arrive(u32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"n"(NAME), "r"(threads) : "memory");
}
template <u32 NAME>
DEVICE void barrier_sync(u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"n"(NAME), "r"(threads) : "memory");
}

// The same place in the shared memory of another block of the cluster.
DEVICE u32 address_in(u32 rank, const void* own) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(own)), "r"(rank));
  return address;
}

// Stores there. The cluster's barrier makes it visible.
DEVICE void store_in(u32 rank, void* own, u32 word) {
  asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(address_in(rank, own)), "r"(word)
               : "memory");
}

// Counts arrivals, and the bytes that are sent to this block. A phase ends when all have arrived,
// and the bytes that they said to expect have landed.
struct Mbarrier {
  static constexpr u64 MOST_NANOSECONDS = 2'000'000'000;
  u64 state;

  DEVICE void init(u32 arrivals = 1) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }

  // Arrives at this mbarrier's twin in the block `rank`.
  DEVICE void arrive_in(u32 rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(rank, this))
                 : "memory");
  }

  // This is an arrival too.
  DEVICE void expect(u32 bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  // A thread that will read what other blocks have stored must acquire ACROSS_BLOCKS.
  template <bool ACROSS_BLOCKS>
  DEVICE bool try_wait(u32 parity) const {
    u32 has_ended;
#define TRY_WAIT(scope)                         \
  asm volatile(                                 \
      "{\n.reg .pred ended;\n"                  \
      "mbarrier.try_wait.parity.acquire." scope \
      ".shared::cta.b64 ended, [%1], %2;\n"     \
      "selp.u32 %0, 1, 0, ended;\n}"            \
      : "=r"(has_ended)                         \
      : "r"(shared_address(this)), "r"(parity)  \
      : "memory")
    if constexpr (ACROSS_BLOCKS) {
      TRY_WAIT("cluster");
    } else {
      TRY_WAIT("cta");
    }
#undef TRY_WAIT
    return has_ended;
  }

  DEVICE static u64 nanoseconds() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  }

  // A wait that goes wrong ends the launch with an error, and does not hang the GPU. It must also
  // have failed often, or another process's turn on the GPU could use up the time.
  template <bool ACROSS_BLOCKS = true>
  DEVICE void wait(u32 parity) const {
    if (try_wait<ACROSS_BLOCKS>(parity)) return;
    const u64 start = nanoseconds();
    for (u32 tries = 0; !try_wait<ACROSS_BLOCKS>(parity); ++tries) {
      if (tries > 100 && nanoseconds() - start > MOST_NANOSECONDS) __trap();
    }
  }

  // Stores a value at `to` in the block `rank`, where it counts on this mbarrier's twin.
  DEVICE void send(u32 rank, const float* to, float value) const {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
            address_in(rank, to)),
        "f"(value), "r"(address_in(rank, this))
        : "memory");
  }
  DEVICE void send(u32 rank, const float2* to, float2 value) const {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::
            "r"(address_in(rank, to)),
        "f"(value.x), "f"(value.y), "r"(address_in(rank, this))
        : "memory");
  }
};

// Waits until the launch before this one has ended, and only then lets the next one start. So no
// more than two overlap. What the earlier one wrote must be read by __ldcg, which is never moved
// above this.
DEVICE void follow_previous_launch() {
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
}
