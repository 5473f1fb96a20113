//! Whole-job tests of symheap.
