// Collectives, against a model on the host. No barrier comes between one and the next.
#pragma once

#include "teams.cuh"

namespace collectives {

enum Verb { kBroadcast, kFcollect, kAlltoall };
constexpr size_t kGuard = 32;

struct Exchange {
  Verb verb;
  nvshmem_team_t team;
  unsigned char *dest, *source;
  size_t bytes;
  int root;
};

#define EXCHANGE(CALL, S, e)                                                         \
  if (e.verb == kBroadcast) CALL(S, broadcastmem, e.team, e.dest, e.source, e.bytes, e.root); \
  if (e.verb == kFcollect) CALL(S, fcollectmem, e.team, e.dest, e.source, e.bytes);  \
  if (e.verb == kAlltoall) CALL(S, alltoallmem, e.team, e.dest, e.source, e.bytes)

template <Scope S>
__global__ void exchange(Exchange e) { EXCHANGE(SCOPED, S, e); }

// The sizes use the inbox from each thread, the inbox from the group, `dest`, and slices.
template <Scope S>
void exchanges() {
  constexpr size_t kLargest = 70000;
  const size_t room = kLargest + 9000 * n_pes + 2 * kGuard;
  Buffer<> dest(room), source(room);
  teams::for_each([&](const teams::Team &team) {
    const size_t n = team.members.size();
    uint64_t salt = scramble(random_state + n);  // draw() would put members and others out of step.
    const auto vary = [&](size_t bound) { return (salt = scramble(salt + 1)) % bound; };
    for (Verb verb : {kBroadcast, kFcollect, kAlltoall}) {
      for (size_t bytes : {vary(100), 4096 / (verb == kBroadcast ? 1 : n), 4097 + vary(4000), kLargest - vary(100)}) {
        if ((bytes > 9000 && verb != kBroadcast) || (quick && bytes > 100 && bytes < 4097)) continue;
        const size_t total = verb == kBroadcast ? bytes : n * bytes, skew = bytes < 9000 ? vary(16) : 0;
        const Exchange e{verb, team.handle, dest + kGuard + skew, source + skew % 8, bytes, int(vary(n))};
        Bytes wanted = pattern(total + 3 * kGuard, 0, me);
        dest.write(wanted), source.write(pattern(total + 8, salt, me));
        if constexpr (S == kStream) {
          EXCHANGE(ON_STREAM, S, e);
        } else {
          exchange<S><<<1, group_shape(S)>>>(e);
        }
        for (size_t i = 0; i * bytes < total; i++) {
          const Bytes theirs = pattern(total + 8, salt, team.members[verb == kBroadcast ? e.root : i]);
          memcpy(&wanted[kGuard + skew + i * bytes], &theirs[skew % 8 + (verb == kAlltoall ? team.my_index * bytes : 0)], bytes);
        }
        expect_bytes(dest.read(wanted.size()).data(), wanted.data(), wanted.size(),
                     "verb " + std::to_string(verb) + " of " + std::to_string(bytes) + " bytes on " + std::to_string(n) + " PEs");
      }
    }
  });
}

enum Op { kAnd, kOr, kXor, kMin, kMax, kSum, kProd };

// Small enough that sums and products are exact in any type and order.
template <class T>
long long contribution(Op op, int pe, size_t i) {
  const uint64_t bits = scramble(pe * 1000003 + i);
  if (op == kProd) return pe < 6 ? 1 + bits % 2 : 1;
  return op == kSum ? bits % 4 : bits % 100 - (std::is_unsigned<T>() ? 0 : 50);
}

static long long apply(Op op, long long a, long long b) {
  const long long results[] = {a & b, a | b, a ^ b, std::min(a, b), std::max(a, b), a + b, a * b};
  return results[op];
}

template <class T>
T from_integer(long long value) {
  if constexpr (std::is_integral<T>()) return T(value);
  else return T(float(value));
}

struct Reduction {
  const teams::Team &team;
  unsigned char *dest, *source;
  size_t bytes;
  bool scatter;
};

template <class T, class Launch>
void check_reduction(const Reduction &r, Op op, const char *name, Launch launch) {
  const size_t count = r.bytes / sizeof(T), inputs = count * (r.scatter ? r.team.members.size() : 1);
  std::vector<T> mine(inputs), wanted(count + 1, from_integer<T>(77)), found(count + 1);
  for (size_t i = 0; i < inputs; i++) mine[i] = from_integer<T>(contribution<T>(op, me, i));
  CUDA(cudaMemcpy(r.dest, wanted.data(), wanted.size() * sizeof(T), cudaMemcpyHostToDevice));
  CUDA(cudaMemcpy(r.source, mine.data(), inputs * sizeof(T), cudaMemcpyHostToDevice));
  launch(r.team.handle, reinterpret_cast<T *>(r.dest), reinterpret_cast<const T *>(r.source), count, r.scatter);
  for (size_t i = 0; i < count; i++) {
    const size_t input = i + (r.scatter ? r.team.my_index * count : 0);
    long long result = contribution<T>(op, r.team.members[0], input);
    for (size_t k = 1; k < r.team.members.size(); k++) result = apply(op, result, contribution<T>(op, r.team.members[k], input));
    wanted[i] = from_integer<T>(result);
  }
  CUDA(cudaMemcpy(found.data(), r.dest, found.size() * sizeof(T), cudaMemcpyDeviceToHost));
  const size_t checked = count + (r.dest != r.source || !r.scatter);
  expect_bytes((unsigned char *)found.data(), (unsigned char *)wanted.data(), checked * sizeof(T),
               name + std::string(r.scatter ? " scattered" : "") + (r.dest == r.source ? " in place" : ""));
}

// Each operator and each kind of element, and float sums in every scope.
#define EACH_REDUCTION(X)                                                                              \
  X(kThread, float_sum, float, kSum) X(kWarp, float_sum, float, kSum) X(kBlock, float_sum, float, kSum) \
  X(kThread, uchar_and, unsigned char, kAnd) X(kWarp, ushort_or, unsigned short, kOr)                  \
  X(kBlock, uint64_xor, uint64_t, kXor) X(kBlock, schar_min, signed char, kMin)                        \
  X(kWarp, int_max, int, kMax) X(kThread, long_prod, long, kProd) X(kBlock, double_min, double, kMin)  \
  X(kBlock, half_sum, __half, kSum) X(kWarp, bfloat16_prod, __nv_bfloat16, kProd)                      \
  X(kThread, half_max, __half, kMax) X(kBlock, short_min, short, kMin)

#define DEFINE(S, name, T, op)                                                                          \
  __global__ void name##S(nvshmem_team_t team, T *dest, const T *source, size_t count, bool scatter) {  \
    if (scatter) SCOPED(S, name##_reducescatter, team, dest, source, count);                            \
    else SCOPED(S, name##_reduce, team, dest, source, count);                                           \
  }                                                                                                     \
  static void check_##name##S(const Reduction &r, bool on_stream) {                                     \
    check_reduction<T>(r, op, #name, [=](nvshmem_team_t team, T *dest, const T *source, size_t count, bool scatter) { \
      if (!on_stream) name##S<<<1, group_shape(S)>>>(team, dest, source, count, scatter);               \
      else if (scatter) ON_STREAM(S, name##_reducescatter, team, dest, source, count);                  \
      else ON_STREAM(S, name##_reduce, team, dest, source, count);                                      \
    });                                                                                                 \
  }
EACH_REDUCTION(DEFINE)
#undef DEFINE

// The three float sums try every way to reduce; the rest take the ways in turn.
template <bool kOnStream>
void reductions() {
#define ROW(S, name, T, op) check_##name##S,
  void (*const checks[])(const Reduction &, bool) = {EACH_REDUCTION(ROW)};
#undef ROW
  constexpr size_t kManyTiles = 40000;
  Buffer<> dest(kManyTiles * n_pes + 64), source(kManyTiles * n_pes + 64);
  const size_t first_way = draw(8);
  teams::for_each([&](const teams::Team &team) {
    const bool is_world = team.handle == NVSHMEM_TEAM_WORLD;
    for (size_t row = kOnStream ? 2 : 0; row < (is_world && !quick ? std::size(checks) : 3); row++) {
      for (size_t turn = 0; turn < (row < 3 && is_world && !quick ? 8 : 1); turn++) {
        const size_t way = first_way + row + turn, skew = way % 3 ? 0 : 8;
        Buffer<> &to = way & 4 ? source : dest;
        checks[row]({team, to + skew, source + skew, way & 1 ? 4200 + 8 * row : 24 + 8 * row, bool(way & 2)}, kOnStream);
      }
    }
    if (is_world) checks[2]({team, dest, source, kManyTiles, true}, kOnStream);
    checks[2]({team, dest, source, 0, false}, kOnStream);
  });
}

// One kernel, so PEs run ahead of each other as far as the protocol lets them. The sum is inexact,
// and must have the same bits everywhere.
__global__ void in_a_row(float *sums, float *source, float *all, int count, int rounds) {
  const int pe = nvshmem_my_pe(), pes = nvshmem_n_pes();
  for (int round = 0; round < rounds; round++) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) source[i] = round + 1.0f / (3 + pe + i);
    nvshmemx_float_sum_reduce_block(NVSHMEM_TEAM_WORLD, sums, source, count);
    nvshmemx_float_fcollect_block(NVSHMEM_TEAM_WORLD, all, sums, count);
    for (int i = blockDim.x - 1 - threadIdx.x; i < count; i += blockDim.x) {
      float expected = 0;
      for (int other = 0; other < pes; other++) {
        expected += round + 1.0f / (3 + other + i);
        CHECK(all[other * count + i] == sums[i]);
      }
      CHECK(fabsf(sums[i] - expected) < 1e-3f);
    }
  }
}

static void back_to_back() {
  constexpr int kLarge = 1100;
  Buffer<float> sums(kLarge), source(kLarge), all(kLarge * n_pes);
  in_a_row<<<1, 64>>>(sums, source, all, 5, quick ? 3 : 12);
  in_a_row<<<1, 64>>>(sums, source, all, kLarge, 2);
}

}  // namespace collectives
