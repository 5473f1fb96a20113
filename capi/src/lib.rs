//! libsymheap.so, the C interface of symheap.
