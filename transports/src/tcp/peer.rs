//! The one connection to one other PE: dialling, carrying a session, and ending.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use symheap_process::handshake::Hello;
use symheap_process::secret::{Secret, Tag};

use super::Config;
use super::acceptor::Member;
use super::frame::Frame;
use super::session::{Inbox, Session, SessionContext};
use super::socket::{Socket, SocketSet, Token};
use super::stream::Fault;

/// What it takes to call another PE.
pub struct Dialler {
    pub me: u32,
    pub config: Config,
    pub addresses: Vec<SocketAddr>,
    pub sockets: Arc<SocketSet>,
}

impl Dialler {
    pub fn secret(&self) -> Secret {
        Secret(self.config.secret)
    }
}

/// The caller's side of the handshake.
#[derive(Default)]
struct Handshake {
    /// Sent once the challenge has come.
    hello: Option<Hello>,
    /// The challenge, and after the hello the welcome.
    incoming: Tag,
    received: usize,
}

/// No frame is sent before the welcome, so until then a connection can be dropped or replaced
/// and nothing is lost.
enum Connection {
    /// To be dialled at the next tick.
    Down,
    Dialling {
        socket: Socket,
        handshake: Handshake,
    },
    Open(Socket),
}

pub struct Peer {
    pe: u32,
    connection: Connection,
    pub session: Session,
    /// Why the last attempt to dial failed.
    dial_error: Option<Fault>,
    /// For how long work has been waiting with no byte moving.
    stalled: Option<Duration>,
    /// The bytes that the kernel had taken and not delivered at the last tick. The maximum, if it
    /// has taken more since.
    undelivered: usize,
}

impl Peer {
    pub fn new(pe: u32) -> Self {
        Self {
            pe,
            connection: Connection::Down,
            session: Session::default(),
            dial_error: None,
            stalled: None,
            undelivered: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.connection, Connection::Open(_))
    }

    pub fn dial(&mut self, dialler: &Dialler) -> Result<(), Fault> {
        match Socket::dial(
            dialler.addresses[self.pe as usize],
            &dialler.sockets,
            Token::Peer(self.pe),
        ) {
            Ok(socket) => {
                self.connection = Connection::Dialling {
                    socket,
                    handshake: Handshake::default(),
                };
                Ok(())
            }
            Err(errno) => self.end_attempt(Fault::Os(errno)),
        }
    }

    /// Ends an attempt to dial. There will be another unless waiting cannot help.
    fn end_attempt(&mut self, fault: Fault) -> Result<(), Fault> {
        (self.connection, self.dial_error) = (Connection::Down, Some(fault));
        match fault {
            Fault::Os(Errno::ECONNREFUSED | Errno::EMFILE) | Fault::Garbled(_) => Err(fault),
            _ => Ok(()),
        }
    }

    fn continue_handshake(&mut self, dialler: &Dialler) -> Result<(), Fault> {
        let Connection::Dialling { socket, handshake } = &mut self.connection else {
            return Ok(());
        };
        handshake.received += socket.read(&mut handshake.incoming[handshake.received..])?;
        if handshake.received < size_of::<Tag>() {
            return Ok(());
        }
        let Some(hello) = &handshake.hello else {
            let hello = Hello::new(&dialler.secret(), &handshake.incoming, dialler.me, self.pe);
            let hello = hello.map_err(|_| Fault::Os(Errno::last()))?;
            // A new socket has room for it.
            if socket.write(&hello.0)? < Hello::LEN {
                return Err(Fault::Os(Errno::ENOBUFS));
            }
            (handshake.hello, handshake.received) = (Some(hello), 0);
            return Ok(());
        };
        if !hello.is_welcomed_by(&dialler.secret(), &handshake.incoming) {
            return Err(Fault::Garbled("no proof that it belongs to this job"));
        }
        if let Connection::Dialling { socket, .. } =
            std::mem::replace(&mut self.connection, Connection::Down)
        {
            self.connection = Connection::Open(socket);
        }
        Ok(())
    }

    /// Takes a connection that this peer has dialled, unless there is a better one. When two
    /// PEs dial each other at once, both keep the connection that the lower one made.
    pub fn adopt(&mut self, member: Member, me: u32) -> Result<(), Fault> {
        let Member {
            mut socket,
            welcome,
            ..
        } = member;
        if self.is_open() || matches!(self.connection, Connection::Dialling { .. } if me < self.pe)
        {
            return Ok(());
        }
        let watched = socket.watch(Token::Peer(self.pe), true, false);
        if watched.is_ok() && socket.write(&welcome) == Ok(welcome.len()) {
            self.connection = Connection::Open(socket);
        }
        self.flush()
    }

    /// Does what an event on the socket allows. True if anything came.
    pub fn advance(
        &mut self,
        readable: bool,
        dialler: &Dialler,
        inbox: &mut Inbox,
        context: &SessionContext,
    ) -> Result<bool, Fault> {
        let mut received = 0;
        match &mut self.connection {
            Connection::Open(socket) if readable => {
                received = self.session.receive(socket, inbox, context)?;
                if received > 0 {
                    self.stalled = None;
                }
            }
            Connection::Dialling { .. } => self
                .continue_handshake(dialler)
                .or_else(|fault| self.end_attempt(fault))?,
            _ => {}
        }
        self.flush().map(|()| received > 0)
    }

    pub fn flush(&mut self) -> Result<(), Fault> {
        let Connection::Open(socket) = &mut self.connection else {
            return Ok(());
        };
        if self.session.outbox.flush(socket)? > 0 {
            (self.stalled, self.undelivered) = (None, usize::MAX);
        }
        socket.watch(Token::Peer(self.pe), true, !self.session.outbox.is_empty())
    }

    /// Times a stall here, and not with `TCP_USER_TIMEOUT`, which runs on while a job is suspended.
    pub fn tick(&mut self, elapsed: Duration, dialler: &Dialler) -> Result<(), Fault> {
        if let (Connection::Open(socket), before @ 1..) = (&self.connection, self.undelivered) {
            self.undelivered = socket.undelivered();
            if self.undelivered < before {
                self.stalled = None;
            }
        }
        if self.undelivered == 0
            && self.session.outbox.is_empty()
            && !self.session.requests.awaits_reply()
        {
            self.stalled = None;
            return Ok(());
        }
        // The work may have begun at the very end of the first interval, so that one is free.
        let stalled = self
            .stalled
            .map_or(Duration::ZERO, |so_far| so_far + elapsed);
        self.stalled = Some(stalled);
        let timeout = dialler.config.timeout;
        if timeout.is_some_and(|timeout| stalled >= timeout) {
            let dial_error = self.dial_error.filter(|_| !self.is_open());
            return Err(dial_error.unwrap_or(Fault::Silent));
        }
        match self.connection {
            Connection::Down => self.dial(dialler),
            _ => Ok(()),
        }
    }

    /// Reads what is left after `fault`, and gives the most exact cause. A send fails once the peer has
    /// closed, while its goodbye or its refusal may still be waiting to be read.
    pub fn final_cause(
        &mut self,
        fault: Fault,
        inbox: &mut Inbox,
        context: &SessionContext,
    ) -> Fault {
        let Connection::Open(socket) = &mut self.connection else {
            return fault;
        };
        match fault {
            Fault::Os(Errno::EPIPE | Errno::ECONNRESET) => loop {
                match self.session.receive(socket, inbox, context) {
                    Ok(0) | Err(Fault::Closed | Fault::Os(_)) => return fault,
                    Ok(_) => {}
                    Err(cause) => return cause,
                }
            },
            // A refusal may be waiting to go.
            Fault::Garbled(_) => drop(self.session.outbox.flush(socket)),
            _ => {}
        }
        fault
    }

    /// Says goodbye if the socket takes it at once.
    pub fn leave(&mut self) {
        self.session.outbox.push(Frame::Goodbye);
        let _ = self.flush();
    }
}
