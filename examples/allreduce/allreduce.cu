// Sums an array over all PEs, in one kernel, by passing chunks round a ring: first each chunk
// gathers every PE's share, then the finished chunks go round again. Each PE sends about twice the
// array, however many PEs there are. (nvshmemx_float_sum_reduce_on_stream gives the same result;
// copy this where the exchange is to be fused with other work.)
//
//   symheap nvcc -arch=native -O2 allreduce.cu -o allreduce
//   symheap run -n 4 ./allreduce [COUNT [ROUNDS]]
//
// With no GPU, give both commands --emulate-gpu.
#include <nvshmem.h>
#include <nvshmemx.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

// Each block runs a ring of its own, on its own part of the array.
constexpr int kBlocks = 4, kThreads = 128;

// One of the `n_pes` pieces of this block's part. Sizes differ by one at most, and may be 0.
struct Chunk {
  size_t start, count;

  __device__ Chunk(size_t total, int index, int n_pes) {
    const size_t pieces = size_t(gridDim.x) * n_pes, piece = size_t(blockIdx.x) * n_pes + index;
    start = total * piece / pieces;
    count = total * (piece + 1) / pieces - start;
  }
};

// `inbox` is as long as `data`. `signals` has 2 * n_pes words for each block: one for each step,
// since two puts may arrive in either order. `round` counts the calls, from 1.
//
// Calls need no barrier between them. A chunk is finished only once every PE has read its share
// from the inbox, and no PE leaves until it has every finished chunk.
__global__ void all_reduce(float *data, float *inbox, uint64_t *signals, size_t count, uint64_t round) {
  const int pe = nvshmem_my_pe(), n_pes = nvshmem_n_pes(), right = (pe + 1) % n_pes;
  signals += blockIdx.x * 2 * n_pes;

  for (int step = 0; step < 2 * (n_pes - 1); step++) {
    // What comes in at one step goes out at the next.
    const Chunk out(count, (pe - step + 2 * n_pes) % n_pes, n_pes);
    const Chunk in(count, (pe - step - 1 + 2 * n_pes) % n_pes, n_pes);
    const bool summing = step < n_pes - 1;

    nvshmemx_float_put_signal_nbi_block((summing ? inbox : data) + out.start, data + out.start,
                                        out.count, &signals[step], round, NVSHMEM_SIGNAL_SET, right);
    if (threadIdx.x == 0) nvshmem_signal_wait_until(&signals[step], NVSHMEM_CMP_GE, round);
    __syncthreads();

    if (summing) {
      for (size_t i = threadIdx.x; i < in.count; i += blockDim.x) data[in.start + i] += inbox[in.start + i];
      __syncthreads();
    }
  }
  if (threadIdx.x == 0) nvshmem_quiet();  // The caller may now overwrite `data`.
}

// Small integers, so that their sum is exact in any order.
static float share(int pe, int round, size_t i) { return float((i * 7 + pe * 31 + round * 13) % 251); }

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "allreduce: PE %d: %s\n", nvshmem_my_pe(), cudaGetErrorString(status));
  nvshmem_global_exit(1);
}

int main(int argc, char **argv) {
  nvshmem_init();
  const int pe = nvshmem_my_pe(), n_pes = nvshmem_n_pes();
  const long asked = argc > 1 ? atol(argv[1]) : 10007;
  const int rounds = argc > 2 ? atoi(argv[2]) : 3;
  if (asked < 1 || rounds < 1) {
    if (pe == 0) fprintf(stderr, "usage: allreduce [COUNT [ROUNDS]], both from 1 up\n");
    nvshmem_finalize();
    return 2;
  }

  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus));

  size_t count = asked;
  float *data = static_cast<float *>(nvshmem_calloc(count, sizeof(float)));
  float *inbox = static_cast<float *>(nvshmem_calloc(count, sizeof(float)));
  uint64_t *signals = static_cast<uint64_t *>(nvshmem_calloc(kBlocks * 2 * n_pes, sizeof(uint64_t)));
  if (!data || !inbox || !signals) check(cudaErrorMemoryAllocation);

  std::vector<float> values(count);
  for (int round = 1; round <= rounds; round++) {
    for (size_t i = 0; i < count; i++) values[i] = share(pe, round, i);
    check(cudaMemcpy(data, values.data(), count * sizeof(float), cudaMemcpyHostToDevice));

    // Blocks wait for their namesakes on other PEs, so all of them must run at once.
    uint64_t number = round;
    void *args[] = {&data, &inbox, &signals, &count, &number};
    if (nvshmemx_collective_launch((const void *)all_reduce, kBlocks, kThreads, args, 0, 0) != 0) {
      nvshmem_global_exit(1);
    }

    check(cudaMemcpy(values.data(), data, count * sizeof(float), cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < count; i++) {
      float sum = 0;
      for (int other = 0; other < n_pes; other++) sum += share(other, round, i);
      if (values[i] == sum) continue;
      fprintf(stderr, "allreduce: PE %d, round %d: element %zu is %g, not %g\n", pe, round, i, values[i], sum);
      nvshmem_global_exit(1);
    }
  }

  nvshmem_barrier_all();
  if (pe == 0) printf("allreduce: %zu floats, %d rounds, %d PEs: every sum is right\n", count, rounds, n_pes);
  nvshmem_free(signals);
  nvshmem_free(inbox);
  nvshmem_free(data);
  nvshmem_finalize();
}
