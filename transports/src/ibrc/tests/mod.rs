mod choice;
mod data;
mod fake;
mod fork;
mod soft_roce;
mod startup;

use fake::{DEVICE_BIT, Fabric, LIBRARY, Nic};

use super::choice::choose_with;
use super::{Choice, Config, Domain, Unusable};
use crate::testing::{SCRATCH, ThreadExchange, run_job};
use crate::{Connected, Error, Exchange, FailureSink, Memory, Region};

/// Runs as many PEs on each host of `fabric`.
fn on_hosts<T: Send>(
    fabric: &Fabric,
    per_host: u32,
    body: impl Fn(ThreadExchange) -> T + Sync,
) -> Vec<T> {
    run_job(fabric.n_hosts() * per_host, |mut exchange| {
        exchange.hosts = (0..exchange.n_pes()).map(|pe| pe / per_host).collect();
        fabric.enter(exchange.pe() / per_host);
        body(exchange)
    })
}

fn choose(exchange: &dyn Exchange, config: &Config) -> Result<Choice, Unusable> {
    choose_with(Ok(&LIBRARY), exchange, config, &[]).unwrap()
}

fn connect_choice(
    choice: Choice,
    exchange: &dyn Exchange,
    regions: Vec<Region>,
    links: usize,
    sink: FailureSink,
) -> Result<Connected, Error> {
    let mut domain = Domain::open(choice)?;
    regions.into_iter().try_for_each(|it| domain.register(it))?;
    domain.connect(exchange, links, sink)
}

fn connect(
    exchange: &dyn Exchange,
    regions: Vec<Region>,
    links: usize,
    sink: FailureSink,
) -> Result<Connected, Error> {
    let choice = choose(exchange, &Config::default()).unwrap();
    connect_choice(choice, exchange, regions, links, sink)
}

/// Passes the symmetric regions off as device memory, at addresses with `tag` set.
fn as_device_memory(mut regions: Vec<Region>, tag: u64) -> Vec<Region> {
    for (_, region) in (0..).zip(&mut regions).filter(|(id, _)| *id != SCRATCH) {
        region.memory = Memory::Peer;
        region.address |= tag;
    }
    regions
}

#[track_caller]
fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "no {part:?} in: {message}");
    }
}
