//! The one connection to one other PE: dialling, carrying a session, and ending.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::Epoll;

use super::Config;
use super::frame::{self, Frame, WELCOME};
use super::session::{Home, Inbox, Session};
use super::socket::{Socket, Token};
use super::wire::Fault;

/// What it takes to call another PE.
pub struct Dialler {
    pub me: u32,
    pub config: Config,
    pub addresses: Vec<SocketAddr>,
    pub epoll: Arc<Epoll>,
}

/// No frame is sent before the welcome, so until then a connection can be dropped or replaced
/// and nothing is lost.
enum Line {
    /// To be dialled at the next tick.
    Down,
    Dialling {
        socket: Socket,
        hello_sent: usize,
    },
    Open(Socket),
}

pub struct Peer {
    pe: u32,
    line: Line,
    pub session: Session,
    /// Why the last attempt to dial failed.
    setback: Option<Fault>,
    /// For how long work has been waiting with no byte moving.
    stalled: Option<Duration>,
}

impl Peer {
    pub fn new(pe: u32) -> Self {
        Self {
            pe,
            line: Line::Down,
            session: Session::default(),
            setback: None,
            stalled: None,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.line, Line::Open(_))
    }

    pub fn dial(&mut self, dialler: &Dialler) -> Result<(), Fault> {
        let (address, timeout) = (dialler.addresses[self.pe as usize], dialler.config.timeout);
        match Socket::dial(address, timeout, &dialler.epoll, Token::Peer(self.pe)) {
            Ok(socket) => {
                self.line = Line::Dialling {
                    socket,
                    hello_sent: 0,
                };
                self.greet(dialler).or_else(|fault| self.hang_up(fault))
            }
            Err(errno) => self.hang_up(Fault::Os(errno)),
        }
    }

    /// Ends an attempt to dial. There will be another unless waiting cannot help.
    fn hang_up(&mut self, fault: Fault) -> Result<(), Fault> {
        (self.line, self.setback) = (Line::Down, Some(fault));
        match fault {
            Fault::Os(Errno::ECONNREFUSED | Errno::EMFILE) | Fault::Garbled(_) => Err(fault),
            _ => Ok(()),
        }
    }

    fn greet(&mut self, dialler: &Dialler) -> Result<(), Fault> {
        let Line::Dialling { socket, hello_sent } = &mut self.line else {
            return Ok(());
        };
        let hello = frame::hello(&dialler.config.secret, dialler.me, self.pe);
        if *hello_sent < hello.len() {
            *hello_sent += socket.write(&hello[*hello_sent..])?;
            return socket.watch(Token::Peer(self.pe), true, *hello_sent < hello.len());
        }
        let mut answer = [0];
        if socket.read(&mut answer)? == 0 {
            return Ok(());
        }
        if answer != [WELCOME] {
            return Err(Fault::Garbled("something other than a welcome"));
        }
        if let Line::Dialling { socket, .. } = std::mem::replace(&mut self.line, Line::Down) {
            self.line = Line::Open(socket);
        }
        Ok(())
    }

    /// Takes a connection that this peer has dialled, unless there is a better one. When two
    /// PEs dial each other at once, both keep the connection that the lower one made.
    pub fn adopt(&mut self, mut socket: Socket, me: u32) -> Result<(), Fault> {
        if self.is_open() || matches!(self.line, Line::Dialling { .. } if me < self.pe) {
            return Ok(());
        }
        let watched = socket.watch(Token::Peer(self.pe), true, false);
        if watched.is_ok() && socket.write(&[WELCOME]) == Ok(1) {
            self.line = Line::Open(socket);
        }
        self.flush()
    }

    /// Does what an event on the socket allows. True if anything came.
    pub fn advance(
        &mut self,
        readable: bool,
        dialler: &Dialler,
        inbox: &mut Inbox,
        home: &Home,
    ) -> Result<bool, Fault> {
        let mut received = 0;
        match &mut self.line {
            Line::Open(socket) if readable => {
                received = self.session.receive(socket, inbox, home)?;
                if received > 0 {
                    self.stalled = None;
                }
            }
            Line::Dialling { .. } => self.greet(dialler).or_else(|fault| self.hang_up(fault))?,
            _ => {}
        }
        self.flush().map(|()| received > 0)
    }

    pub fn flush(&mut self) -> Result<(), Fault> {
        let Line::Open(socket) = &mut self.line else {
            return Ok(());
        };
        if self.session.outbox.flush(socket)? > 0 {
            self.stalled = None;
        }
        socket.watch(Token::Peer(self.pe), true, !self.session.outbox.is_empty())
    }

    pub fn tick(&mut self, elapsed: Duration, dialler: &Dialler) -> Result<(), Fault> {
        if self.session.outbox.is_empty() && !self.session.requests.awaits_reply() {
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
            let setback = self.setback.filter(|_| !self.is_open());
            return Err(setback.unwrap_or(Fault::Silent));
        }
        match self.line {
            Line::Down => self.dial(dialler),
            _ => Ok(()),
        }
    }

    /// Winds up after `fault`, and gives the truest cause. A send fails once the peer has
    /// closed, while its goodbye or its refusal may still be waiting to be read.
    pub fn wind_up(&mut self, fault: Fault, inbox: &mut Inbox, home: &Home) -> Fault {
        let Line::Open(socket) = &mut self.line else {
            return fault;
        };
        match fault {
            Fault::Os(Errno::EPIPE | Errno::ECONNRESET) => loop {
                match self.session.receive(socket, inbox, home) {
                    Ok(0) | Err(Fault::Closed | Fault::Os(_)) => return fault,
                    Ok(_) => {}
                    Err(last_word) => return last_word,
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
