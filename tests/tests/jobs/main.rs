//! Whole-job tests, one module to a topic. They are one binary, since each binary costs a link.

mod command;
mod device;
mod emulator;
mod rust;
