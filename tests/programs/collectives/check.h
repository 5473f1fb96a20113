/* Ends the job, saying where, unless a condition holds. */
#pragma once

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                      \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            fprintf(stderr, "PE %d: %s:%d: %s\n", shmem_my_pe(), __FILE__, __LINE__, #condition); \
            shmem_global_exit(1);                                                             \
        }                                                                                     \
    } while (0)

#define LENGTH(array) (sizeof(array) / sizeof *(array))
