//! The control thread, which runs this PE's node of the tree whatever the application is doing.

mod driver;
mod link;
mod status;

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{io, process};

use tokio::sync::mpsc;

use crate::Failure;
use crate::backend::Launcher;
use crate::thread::{self, lock};
use crate::tree::{Blob, Names, Pattern};
use crate::wireup::Wiring;
use driver::Event;
pub(crate) use status::Status;

/// The application's handle on the control thread. Dropping it closes the links.
pub(crate) struct Control {
    pub status: Arc<Status>,
    events: mpsc::UnboundedSender<Event>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// A forked child has this handle, but not the thread.
    process: u32,
}

impl Control {
    pub fn start(
        wiring: Wiring,
        names: Names,
        timeout: Option<Duration>,
        launcher: &'static dyn Launcher,
    ) -> io::Result<Self> {
        let (events, inbox) = mpsc::unbounded_channel();
        let status = Arc::new(Status::default());
        let setup = driver::Setup {
            wiring,
            names,
            timeout,
            launcher,
            status: status.clone(),
            events: events.clone(),
        };
        let thread = thread::spawn("symheap-control", move || driver::run(setup, inbox))?;
        Ok(Self {
            status,
            events,
            thread: Mutex::new(Some(thread)),
            process: process::id(),
        })
    }

    pub fn is_in_forked_child(&self) -> bool {
        self.process != process::id()
    }

    /// Waits for a step's result; `None` if the job has ended cleanly instead.
    pub fn step(
        &self,
        name: &str,
        pattern: Pattern,
        part: Blob,
        deadline: Option<Instant>,
    ) -> Result<Option<Blob>, Failure> {
        self.tell(Event::Enter {
            name: name.to_owned(),
            pattern,
            part,
            deadline,
        });
        self.status.wait_for_result()
    }

    /// Offers a cause of failure, and waits for the job's verdict.
    pub fn fail(&self, cause: Failure) -> Failure {
        self.tell(Event::Fail(cause.clone()));
        self.status.wait_for_end().err().unwrap_or(cause)
    }

    /// Waits until the thread has gone, and with it every socket.
    pub fn stop(&self) {
        self.tell(Event::Stop);
        let thread = lock(&self.thread).take();
        // A failure callback runs on that thread, and may itself end the job.
        if let Some(thread) = thread.filter(|it| it.thread().id() != std::thread::current().id()) {
            // A panic there has been reported as the job's failure.
            let _ = thread.join();
        }
    }

    fn tell(&self, event: Event) {
        // If the thread has ended, the status says how.
        let _ = self.events.send(event);
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if self.is_in_forked_child() {
            std::mem::forget(self.thread.get_mut().ok().and_then(Option::take));
            // Closing the channel would wake the parent's thread through a shared descriptor.
            std::mem::forget(self.events.clone());
        } else if self.status.failure().is_none() {
            self.stop();
        }
        // After a failure the thread ends by itself, once the callbacks return.
    }
}
