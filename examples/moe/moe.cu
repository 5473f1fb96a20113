// A mixture-of-experts layer. Each PE holds some experts, and a batch of tokens whose size differs
// from PE to PE and may be 0. Dispatch sends each token to the two experts that it chose; combine
// brings their results home, and mixes them. Only the rows in use travel, and each count rides in
// the signal that follows its rows, so the host never learns the counts and no barrier is needed.
//
//   symheap nvcc -arch=native -O2 moe.cu -o moe
//   symheap run -n 4 ./moe [MOST_TOKENS [BATCHES]]
//
// With no GPU, give both commands --emulate-gpu.
#include <nvshmem.h>
#include <nvshmemx.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int kExpertsPerPe = 2, kChoices = 2, kThreads = 64;
constexpr int kHidden = 48;  // Floats in a token's row.

struct Choice {
  int expert;  // Expert e is on PE e / kExpertsPerPe. A token's choices differ.
  float weight;
  int row;  // Where dispatch put the token, in that expert's outbox.
};

// Symmetric memory. Every PE has a mailbox with each expert, with room for a whole batch.
struct Mail {
  float *outboxes;     // By expert. Rows leave from here, and their results return here.
  float *inboxes;      // By local expert, then by sender.
  uint64_t *arrived;   // For each inbox: the batch's number, above 32 bits that count its rows.
  uint64_t *returned;  // For each outbox: the batch's number.
  int most_tokens;

  __device__ float *outbox(int box) const { return outboxes + size_t(box) * most_tokens * kHidden; }
  __device__ float *inbox(int box) const { return inboxes + size_t(box) * most_tokens * kHidden; }
};

// Stands in for a network.
__host__ __device__ float apply_expert(int expert, float x) { return x * (expert % 7 + 2) + expert; }

// One block for each expert of the job packs that expert's tokens, and sends them as one message.
// An empty message is sent too, since the expert cannot know that nothing is coming.
__global__ void dispatch(Mail mail, const float *tokens, Choice *choices, int n_tokens, uint64_t batch) {
  const int expert = blockIdx.x;
  __shared__ int rows;
  if (threadIdx.x == 0) rows = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < n_tokens * kChoices; i += blockDim.x) {
    if (choices[i].expert == expert) choices[i].row = atomicAdd(&rows, 1);
  }
  __syncthreads();

  float *outbox = mail.outbox(expert);
  for (int i = 0; i < n_tokens * kChoices; i++) {
    if (choices[i].expert != expert) continue;
    for (int column = threadIdx.x; column < kHidden; column += blockDim.x) {
      outbox[choices[i].row * kHidden + column] = tokens[i / kChoices * kHidden + column];
    }
  }
  __syncthreads();

  const int box = expert % kExpertsPerPe * nvshmem_n_pes() + nvshmem_my_pe();
  nvshmemx_float_put_signal_nbi_block(mail.inbox(box), outbox, rows * kHidden, &mail.arrived[box],
                                      batch << 32 | rows, NVSHMEM_SIGNAL_SET, expert / kExpertsPerPe);
}

// One block for each inbox waits for its rows, works on them in place, and sends them back.
__global__ void run_experts(Mail mail, uint64_t batch) {
  const int box = blockIdx.x, sender = box % nvshmem_n_pes();
  const int expert = nvshmem_my_pe() * kExpertsPerPe + box / nvshmem_n_pes();
  __shared__ uint32_t rows;
  if (threadIdx.x == 0) {
    rows = uint32_t(nvshmem_signal_wait_until(&mail.arrived[box], NVSHMEM_CMP_GE, batch << 32));
  }
  __syncthreads();

  float *inbox = mail.inbox(box);
  for (uint32_t i = threadIdx.x; i < rows * kHidden; i += blockDim.x) inbox[i] = apply_expert(expert, inbox[i]);
  __syncthreads();
  nvshmemx_float_put_signal_nbi_block(mail.outbox(expert), inbox, rows * kHidden, &mail.returned[expert],
                                      batch, NVSHMEM_SIGNAL_SET, sender);
}

// Waits for every expert, even one that was sent nothing: its answer also says that the mailbox is
// free for the next batch.
__global__ void combine(Mail mail, float *tokens, const Choice *choices, int n_tokens, uint64_t batch) {
  if (threadIdx.x == 0) {
    nvshmem_uint64_wait_until_all(mail.returned, nvshmem_n_pes() * kExpertsPerPe, nullptr, NVSHMEM_CMP_GE, batch);
  }
  __syncthreads();

  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n_tokens * kHidden; i += gridDim.x * blockDim.x) {
    float mix = 0;
    for (int k = 0; k < kChoices; k++) {
      const Choice choice = choices[i / kHidden * kChoices + k];
      mix += choice.weight * mail.outbox(choice.expert)[choice.row * kHidden + i % kHidden];
    }
    tokens[i] = mix;
  }
}

// Made-up input, in numbers whose arithmetic is exact.
struct Batch {
  int n_tokens;
  std::vector<float> tokens;
  std::vector<Choice> choices;

  Batch(int number, int pe, int experts, int most_tokens) {
    srand(number * 4096 + pe);
    const int turn = (number + pe) % 4;  // The PEs take turns to be idle, and to be full.
    n_tokens = turn == 0 ? 0 : turn == 1 ? most_tokens : 1 + rand() % most_tokens;
    for (int i = 0; i < n_tokens * kHidden; i++) tokens.push_back(float(rand() % 1000));
    for (int token = 0; token < n_tokens; token++) {
      const int first = std::min(rand() % experts, rand() % experts);  // Some experts are popular.
      const int second = (first + 1 + rand() % (experts - 1)) % experts;
      const float weight = float(1 + rand() % 7) / 8;
      choices.push_back({first, weight, -1});
      choices.push_back({second, 1 - weight, -1});
    }
  }

  float expected(int i) const {
    float mix = 0;
    for (int k = 0; k < kChoices; k++) {
      const Choice &choice = choices[i / kHidden * kChoices + k];
      mix += choice.weight * apply_expert(choice.expert, tokens[i]);
    }
    return mix;
  }
};

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "moe: PE %d: %s\n", nvshmem_my_pe(), cudaGetErrorString(status));
  nvshmem_global_exit(1);
}

template <class T>
static T *symmetric(size_t count) {
  T *array = static_cast<T *>(nvshmem_calloc(count, sizeof(T)));
  if (!array) check(cudaErrorMemoryAllocation);
  return array;
}

int main(int argc, char **argv) {
  nvshmem_init();
  const int pe = nvshmem_my_pe(), n_pes = nvshmem_n_pes(), experts = n_pes * kExpertsPerPe;
  const int most_tokens = argc > 1 ? atoi(argv[1]) : 40;
  const int batches = argc > 2 ? atoi(argv[2]) : 4;
  if (most_tokens < 1 || most_tokens > 1000000 || batches < 1) {
    if (pe == 0) fprintf(stderr, "usage: moe [MOST_TOKENS [BATCHES]], with 1 to 1000000 tokens and BATCHES >= 1\n");
    nvshmem_finalize();
    return 2;
  }

  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus));

  const size_t box_floats = size_t(most_tokens) * kHidden;
  const Mail mail = {symmetric<float>(experts * box_floats), symmetric<float>(experts * box_floats),
                     symmetric<uint64_t>(experts), symmetric<uint64_t>(experts), most_tokens};
  float *tokens;
  Choice *choices;
  check(cudaMalloc(&tokens, box_floats * sizeof(float)));
  check(cudaMalloc(&choices, most_tokens * kChoices * sizeof(Choice)));

  for (int number = 1; number <= batches; number++) {
    const Batch batch(number, pe, experts, most_tokens);
    const size_t bytes = batch.tokens.size() * sizeof(float);
    check(cudaMemcpy(tokens, batch.tokens.data(), bytes, cudaMemcpyHostToDevice));
    check(cudaMemcpy(choices, batch.choices.data(), batch.choices.size() * sizeof(Choice), cudaMemcpyHostToDevice));

    // A kernel waits only for the one before it, on other PEs, so plain launches cannot deadlock.
    dispatch<<<experts, kThreads>>>(mail, tokens, choices, batch.n_tokens, number);
    run_experts<<<experts, kThreads>>>(mail, number);
    combine<<<batch.n_tokens / 16 + 1, kThreads>>>(mail, tokens, choices, batch.n_tokens, number);
    check(cudaGetLastError());

    std::vector<float> mixed(batch.tokens.size());
    check(cudaMemcpy(mixed.data(), tokens, bytes, cudaMemcpyDeviceToHost));
    for (int i = 0; i < int(mixed.size()); i++) {
      if (mixed[i] == batch.expected(i)) continue;
      fprintf(stderr, "moe: PE %d, batch %d: token %d has %g, not %g\n", pe, number, i / kHidden, mixed[i], batch.expected(i));
      nvshmem_global_exit(1);
    }
  }

  nvshmemx_barrier_all_on_stream(0);  // Completes the last answers.
  check(cudaDeviceSynchronize());
  if (pe == 0) printf("moe: %d batches of up to %d tokens, %d experts, %d PEs: every token is right\n", batches, most_tokens, experts, n_pes);
  check(cudaFree(choices));
  check(cudaFree(tokens));
  nvshmem_free(mail.returned);
  nvshmem_free(mail.arrived);
  nvshmem_free(mail.inboxes);
  nvshmem_free(mail.outboxes);
  nvshmem_finalize();
}
