//! The interpreter, through its public interface, on PTX written by hand.

mod arithmetic;
mod faults;
mod modules;
mod ordering;
mod rig;
mod threads;
