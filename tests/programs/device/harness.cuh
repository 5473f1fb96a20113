// What the cases of the device suite share.
#pragma once

#include <nvshmem.h>
#include <nvshmemx.h>

#include <algorithm>
#include <cstdarg>
#include <initializer_list>
#include <string>
#include <vector>

static int me, n_pes;
static bool quick;
static const char *current_case = "start-up";

[[noreturn]] static void fail(const char *format, ...) {
  char text[400];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fprintf(stderr, "FAILED %s on PE %d: %s\n", current_case, me, text);
  nvshmem_global_exit(1);
  abort();
}

#define CUDA(call) \
  if (const cudaError_t status = (call)) fail("%s: %s", #call, cudaGetErrorString(status))

__device__ unsigned device_failures;

__device__ __noinline__ void note_failure(const char *file, int line) {
  if (atomicAdd(&device_failures, 1) == 0) printf("check failed in a kernel at %s:%d\n", file, line);
}

#define CHECK(condition) ((condition) ? void() : note_failure(__FILE__, __LINE__))

static void finish_kernels() {
  unsigned failures;
  CUDA(cudaGetLastError());
  CUDA(cudaDeviceSynchronize());
  CUDA(cudaMemcpyFromSymbol(&failures, device_failures, sizeof failures));
  if (failures) fail("%u checks failed in kernels", failures);
}

// Every PE has finished its kernels and its copies from the host.
static void settle() {
  finish_kernels();
  nvshmem_barrier_all();
}

__host__ __device__ inline uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// Every PE draws the same numbers.
static uint64_t random_state = 1;
static size_t draw(size_t bound) { return scramble(random_state += 0x9e3779b97f4a7c15) % bound; }

using Bytes = std::vector<unsigned char>;

// Any PE can work out what another's buffer holds.
static Bytes pattern(size_t size, uint64_t salt, int pe) {
  Bytes bytes(size + 7);
  for (size_t i = 0; i < size; i += 8) {
    const uint64_t word = scramble(scramble(salt * 4096 + pe) + i);
    memcpy(&bytes[i], &word, 8);
  }
  bytes.resize(size);
  return bytes;
}

static void expect_bytes(const unsigned char *found, const unsigned char *wanted, size_t size, const std::string &what) {
  const size_t i = std::mismatch(found, found + size, wanted).first - found;
  if (i < size) fail("%s: byte %zu of %zu is %#x, not %#x", what.c_str(), i, size, found[i], wanted[i]);
}

enum Memory { kHeap, kGlobal, kShared, kLocal };

// Zeroed memory on the heap, whose life is collective, or from cudaMalloc.
template <class T = unsigned char>
class Buffer {
 public:
  explicit Buffer(size_t count, Memory memory = kHeap) : count_(count), memory_(memory) {
    if (memory == kHeap) {
      data_ = static_cast<T *>(nvshmem_calloc(count, sizeof(T)));
      if (!data_) fail("no room on the heap for %zu elements", count);
    } else {
      CUDA(cudaMalloc(&data_, count * sizeof(T)));
      CUDA(cudaMemset(data_, 0, count * sizeof(T)));
    }
  }
  Buffer(const Buffer &) = delete;
  ~Buffer() {
    finish_kernels();
    if (memory_ == kHeap) nvshmem_free(data_);
    else cudaFree(data_);
  }

  operator T *() const { return data_; }
  T *get() const { return data_; }

  void write(const std::vector<T> &values) {
    CUDA(cudaMemcpy(data_, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  }
  std::vector<T> read(size_t count = SIZE_MAX) const {
    std::vector<T> values(std::min(count, count_));
    CUDA(cudaMemcpy(values.data(), data_, values.size() * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  T *data_;
  size_t count_;
  Memory memory_;
};

enum Scope { kThread, kWarp, kBlock, kStream };
static const char *const kScopeNames[] = {"thread", "warp", "block", "stream"};

// Calls nvshmem_NAME, nvshmemx_NAME_warp or nvshmemx_NAME_block.
#define SCOPED(S, name, ...)                                          \
  do {                                                                \
    if constexpr (S == kThread) nvshmem_##name(__VA_ARGS__);          \
    if constexpr (S == kWarp) nvshmemx_##name##_warp(__VA_ARGS__);    \
    if constexpr (S == kBlock) nvshmemx_##name##_block(__VA_ARGS__);  \
  } while (0)
#define ON_STREAM(S, name, ...) nvshmemx_##name##_on_stream(__VA_ARGS__, 0)

// Blocks have three dimensions and end in a short warp, to upset any simpler idea of a rank.
static dim3 block_shape(Scope scope) { return scope == kThread ? dim3(5, 2, 2) : dim3(10, 4, 2); }

// The block of a kernel that is one group.
static dim3 group_shape(Scope scope) { return scope == kThread ? 1 : scope == kWarp ? 32 : block_shape(kBlock); }

// The tests' own account of the group that a thread is in.
template <Scope S>
struct Party {
  int rank, size, in_block, per_block;

  __device__ Party() {
    const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    const int threads = blockDim.x * blockDim.y * blockDim.z;
    const int width = S == kThread ? 1 : S == kWarp ? 32 : threads;
    rank = thread % width, in_block = thread / width;
    size = min(width, threads - in_block * width), per_block = (threads + width - 1) / width;
  }
  __device__ int index() const { return blockIdx.x * per_block + in_block; }
  __device__ int count() const { return gridDim.x * per_block; }
  __device__ void sync() const {
    if (S == kWarp) __syncwarp(~0u >> (32 - size));
    if (S == kBlock) __syncthreads();
  }
};

__host__ __device__ inline int pe_after(int pe, int distance, int pes) { return ((pe + distance) % pes + pes) % pes; }

__device__ inline int neighbour(int distance) { return pe_after(nvshmem_my_pe(), distance, nvshmem_n_pes()); }

static void start_job() {
  nvshmem_init();
  me = nvshmem_my_pe(), n_pes = nvshmem_n_pes();
  int gpus;
  CUDA(cudaGetDeviceCount(&gpus));
  CUDA(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus));
  nvshmem_free(nvshmem_malloc(1));
}
