//! Peers reached over TCP, with the target's CPU doing the work.
//!
//! Two PEs share one connection, which the first request between them opens. Aligned words are
//! written whole, except in the body of a payload of 16 KiB or more, which the kernel copies
//! straight into place.

mod acceptor;
mod burst;
mod engine;
mod explain;
mod frame;
mod link;
mod outbox;
mod path_test;
mod peer;
mod progress;
mod requests;
mod session;
mod socket;
mod splice;
mod stream;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::engine::Engine;
use self::explain::Names;
use self::link::{MOST_BUFFERED, TcpLink, TcpNic};
use self::path_test::TEST_LEN;
use self::peer::Dialler;
use self::progress::Progress;
use self::session::{Completions, SessionContext};
use self::socket::{Socket, SocketSet};
use crate::shm::{Mappings, ShmLink};
use crate::{
    BUFFERS, Backing, Connected, Error, Exchange, Needs, Nic, Piece, Registered, Transport,
    Unusable,
};

/// It has no `Debug`, so that the secret cannot reach a log.
#[derive(Clone)]
pub struct Config {
    /// The only address to listen on.
    pub address: IpAddr,
    /// Equal on all PEs. A connection that does not show it is dropped.
    pub secret: [u8; 32],
    /// How long work may wait with no byte moving. `None` is for ever.
    pub timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    address: SocketAddr,
    links: usize,
}

impl Transport for Config {
    fn open(
        &self,
        job: &dyn Exchange,
        needs: &Needs,
    ) -> Result<Result<Connected, Unusable>, Error> {
        connect(job, self.clone(), needs).map(Ok)
    }
}

/// Starts the transport on every PE. Only host memory is served, and only it may be the local
/// side of a request.
///
/// On one host this costs one exchange and opens no connection. Between hosts, each PE also
/// tests its path to one PE of the next host.
fn connect(exchange: &dyn Exchange, config: Config, needs: &Needs) -> Result<Connected, Error> {
    let (me, links, sink) = (exchange.pe(), needs.links, needs.on_failure.clone());
    let sockets = SocketSet::new().map_err(|errno| out_of_resources(errno.into()))?;
    let (listener, address) =
        Socket::listen(config.address, &sockets).map_err(|cause| Error::Failed {
            operation: format!("listening for tcp on {}", config.address),
            cause: cause.to_string(),
            remedy: "Check that this host has that address, and the limit on open files".into(),
        })?;
    let records = exchange.gather("tcp addresses", &Record { address, links })?;

    // Start-up has one more link for the path test.
    let completions: Vec<_> = (0..=links).map(|_| Completions::default()).collect();
    let all_links = 1 + links + records.iter().map(|r| r.links).max().unwrap_or(0);
    let context = SessionContext::new(completions.clone(), all_links * MOST_BUFFERED);
    let names = Names {
        hosts: (0..exchange.n_pes())
            .map(|pe| exchange.host_name(pe).into())
            .collect(),
        regions: Default::default(),
    };
    let dialler = Dialler {
        me,
        config,
        addresses: records.iter().map(|record| record.address).collect(),
        sockets: sockets.clone(),
    };
    let engine = Engine::new(listener, dialler, context, names);
    let progress = Arc::new(Progress::start(engine, sockets, sink).map_err(out_of_resources)?);
    let tcp = Arc::new(TcpNic {
        progress: progress.clone(),
        pieces: Mappings::new(1),
        description: format!("tcp from {address}, connecting on first use"),
    });
    let link = |index: usize| {
        let own_memory = ShmLink::new(&tcp.pieces);
        TcpLink::new(
            progress.clone(),
            index,
            me,
            own_memory,
            completions[index].clone(),
        )
    };

    let nic: Arc<dyn Nic> = tcp.clone();
    if let Some(partner) = path_test::partner(exchange) {
        let target = (progress.shared).with_engine(|engine| engine.test_buffer(TEST_LEN));
        let piece = Piece::buffer("test buffer", target, TEST_LEN as u64, Backing::Host);
        let piece = Piece {
            offset: Some(0),
            ..piece
        };
        // SAFETY: the engine owns the buffer.
        let _served = unsafe { Registered::new(&nic, &piece) }?;
        exchange.all_gather("tcp serving", Vec::new())?;
        path_test::run(exchange, link(links), partner, BUFFERS)?;
        exchange.all_gather("tcp path test", Vec::new())?;
    }
    let links = (0..links).map(|index| Box::new(link(index)) as _).collect();
    Ok(Connected { nic, links })
}

fn out_of_resources(cause: std::io::Error) -> Error {
    Error::Failed {
        operation: "starting the tcp progress thread".into(),
        cause: cause.to_string(),
        remedy: "Each PE needs a thread and two descriptors (ulimit -n) for it".into(),
    }
}
