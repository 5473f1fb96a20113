// The kernels of `symheap bench`. Their PTX is checked in, so that the command needs no nvcc. They
// make the calls that shmem.h's functions make, checks included.
#include "symheap/device.cuh"

using namespace symheap::device;

namespace {

constexpr Scope kBlock = Scope::Block;

__device__ const char kCall[] = "symheap bench";

// Each block moves a message of its own.
__device__ u64 *message(u64 *first, u64 words) { return first + blockIdx.x * words; }

__device__ void quiet_together() {
  if (is_leader<kBlock>()) quiet(kCall);
  Group<kBlock>::sync();
}

}  // namespace

// All have the same parameters, so that one function launches them. With `waits`, each iteration
// completes before the next begins.
#define KERNEL(name)                                                                            \
  extern "C" __global__ void __launch_bounds__(kCommandThreads)                                 \
      name(u64 *remote, u64 *local, u64 *flag, u64 words, u64 iterations, int pe, int waits)

KERNEL(bench_put) {
#pragma unroll 1
  for (u64 i = 1; i <= iterations; i++) {
    put_nbi<kBlock>(kCall, message(remote, words), message(local, words), words, sizeof(u64), pe);
    if (waits || i == iterations) quiet_together();
  }
}

KERNEL(bench_get) {
  const Mode mode = waits ? Mode::Blocking : Mode::Nonblocking;
#pragma unroll 1
  for (u64 i = 0; i < iterations; i++) {
    get<kBlock>(kCall, message(local, words), message(remote, words), words, sizeof(u64), pe, mode);
  }
  quiet_together();
}

// A word for each thread.
KERNEL(bench_p) {
  const u64 value = message(local, words)[threadIdx.x];
#pragma unroll 1
  for (u64 i = 0; i < iterations; i++) p(kCall, message(remote, words) + threadIdx.x, value, pe);
  Group<kBlock>::sync();
  quiet_together();
}

// The PE with the lower number serves.
KERNEL(bench_ping_pong) {
  const bool serves = my_pe(kCall) < pe;
#pragma unroll 1
  for (u64 turn = 0; turn < 2 * iterations; turn++) {
    const u64 round = turn / 2 + 1;
    if (serves == (turn % 2 == 0)) {
      put_signal_nbi<kBlock>(kCall, remote, local, words, sizeof(u64), flag, round, int(SignalOp::Set), pe);
    } else if (is_leader<kBlock>()) {
      signal_wait_until(kCall, flag, int(Comparison::Eq), round);
    }
  }
}

KERNEL(bench_fetch_add) {
#pragma unroll 1
  for (u64 i = 0; i < iterations; i++) *local = atomic_fetch_op<AtomicOp::Add>(kCall, flag, 1, pe);
}

// The last barrier must bring the word that `local` gets.
KERNEL(bench_barrier) {
#pragma unroll 1
  for (u64 i = 1; i <= iterations; i++) {
    if (i == iterations && is_leader<kBlock>()) p(kCall, remote, *local, pe);
    barrier<kBlock>(kCall, kTeamWorld);
  }
  if (is_leader<kBlock>()) *local = *remote;
}
