//! Sets up, builds, tests and packs symheap.

fn main() {}
