# No version is refused: a function that symheap lacks fails at compile time, by name.
set(PACKAGE_VERSION 3.2.5)
set(PACKAGE_VERSION_COMPATIBLE TRUE)
