// Ordinary kernels, as nvcc compiles them, checked against the host's arithmetic.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "check.h"

namespace cg = cooperative_groups;

constexpr int THREADS = 96;

template <class T>
static T *managed(size_t count) {
    T *pointer;
    OK(cudaMallocManaged(&pointer, count * sizeof(T)));
    memset(pointer, 0, count * sizeof(T));
    return pointer;
}

__host__ __device__ static double formula(int i) {
    float x = 0.37f * i + 0.1f;
    return sinf(x) + expf(-x) + sqrtf(x) / x + log(double(x)) + pow(double(x), 1.5) + cos(1.0 * i);
}

__global__ void evaluate(double *values, float *narrow) {
    int i = threadIdx.x;
    values[i] = formula(i);
    __half2 pair = __hfma2(__floats2half2_rn(i, 0.5f), __float2half2_rn(2), __float2half2_rn(1));
    __nv_bfloat16 brain = __float2bfloat16(i) * __float2bfloat16(0.25f);
    narrow[i] = __low2float(pair) + __high2float(pair) + __bfloat162float(brain);
}

static void floats() {
    double *values = managed<double>(THREADS);
    float *narrow = managed<float>(THREADS);
    evaluate<<<1, THREADS>>>(values, narrow);
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < THREADS; i++) {
        CHECK(std::fabs(values[i] - formula(i)) < 1e-5 * (1 + std::fabs(formula(i))));
        CHECK(narrow[i] == 2.25f * i + 3);
    }
}

__global__ void sum_and_scan(float *sum, int *prefixes) {
    using Reduce = cub::BlockReduce<float, THREADS>;
    using Scan = cub::BlockScan<int, THREADS>;
    __shared__ typename Reduce::TempStorage reduce;
    __shared__ typename Scan::TempStorage scan;
    float total = Reduce(reduce).Sum(threadIdx.x);
    if (threadIdx.x == 0) atomicAdd(sum, total);
    Scan(scan).ExclusiveSum(int(threadIdx.x), prefixes[blockIdx.x * THREADS + threadIdx.x]);
}

static void cub_blocks() {
    const int blocks = 40;
    float *sum = managed<float>(1);
    int *prefixes = managed<int>(blocks * THREADS);
    sum_and_scan<<<blocks, THREADS>>>(sum, prefixes);
    OK(cudaDeviceSynchronize());
    CHECK(*sum == blocks * THREADS * (THREADS - 1) / 2);
    for (int i = 0; i < blocks * THREADS; i++) {
        CHECK(prefixes[i] == i % THREADS * (i % THREADS - 1) / 2);
    }
}

__global__ void exchange(unsigned *results) {
    extern __shared__ unsigned staged[];
    unsigned lane = threadIdx.x, all = ~0u;
    staged[lane] = lane * lane;
    __syncwarp();
    results[lane] = staged[31 - lane] + __shfl_xor_sync(all, lane, 1) +
                    __popc(__ballot_sync(all, lane % 3 == 0)) + __reduce_max_sync(all, lane) +
                    __ffs(__match_any_sync(all, lane / 8));
}

static void warps() {
    unsigned *results = managed<unsigned>(32);
    exchange<<<1, 32, 32 * sizeof(unsigned)>>>(results);
    OK(cudaDeviceSynchronize());
    for (unsigned lane = 0; lane < 32; lane++) {
        CHECK(results[lane] == (31 - lane) * (31 - lane) + (lane ^ 1) + 11 + 31 + lane / 8 * 8 + 1);
    }
}

__global__ void count_together(int *count, int *seen) {
    cg::grid_group grid = cg::this_grid();
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    int members = cg::reduce(tile, 1, cg::plus<int>());
    if (tile.thread_rank() == 0) atomicAdd(count, members);
    grid.sync();
    seen[grid.thread_rank()] = *count;
}

static void groups() {
    int each, multiprocessors;
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, count_together, THREADS, 0));
    OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    int blocks = each * multiprocessors;
    int *count = managed<int>(1), *seen = managed<int>(blocks * THREADS);
    void *arguments[] = {&count, &seen};
    OK(cudaLaunchCooperativeKernel(count_together, blocks, THREADS, arguments));
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < blocks * THREADS; i++) CHECK(seen[i] == blocks * THREADS);
}

__global__ void greet(const char *name) {
    int *number = (int *)malloc(sizeof(int));
    *(volatile int *)number = -7;
    printf("device: %s %d %.2f %llx\n", name, *(volatile int *)number, 1.5, 1ull << 40);
    free(number);
}

static void printing() {
    greet<<<1, 1>>>(strcpy(managed<char>(8), "hello"));
    puts("launched");
    OK(cudaDeviceSynchronize());
}

__global__ void double_and_add(int *value, int addend) { *value = 2 * *value + addend; }

static void graphs() {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    int *value = managed<int>(1), *scratch;
    OK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -1));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&scratch, sizeof(int), stream));
    OK(cudaMemcpyAsync(scratch, value, sizeof(int), cudaMemcpyDefault, stream));
    for (int addend : {1, 0}) double_and_add<<<1, 1, 0, stream>>>(scratch, addend);
    OK(cudaMemcpyAsync(value, scratch, sizeof(int), cudaMemcpyDefault, stream));
    OK(cudaFreeAsync(scratch, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    for (int i = 0; i < 3; i++) OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
    CHECK(*value == 42);
}

int main(int argc, char **argv) {
    SCENARIO(floats)
    SCENARIO(cub_blocks)
    SCENARIO(warps)
    SCENARIO(groups)
    SCENARIO(printing)
    SCENARIO(graphs)
    return 2;
}
