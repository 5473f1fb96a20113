//! The symheap command.

fn main() {}
