// Queries, barrier and sync, on teams of several shapes.
#pragma once

#include "harness.cuh"

namespace teams {

struct Team {
  nvshmem_team_t handle;
  std::vector<int> members;
  int my_index;
};

// Calls `use` on the members of the world, of this PE's node, and of the odd PEs. The last is made
// afresh each time, so its handle has served other teams.
template <class Use>
void for_each(Use use) {
  nvshmem_team_t odd = NVSHMEM_TEAM_INVALID;
  if (n_pes > 1 && nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, 2, n_pes / 2, nullptr, 0, &odd)) fail("split");
  for (nvshmem_team_t handle : {nvshmem_team_t(NVSHMEM_TEAM_WORLD), nvshmem_team_t(NVSHMEMX_TEAM_NODE), odd}) {
    if (handle == NVSHMEM_TEAM_INVALID) continue;
    Team team{handle, {}, nvshmem_team_my_pe(handle)};
    for (int i = 0; i < nvshmem_team_n_pes(handle); i++) {
      team.members.push_back(nvshmem_team_translate_pe(handle, i, NVSHMEM_TEAM_WORLD));
    }
    if (handle != NVSHMEMX_TEAM_NODE || int(team.members.size()) < n_pes) use(team);
  }
  settle();
  nvshmem_team_destroy(odd);
}

__global__ void ask(nvshmem_team_t team, int size, int my_index, const int *members, int pe, int pes, int *word) {
  CHECK(nvshmem_my_pe() == pe && nvshmem_n_pes() == pes);
  CHECK(nvshmem_team_n_pes(team) == size && nvshmem_team_my_pe(team) == my_index);
  CHECK(nvshmem_team_n_pes(NVSHMEM_TEAM_INVALID) == -1 && nvshmem_team_my_pe(NVSHMEM_TEAM_INVALID) == -1);
  CHECK(nvshmem_team_translate_pe(team, size, NVSHMEM_TEAM_WORLD) == -1);
  for (int other = 0, index = 0; other < pes; other++) {
    const bool is_member = index < size && members[index] == other;
    CHECK(nvshmem_team_translate_pe(NVSHMEM_TEAM_WORLD, other, team) == (is_member ? index : -1));
    if (is_member) CHECK(nvshmem_team_translate_pe(team, index++, NVSHMEM_TEAM_WORLD) == other);
    const int *there = static_cast<int *>(nvshmem_ptr(word, other));
    const bool shares = nvshmem_team_translate_pe(NVSHMEM_TEAM_WORLD, other, NVSHMEM_TEAM_SHARED) >= 0;
    CHECK(there ? *there == other : !shares);
  }
  CHECK(nvshmem_ptr(word, pe) == word && !nvshmem_ptr(word, pes) && !nvshmem_ptr(members, pe));
}

static void queries() {
  Buffer<int> members(n_pes, kGlobal), word(1);
  word.write({me});
  settle();
  for_each([&](const Team &team) {
    members.write(team.members);
    ask<<<1, 1>>>(team.handle, team.members.size(), team.my_index, members, me, n_pes, word);
  });
}

// Each thread puts, with no quiet, to a different member, and one gets: the barrier must complete all.
// Then each stores to its own PE, which the sync must publish.
template <Scope S>
__global__ void meet(nvshmem_team_t team, int *boxes, int *own, const int *identity, int first, int rounds) {
  const Party<S> party;
  const int size = nvshmem_team_n_pes(team), index = nvshmem_team_my_pe(team);
  const auto member = [=](int i) { return nvshmem_team_translate_pe(team, i, NVSHMEM_TEAM_WORLD); };
  const int last_first = party.size - 1 - party.rank;
  for (int round = first; round < first + rounds; round++) {
    for (int i = last_first; i < size; i += party.size) nvshmem_int_p(boxes + index, round, member(i));
    if (last_first == 0) *own = -round;
    if (last_first == 0) nvshmem_int_get_nbi(own + 1, identity, 1, member(round % size));
    SCOPED(S, barrier, team);
    for (int i = last_first; i < size; i += party.size) CHECK(boxes[i] == round);
    if (party.rank == 0) CHECK(own[1] == member(round % size) + 1);
    if (last_first == 0) *own = round;
    SCOPED(S, team_sync, team);
    if (party.rank == 0) CHECK(nvshmem_int_g(own, member((index + 1) % size)) == round);
    SCOPED(S, team_sync, team);
  }
}

// PEs use different scopes in one barrier.
static void barriers() {
  Buffer<int> boxes(3 * n_pes), own(3 * 2), identity(1);
  identity.write({me + 1});
  settle();
  for_each([&](const Team &team) {
    const int rounds = quick ? 1 : 3, slot = team.handle == NVSHMEM_TEAM_WORLD ? 0 : team.handle == NVSHMEMX_TEAM_NODE ? 1 : 2;
    for (int turn = 0; turn < 3; turn++) {
      const Scope scope = Scope((turn + me) % 3);
      const auto kernel = scope == kThread ? meet<kThread> : scope == kWarp ? meet<kWarp> : meet<kBlock>;
      kernel<<<1, group_shape(scope)>>>(team.handle, boxes + slot * n_pes, own + 2 * slot, identity,
                                        1 + turn * rounds, rounds);
    }
  });
}

// CUDA lets cudaMemset return early, but programs follow it with a barrier and nothing else.
static void barrier_after_memset() {
  Buffer<> bytes(64);
  for (int round = 1; round <= 8; round++) {
    CUDA(cudaMemset(bytes, round, 64));
    nvshmem_barrier_all();
    const int found = nvshmem_uchar_g(bytes + 63, pe_after(me, 1, n_pes));
    if (found != round) fail("the next PE's memory holds %d, not %d", found, round);
    nvshmem_barrier_all();
  }
}

}  // namespace teams
