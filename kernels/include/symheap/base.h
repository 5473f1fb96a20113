/* What every public header needs from the language. */
#ifndef SYMHEAP_BASE_H
#define SYMHEAP_BASE_H

#ifdef __has_include
#define SYMHEAP_HAS_INCLUDE(header) __has_include(header)
#else
#define SYMHEAP_HAS_INCLUDE(header) 0
#endif

#ifndef __CUDACC_RTC__
#include <stddef.h>
#include <stdint.h>
#elif SYMHEAP_HAS_INCLUDE(<cuda/std/cstdint>)
#include <cuda/std/cstdint>
#else
/* NVRTC has no stdint.h. These agree with libcu++, which the program may include as well. */
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
#endif

/* Programs wrap C headers in extern "C", which would forbid overloads and templates. */
#ifdef __cplusplus
#define SYMHEAP_BEGIN extern "C++" {
#define SYMHEAP_END }
#else
#define SYMHEAP_BEGIN
#define SYMHEAP_END
#endif

#ifdef __CUDACC__
SYMHEAP_BEGIN
#include "device.cuh"
SYMHEAP_END
#endif

#endif
