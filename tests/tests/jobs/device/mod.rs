//! The device library: what it compiles to, and what it does on the emulator.

mod generated;
