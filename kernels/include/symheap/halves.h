/* Defines SYMHEAP_HAS_HALVES where CUDA's half and bfloat16 exist: in C++, given a toolkit. */
#ifndef SYMHEAP_HALVES_H
#define SYMHEAP_HALVES_H

#include "base.h"

#if defined(__cplusplus) && SYMHEAP_HAS_INCLUDE(<cuda_fp16.h>) && SYMHEAP_HAS_INCLUDE(<cuda_bf16.h>)
SYMHEAP_BEGIN
#include <cuda_bf16.h>
#include <cuda_fp16.h>
SYMHEAP_END
#define SYMHEAP_HAS_HALVES 1
#endif

#endif
