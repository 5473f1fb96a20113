//! The progress thread. It sleeps until a message or a device event arrives.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::service::Service;
use crate::ibrc::verbs::Channel;
use crate::{Endpoint, Error, background};

pub struct RcEndpoint {
    service: Arc<Service>,
    stop: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl RcEndpoint {
    pub fn start(service: Arc<Service>, channel: Arc<Channel>) -> Result<Self, Error> {
        let failed = |cause: std::io::Error| Error::Failed {
            operation: "starting the ibrc progress thread".into(),
            cause: cause.to_string(),
            remedy: "Raise the limits on processes and open files (ulimit -u, ulimit -n)".into(),
        };
        let stop = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map_err(|e| failed(e.into()))?;
        let stop = Arc::new(stop);
        let (served, stopped) = (service.clone(), stop.clone());
        let thread = background::spawn("symheap-ibrc", move || {
            if let Err(error) = run(&served, &channel, &stopped) {
                served.shared.faults.report(error);
            }
        });
        let thread = thread.map_err(failed)?;
        Ok(Self {
            service,
            stop,
            thread: Some(thread),
        })
    }
}

fn run(service: &Service, channel: &Channel, stop: &EventFd) -> Result<(), Error> {
    let shared = &service.shared;
    let context = &shared.domain.protection.context;
    loop {
        // Armed first: what arrives after the queue was found empty then ends the sleep.
        (service.answers.sent.arm())
            .map_err(|errno| shared.device_call_failed("ibv_req_notify_cq", errno))?;
        service.serve_all();
        let mut sources = [channel.fd(), context.event_fd(), stop.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(shared.device_call_failed("poll", errno)),
        }
        let [completions, events, stopped] =
            sources.map(|source| source.revents().unwrap_or(PollFlags::POLLERR));
        if !stopped.is_empty() {
            return Ok(());
        }
        if !events.is_empty() {
            while let Some(event) = context.next_event() {
                shared.take_event(&event)?;
            }
        }
        if !(completions | events)
            .difference(PollFlags::POLLIN)
            .is_empty()
        {
            return Err(shared.device_call_failed("waiting for events", Errno::ENODEV));
        }
        if !completions.is_empty() {
            channel.acknowledge();
        }
    }
}

impl Endpoint for RcEndpoint {
    fn serve(&self) -> bool {
        self.service.serve()
    }

    fn describe(&self) -> String {
        let shared = &self.service.shared;
        let agent = match shared.sizes.atomics {
            true => "the NIC",
            false => "the target's progress thread, as a NIC of this job has none that work",
        };
        format!(
            "ibrc on {}; queue depth {}; 64-bit atomics by {agent}",
            shared.domain.choice.describe(),
            shared.sizes.depth
        )
    }
}

impl Drop for RcEndpoint {
    fn drop(&mut self) {
        self.service.stopping.store(true, Relaxed);
        // The failure sink runs on the thread itself, and may drop the last handle there.
        let thread =
            (self.thread.take()).filter(|it| it.thread().id() != std::thread::current().id());
        if self.stop.write(1).is_ok()
            && let Some(thread) = thread
        {
            let _ = thread.join();
        }
    }
}
