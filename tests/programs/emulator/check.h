// What the emulator's test programs share. Each runs the scenario that its argument names.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                     \
    do {                                                                     \
        if (!(condition)) {                                                  \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                         \
        }                                                                    \
    } while (0)

#define OK(call) CHECK((call) == 0)

#define SCENARIO(name)                             \
    if (argc > 1 && strcmp(argv[1], #name) == 0) { \
        name();                                    \
        puts(#name " ok");                         \
        return 0;                                  \
    }
