// Reductions. The order in which an element's contributions meet depends only on the team and the
// count, so floating-point results have the same bits on every PE, on every path and in every run.
//
// A `Fold` is called as fold(out, a, b, bytes) by the whole group, and combines two arrays.
#pragma once

#include "arithmetic.cuh"
#include "collectives.cuh"

namespace symheap {
namespace device {

template <Scope S, class T>
SYMHEAP_FAST void fold_elements(ReduceOp op, char *out, const char *a, const char *b, u64 start, u64 bytes) {
#pragma unroll 1
  for (u64 i = start + Group<S>::rank() * sizeof(T); i < bytes; i += Group<S>::size() * sizeof(T)) {
    *reinterpret_cast<T *>(out + i) =
        combine(op, *reinterpret_cast<const T *>(a + i), *reinterpret_cast<const T *>(b + i));
  }
}

// Works on 16 bytes at a time where the arrays allow. The operator is a value: as a template
// parameter it made every file that includes shmem.h instantiate hundreds of reductions.
template <Scope S, class T>
struct WideFold {
  ReduceOp op;

  static constexpr u32 kLanes = sizeof(Wide) / sizeof(T);
  struct alignas(sizeof(Wide)) Pack { T lanes[kLanes]; };

  SYMHEAP_FAST void operator()(char *out, const char *a, const char *b, u64 bytes) const {
    const bool aligned = (address_of(out) | address_of(a) | address_of(b)) % sizeof(Pack) == 0;
    const u64 packs = aligned ? bytes / sizeof(Pack) : 0;
#pragma unroll 1
    for (u64 i = Group<S>::rank(); i < packs; i += Group<S>::size()) {
      Pack left = reinterpret_cast<const Pack *>(a)[i];
      const Pack right = reinterpret_cast<const Pack *>(b)[i];
#pragma unroll
      for (u32 k = 0; k < kLanes; k++) left.lanes[k] = combine(op, left.lanes[k], right.lanes[k]);
      reinterpret_cast<Pack *>(out)[i] = left;
    }
    fold_elements<S, T>(op, out, a, b, packs * sizeof(Pack), bytes);
  }
};

template <Scope S>
SYMHEAP_SLOW void copy_own(char *dest, const char *source, u64 bytes) {
  if (dest != source) copy<S, Source::Private, 1>(dest, source, bytes);
  Group<S>::sync();
}

// Every member sends every member the bytes at `source + i * step`, and folds them in team order.
template <Scope S, class Fold>
SYMHEAP_FAST void reduce_in_inbox(const char *call, int team, char *dest, const char *source, u64 step,
                                  u64 bytes, Fold fold) {
  const Team &row = team_row(team);
  char *inbox = next_inbox(team);
  deliver_to_all<S>(row, inbox + bytes * row.my_index, source, step, bytes);
  complete_and_meet<S>(call, team);
#pragma unroll 1
  for (int index = 1; index < row.size; index++) {
    fold(dest, index == 1 ? inbox : dest, inbox + bytes * index, bytes);
    Group<S>::sync();
  }
}

// Folds every member's `source` into this PE's `out`. This PE's own comes first, so the two may be
// the same array.
template <Scope S, class Fold>
SYMHEAP_FAST void fold_members(int team, char *out, const char *source, u64 bytes, Fold fold) {
  const Team &row = team_row(team);
  char *tile = reinterpret_cast<char *>(team_area(team)->tile);
#pragma unroll 1
  for (int k = 1; k < row.size; k++) {
    const int pe = member_pe(row, index_after_me(row, k));
    const u64 heap = mapped_heap(pe);
#pragma unroll 1
    for (u64 done = 0; done < bytes;) {
      const u64 piece = heap ? bytes : lesser(bytes - done, kTileBytes);
      const u64 target = local_offset(source) + done;
      if (!heap) {
        if (is_leader<S>()) get_into_heap(tile, target, piece, pe, Mode::Blocking);
        Group<S>::sync();
      }
      fold(out + done, (k == 1 ? source : out) + done, heap ? at(heap + target) : tile, piece);
      Group<S>::sync();
      done += piece;
    }
  }
}

// With `scatter`, member i gets the reduction of the i-th `bytes` of the sources. Without, each
// member reduces one slice and hands it round. Either way only member i reads part i of a source.
template <Scope S, class Fold>
SYMHEAP_SLOW void reduce_bytes(const char *call, int team, char *dest, char *source, u64 bytes,
                               bool scatter, Fold fold) {
  const Team &row = team_row(team);
  Group<S>::sync();
  if (row.size == 1) return copy_own<S>(dest, source, bytes);
  if (bytes <= u32(kInboxBytes) / u32(row.size)) {
    return reduce_in_inbox<S>(call, team, dest, source, scatter ? bytes : 0, bytes, fold);
  }
  const Slice mine(bytes, row.size, row.my_index);
  char *part = source + (scatter ? bytes * row.my_index : mine.start);
  // In place, a scatter's `dest` is part 0, which member 0 is still reading.
  char *out = !scatter ? dest + mine.start : dest == source ? part : dest;
  meet<S>(call, team);
  fold_members<S>(team, out, part, scatter ? bytes : mine.bytes, fold);
  if (!scatter) deliver_to_all<S>(row, out, out, 0, mine.bytes);
  complete_and_meet<S>(call, team);
  if (scatter) copy_own<S>(dest, out, bytes);
}

template <Scope S, class Fold>
SYMHEAP_FAST void reduce_with(const char *call, int team, void *dest, const void *source, u64 count,
                              u64 size, bool scatter, Fold fold) {
  const Team &row = check_team(call, team);
  const u64 to = check_words(call, dest, size, count);
  const u64 from = check_words(call, source, size, total_bytes(count, scatter ? row.size : 1));
  reduce_bytes<S>(call, team, in_heap(to), in_heap(from), count * size, scatter, fold);
}

template <Scope S, class T>
SYMHEAP_FAST void reduce(const char *call, ReduceOp op, int team, T *dest, const T *source, size_t count) {
  reduce_with<S>(call, team, dest, source, count, sizeof(T), false,
                 WideFold<S, typename Arithmetic<T>::type>{op});
}

template <Scope S, class T>
SYMHEAP_FAST void reducescatter(const char *call, ReduceOp op, int team, T *dest, const T *source, size_t count) {
  reduce_with<S>(call, team, dest, source, count, sizeof(T), true,
                 WideFold<S, typename Arithmetic<T>::type>{op});
}

}  // namespace device
}  // namespace symheap
