//! Listening sockets. Any thread may bind one; a background thread then accepts on it.

use std::io;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use serde::{Deserialize, Serialize};

use super::{Address, Stream};
use crate::fork::Private;

/// Where a PE listens for other hosts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub address: Address,
    pub port: u16,
}

pub(crate) enum Listener {
    Local(Private<UnixListener>),
    Remote(Private<TcpListener>),
}

impl Listener {
    pub fn local(name: &str) -> Result<Self, String> {
        let bind = || {
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(Self::Local(Private::new(listener)))
        };
        bind().map_err(|error| format!("cannot listen on a local socket: {error}"))
    }

    /// Port 0 takes any free one.
    pub fn remote(Endpoint { address, port }: Endpoint) -> io::Result<(Self, Endpoint)> {
        let listener = TcpListener::bind((address.ip, port))?;
        listener.set_nonblocking(true)?;
        let endpoint = Endpoint {
            address,
            port: listener.local_addr()?.port(),
        };
        Ok((Self::Remote(Private::new(listener)), endpoint))
    }

    /// Listens on each of `addresses` that can be bound, as a tentative IPv6 address cannot.
    pub fn remote_on_each(addresses: &[Address]) -> Result<(Vec<Self>, Vec<Endpoint>), String> {
        let mut bound = Vec::new();
        let mut errors = Vec::new();
        for &address in addresses {
            match Self::remote(Endpoint { address, port: 0 }) {
                Ok(listener) => bound.push(listener),
                Err(error) => errors.push(format!("{}: {error}", address.ip)),
            }
        }
        if bound.is_empty() {
            return Err(format!("cannot listen on {}", errors.join("; ")));
        }
        Ok(bound.into_iter().unzip())
    }

    /// Moves the socket to the current runtime.
    pub(super) fn start(self) -> io::Result<Accepting> {
        Ok(match self {
            Self::Local(it) => Accepting::Local(Private::new(it.try_clone()?.try_into()?)),
            Self::Remote(it) => Accepting::Remote(Private::new(it.try_clone()?.try_into()?)),
        })
    }
}

pub(super) enum Accepting {
    Local(Private<tokio::net::UnixListener>),
    Remote(Private<tokio::net::TcpListener>),
}

impl Accepting {
    pub async fn accept(&self) -> io::Result<Stream> {
        match self {
            Self::Local(listener) => Ok(Stream::Local(Private::new(listener.accept().await?.0))),
            Self::Remote(listener) => Stream::remote(listener.accept().await?.0),
        }
    }
}
