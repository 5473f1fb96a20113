use std::net::Ipv4Addr;
use std::time::Duration;

use super::{Config, connect};
use crate::testing::conformance;

const SECRET: [u8; 32] = [0x5e; 32];

fn config(timeout: Option<Duration>) -> Config {
    Config {
        address: Ipv4Addr::LOCALHOST.into(),
        secret: SECRET,
        timeout,
    }
}

#[test]
fn conforms() {
    conformance::check(8, &|exchange, regions, links, sink| {
        connect(exchange, config(None), regions, links, sink)
    });
}
