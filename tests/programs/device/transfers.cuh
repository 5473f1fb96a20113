// Puts and gets of random sizes and alignments, between guard bytes, from every kind of memory.
// Groups make different calls at once, so warps diverge. Kernels themselves look at what arrived,
// the moment that the memory model says it is there.
#pragma once

#include "harness.cuh"

namespace transfers {

enum Verb { kPut, kPutNbi, kPutSignal, kPutSignalNbi, kGet, kGetNbi, kVerbs };
constexpr int kGuard = 16, kSharedBytes = 36480, kLocalBytes = 320;

// It has the `span` bytes from `start` in each buffer.
struct Transfer {
  Verb verb;
  Memory memory;
  int distance, signal_op;
  unsigned start, span, local_at, remote_at, bytes;
};

struct Buffers {
  unsigned char *remote, *heap, *global;
  const unsigned char *initial;  // Of the local side.
  unsigned char *seen;
  uint64_t *flags;
};

// Threads take the words in reverse, so none handles the ones that the library gives it.
template <Scope S>
__device__ void copy_span(Party<S> party, void *to, const void *from, unsigned bytes, unsigned flip = 0) {
  for (unsigned i = party.size - 1 - party.rank; i < bytes / 16; i += party.size) {
    const uint4 word = static_cast<const uint4 *>(from)[i];
    static_cast<uint4 *>(to)[i] = make_uint4(word.x ^ flip, word.y ^ flip, word.z ^ flip, word.w ^ flip);
  }
}

constexpr uint64_t kFlag = 0xf1a9000000000001;

template <Scope S>
__device__ void start(Party<S> party, Transfer t, Buffers b, unsigned char *local, uint64_t *flag) {
  unsigned char *here = local + t.local_at, *there = b.remote + t.start + t.remote_at;
  const int pe = neighbour(t.distance);
  copy_span(party, local, b.initial + t.start, t.span);
  switch (t.verb) {
    case kPut: SCOPED(S, putmem, there, here, t.bytes, pe); break;
    case kPutNbi: SCOPED(S, putmem_nbi, there, here, t.bytes, pe); break;
    case kPutSignal: SCOPED(S, putmem_signal, there, here, t.bytes, flag, kFlag, t.signal_op, pe); break;
    case kPutSignalNbi: SCOPED(S, putmem_signal_nbi, there, here, t.bytes, flag, kFlag, t.signal_op, pe); break;
    case kGet: SCOPED(S, getmem, here, there, t.bytes, pe); break;
    default: SCOPED(S, getmem_nbi, here, there, t.bytes, pe);
  }
  if (t.verb == kPutNbi || t.verb == kPutSignalNbi || t.verb == kGetNbi) {
    if (party.rank == 0) nvshmem_quiet();
    party.sync();
  }
  if (t.verb >= kGet) copy_span(party, b.seen + t.start, local, t.span);
  else copy_span(party, local, local, t.span, ~0u);  // The source is free again.
  if (party.rank == 0 && t.verb <= kPutNbi) {
    if (t.verb == kPut) nvshmem_fence();
    nvshmem_uint64_p(flag, kFlag, pe);
  }
  party.sync();
}

template <Scope S>
__global__ void perform(const Transfer *plan, int count, Buffers b) {
  __shared__ uint4 shared[kSharedBytes / 16];
  uint4 stack[kLocalBytes / 16];
  const Party<S> party;
  for (int i = party.index(); i < count; i += party.count()) {
    const Transfer t = plan[i];
    void *local = t.memory == kHeap     ? b.heap + t.start
                  : t.memory == kGlobal ? b.global + t.start
                  : t.memory == kShared ? (void *)&shared[kSharedBytes / 16 / party.per_block * party.in_block]
                                        : stack;
    start(party, t, b, static_cast<unsigned char *>(local), &b.flags[i]);
  }
  for (int i = party.index(); i < count; i += party.count()) {
    if (plan[i].verb >= kGet) continue;
    if (party.rank == 0) CHECK(nvshmem_signal_wait_until(&b.flags[i], NVSHMEM_CMP_NE, 0) == kFlag);
    party.sync();
    copy_span(party, b.seen + plan[i].start, b.remote + plan[i].start, plan[i].span);
  }
}

// Half are at the edges of what fits a record, a cell and a chunk.
static unsigned draw_size() {
  static const unsigned edges[] = {0, 1, 7, 8, 9, 16, 112, 113, 16368, 16369, 32736, 32768};
  return draw(2) ? edges[draw(std::size(edges))] : draw(2u << draw(15));
}

static std::vector<Transfer> draw_plan(Scope scope, int count) {
  const unsigned shared_room = kSharedBytes / (scope == kThread ? 20 : scope == kWarp ? 3 : 1);
  std::vector<Transfer> plan;
  for (unsigned start = 0; int(plan.size()) < count;) {
    Transfer t;
    t.verb = Verb(plan.size() % kVerbs);
    t.memory = Memory(plan.size() / kVerbs % (scope == kThread ? 4 : 3));
    t.distance = draw(4) ? draw(n_pes) : 1;
    t.signal_op = draw(2) ? NVSHMEM_SIGNAL_SET : NVSHMEM_SIGNAL_ADD;
    t.bytes = draw_size();
    t.local_at = kGuard + draw(16);
    t.remote_at = kGuard + (t.local_at + (1 << draw(6))) % 16;  // Alike in any number of low bits.
    t.start = start;
    t.span = (t.bytes + 2 * kGuard + 31) / 16 * 16;
    if (t.span > (t.memory == kLocal ? kLocalBytes : t.memory == kShared ? shared_room : ~0u)) continue;
    plan.push_back(t);
    start += t.span;
  }
  return plan;
}

template <Scope S>
void run() {
  const std::vector<Transfer> plan = draw_plan(S, quick ? 24 : 72);
  const size_t size = plan.back().start + plan.back().span;
  Buffer<> remote(size), heap(size), global(size, kGlobal), initial(size, kGlobal), seen(size, kGlobal);
  Buffer<uint64_t> flags(plan.size());
  Buffer<Transfer> device_plan(plan.size(), kGlobal);
  std::vector<Bytes> locals, remotes;
  for (int pe = 0; pe < n_pes; pe++) locals.push_back(pattern(size, 1, pe)), remotes.push_back(pattern(size, 2, pe));
  device_plan.write(plan), initial.write(locals[me]), remote.write(remotes[me]);
  settle();
  perform<S><<<2, block_shape(S)>>>(device_plan, plan.size(), Buffers{remote, heap, global, initial, seen, flags});
  settle();

  const Bytes found = seen.read();
  Bytes got = locals[me], received = remotes[me];
  for (const Transfer &t : plan) {
    const size_t local = t.start + t.local_at, there = t.start + t.remote_at;
    if (t.verb >= kGet) memcpy(&got[local], &remotes[pe_after(me, t.distance, n_pes)][there], t.bytes);
    else memcpy(&received[there], &locals[pe_after(me, -t.distance, n_pes)][local], t.bytes);
    char what[120];
    snprintf(what, sizeof what, "verb %d, memory %d, %u bytes, local at %u, remote at %u, %d PEs away",
             t.verb, t.memory, t.bytes, t.local_at, t.remote_at, t.distance);
    expect_bytes(&found[t.start], &(t.verb >= kGet ? got : received)[t.start], t.span, what);
  }
  expect_bytes(remote.read().data(), received.data(), size, "the remote buffer afterwards");
}

}  // namespace transfers
