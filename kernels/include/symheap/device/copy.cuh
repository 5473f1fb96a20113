// Copying by loads and stores, shared out among a group. Nothing here synchronises the group.
#pragma once

#include "group.cuh"
#include "memory.cuh"

namespace symheap {
namespace device {

// A shared source is global memory that others write: it is read past this SM's cache.
enum class Source { Private, Shared };

template <Source kSource, class Word>
SYMHEAP_FAST Word load_word(const Word *from) {
  return kSource == Source::Shared ? load_relaxed(from) : *from;
}

// Issues kDepth loads before the first store, to cover the latency of the link.
template <Scope S, Source kSource, class Word, u32 kDepth>
SYMHEAP_FAST void copy_words(char *to, const char *from, u32 start, u32 end) {
  const u32 step = Group<S>::size() * u32(sizeof(Word));
  u32 offset = start + Group<S>::rank() * u32(sizeof(Word));
  if (kDepth > 1) {
#pragma unroll 1
    for (; offset + (kDepth - 1) * step < end; offset += kDepth * step) {
      Word words[kDepth];
#pragma unroll
      for (u32 i = 0; i < kDepth; i++) {
        words[i] = load_word<kSource>(reinterpret_cast<const Word *>(from + (offset + i * step)));
      }
#pragma unroll
      for (u32 i = 0; i < kDepth; i++) *reinterpret_cast<Word *>(to + (offset + i * step)) = words[i];
    }
  }
#pragma unroll 1
  for (; offset < end; offset += step) {
    *reinterpret_cast<Word *>(to + offset) =
        load_word<kSource>(reinterpret_cast<const Word *>(from + offset));
  }
}

// Each pass uses the widest word that both addresses allow, so no aligned element of up to 8 bytes
// is split between stores. Counting in 32 bits saves registers.
template <Scope S, Source kSource, u32 kDepth>
SYMHEAP_FAST void copy_short(char *to, const char *from, u32 bytes) {
  fence_compiler();  // The words' types are not the caller's.
#pragma unroll 1
  for (u32 start = 0, end; start < bytes; start = end) {
    const u32 to_low = u32(address_of(to)) + start, from_low = u32(address_of(from)) + start;
    const u32 limits = to_low | from_low | 16 | 1u << (31 - __clz(bytes - start));
    const u32 width = limits & (0 - limits);
    // Where one word brings both addresses to a wider boundary, take only that word.
    end = start + (to_low & from_low & width & 15 ? width : (bytes - start) & (0 - width));
    if (width == 16) copy_words<S, kSource, Wide, kDepth>(to, from, start, end);
    else if (width == 8) copy_words<S, kSource, u64, 1>(to, from, start, end);
    else if (width == 4) copy_words<S, kSource, u32, 1>(to, from, start, end);
    else if (width == 2) copy_words<S, kSource, u16, 1>(to, from, start, end);
    else copy_words<S, kSource, u8, 1>(to, from, start, end);
  }
  fence_compiler();
}

template <Scope S, Source kSource, u32 kDepth = (S == Scope::Thread ? 2 : 4)>
SYMHEAP_FAST void copy(char *to, const char *from, u64 bytes) {
  constexpr u32 kLongest = 1u << 30;
#pragma unroll 1
  for (;; to += kLongest, from += kLongest, bytes -= kLongest) {
    copy_short<S, kSource, kDepth>(to, from, u32(lesser(bytes, kLongest)));
    if (bytes <= kLongest) return;
  }
}

}  // namespace device
}  // namespace symheap
