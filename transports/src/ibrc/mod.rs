//! Reliable connections over InfiniBand and RoCE, through libibverbs.
//!
//! Start-up has three steps: [`choose`] a port for every PE, [`Domain::open`] it and register
//! memory, then [`Domain::connect`]. The parts of the first step, [`survey`], [`Offer::new`] and
//! [`plan`], also work alone.

mod choice;
mod config;
mod data;
mod startup;
#[cfg(test)]
mod tests;
mod verbs;

pub use choice::{
    Assignment, Capabilities, Choice, Distance, Gid, GidKind, LinkLayer, Offer, PciPlace, Port,
    PortFilter, PortState, Survey, Unusable, choose, plan, survey,
};
pub use config::Config;
pub use startup::Domain;
