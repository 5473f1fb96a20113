//! One PE's part in a job, from init to finalize.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, OnceLock};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use symheap_bootstrap::{Job, Options, Source, UniqueId};
use symheap_transports::Exchange;

use crate::backoff::Patience;
use crate::collectives::{Channels, Locks, Step};
use crate::error::{Call, Error, ErrorKind, Result};
pub use crate::fabric::Mode;
use crate::gpu::{self, Gpu};
use crate::health::Health;
use crate::heap::size;
use crate::host::HostMemory;
use crate::phase::Phase;
use crate::reporter::Reporter;
use crate::settings::{self, GpuMapping, Settings, Transport};
use crate::teams::Teams;
use crate::waiting::Notice;
use crate::{cores, log, trace};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How to join the job.
pub struct InitOptions {
    pub source: Source,
    /// Makes the executable's global and static variables symmetric, as C programs expect.
    pub static_data: bool,
}

/// The untyped core under the Rust and C interfaces. Any thread may use it.
///
/// Memory stays mapped until it is dropped, even after [`Runtime::finalize`].
pub struct Runtime {
    pub(crate) pe: u32,
    pub(crate) n_pes: u32,
    reporter: Reporter,
    pub(crate) gpu: OnceLock<Gpu>,
    pub(crate) host: HostMemory,
    pub(crate) health: Arc<Health>,
    pub(crate) settings: Settings,
    pub(crate) teams: Teams,
    pub(crate) channels: Channels,
    pub(crate) locks: Locks,
    /// Every PE has kernels that use symheap, so barriers look out for the moment to start the GPU.
    pub(crate) gpu_expected: bool,
    /// The size of a heap that takes its memory at once, if no setting says.
    pub(crate) committed_default: u64,
    /// The cores that the PEs of this host have between them.
    pub(crate) host_cores: usize,
    claim: Claim,
}

/// What all PEs compare before anything is built. Joining has compared their versions.
#[derive(Serialize, Deserialize)]
struct Introduction {
    transport: Transport,
    gpu_mapping: GpuMapping,
    heap_size: Option<u64>,
    heap_size_is_for_gpu: bool,
    committed_default: u64,
    has_kernels: bool,
}

/// A process is one PE at a time.
struct Claim(AtomicBool);

static CLAIMED: AtomicBool = AtomicBool::new(false);

impl Claim {
    fn take(call: Call) -> Result<Self> {
        // Pairs with the releasing store in `give_back`.
        if CLAIMED.swap(true, Ordering::Acquire) {
            return Err(early_error(
                ErrorKind::InvalidState,
                call,
                "this process is already a PE, or is a forked child of one. Finalize before the next init",
            ));
        }
        Ok(Self(AtomicBool::new(true)))
    }

    fn give_back(&self) {
        if self.0.swap(false, Ordering::Relaxed) {
            // Pairs with the acquiring swap in `take`.
            CLAIMED.store(false, Ordering::Release);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// An error of a process that is not a PE: before init, or after finalize.
pub fn early_error(kind: ErrorKind, call: Call, detail: impl std::fmt::Display) -> Error {
    Error::new(kind, format!("{}: {call}: {detail}", log::process_name()))
}

pub(crate) fn bootstrap_options(settings: &Settings) -> Options {
    Options {
        timeout: settings.timeout,
        interface: settings.interface.clone(),
    }
}

/// An id from which a job can start with no launcher. The caller must become its PE 0.
pub fn unique_id(call: Call) -> Result<UniqueId> {
    UniqueId::create(&bootstrap_options(&Settings::from_environment().0))
        .map_err(|error| early_error(ErrorKind::StartUp, call, error))
}

impl Runtime {
    /// Collective. Reads the settings, joins the job, and connects its PEs.
    pub fn init(call: Call, options: InitOptions) -> Result<Self> {
        let claim = Claim::take(call)?;
        let (settings, mut complaints) = Settings::from_environment();
        log::start(settings.log.clone());
        complaints.extend(trace::start(&settings).err());
        let _span = trace::call(call);
        let reporter = Reporter::start(settings.wait_report).map_err(|error| {
            early_error(
                ErrorKind::StartUp,
                call,
                format_args!("cannot start a thread: {error}"),
            )
        })?;
        let job = join(call, options.source, &settings)?;
        let deadline = settings.timeout.map(|timeout| Instant::now() + timeout);
        let host_cores =
            cores::count(&job, deadline).map_err(|failure| Error::job_failed(&failure))?;
        let neighbours = job.local_ranks().len();
        let health = Health::new(
            job,
            if neighbours <= host_cores {
                Patience::OWN_CORE
            } else {
                Patience::SHARED_CORE
            },
        );
        log::set_speaker(&health.name);
        if !complaints.is_empty() {
            warn_of_misspellings();
            return Err(health.fail(health.error(
                ErrorKind::InvalidSetting,
                call,
                complaints.join(". "),
            )));
        }
        let phase = Phase::new(&health, call, settings.timeout);
        let (pe, n_pes) = (phase.pe(), phase.n_pes());
        if pe == 0 {
            announce(&settings);
        }
        let all = introduce(
            &phase,
            &settings,
            size::committed_default(size::host_memory(), neighbours),
        )?;
        let committed_default = all
            .iter()
            .map(|pe| pe.committed_default)
            .min()
            .unwrap_or(size::DEFAULT);
        let gpu_expected = all.iter().all(|pe| pe.has_kernels);
        let host = HostMemory::start(&phase, &settings, committed_default, options.static_data)?;
        phase.barrier("ready")?;
        let node = health.job.local_ranks();
        let mapped = |&other: &u32| other == pe || host.peer_heaps[other as usize] != 0;
        let shared: Vec<u32> = node.iter().copied().filter(mapped).collect();
        let runtime = Self {
            teams: Teams::new(pe, n_pes, &shared, node),
            channels: Channels::default(),
            locks: Locks::default(),
            pe,
            n_pes,
            reporter,
            gpu: OnceLock::new(),
            host,
            health,
            settings,
            gpu_expected,
            committed_default,
            host_cores,
            claim,
        };
        if gpu_expected {
            runtime.barrier_all(call)?;
        }
        Ok(runtime)
    }

    /// Collective. Completes all communication and leaves the job; init may follow.
    pub fn finalize(&self, call: Call) -> Result<()> {
        let _span = trace::call(call);
        self.health.check(call)?;
        if let Some(gpu) = self.gpu.get() {
            gpu.finish_kernels(call)?;
        }
        self.world_barrier(call, Step::Finalize)?;
        // A peer that has left the barrier may still owe us its last message's acknowledgement.
        self.quiet(call)?;
        self.host.fabric.issue(|lane| lane.quiet(call))?;
        let _notice = Notice::post(call, "all PEs to finish");
        self.health
            .job
            .barrier("finalize", None)
            .map_err(|failure| self.health.stopped(failure))?;
        self.health.set_finished();
        if let Some(gpu) = self.gpu.get() {
            gpu.stop();
        }
        if self.settings.stats {
            log::print(&self.stats_line());
        }
        let left = self.health.job.leave();
        self.reporter.stop();
        self.claim.give_back();
        left.map_err(|failure| self.health.stopped(failure))
    }

    #[inline]
    pub fn my_pe(&self) -> i32 {
        self.pe as i32
    }

    #[inline]
    pub fn n_pes(&self) -> i32 {
        self.n_pes as i32
    }

    /// The PEs on this host, in order.
    pub fn node_pes(&self) -> &[u32] {
        self.health.job.local_ranks()
    }

    /// An error unless the job runs and this process is its PE.
    #[inline]
    pub fn check(&self, call: Call) -> Result<()> {
        self.health.check(call)
    }

    pub fn is_forked_child(&self) -> bool {
        self.health.is_forked_child()
    }

    /// Fails the job with `error`, and returns its first cause, which may be another PE's.
    pub fn fail(&self, error: Error) -> Error {
        let cause = self.health.fail(error);
        self.abort_kernels();
        cause
    }

    /// Ends the job on all PEs with `status`. The caller then exits with the returned one.
    pub fn global_exit(&self, status: i32) -> i32 {
        let status = if self.is_forked_child() {
            status
        } else {
            self.health.end(String::new(), status).status
        };
        self.abort_kernels();
        status
    }

    /// Calls `hook` once, on a thread of the runtime, when the job ends other than by finalize.
    /// It gets the cause, which is `None` for `global_exit`, and the exit status.
    pub fn on_failure(&self, hook: impl Fn(Option<Error>, i32) + Send + Sync + 'static) {
        self.health.job.on_failure(Box::new(move |failure| {
            hook(
                (!failure.message.is_empty()).then(|| Error::job_failed(failure)),
                failure.status,
            )
        }));
    }

    /// After the job has failed, makes sure that no request touches the program's memory again.
    pub fn abandon_requests(&self) {
        if !self.is_forked_child() {
            self.fabrics().for_each(|fabric| fabric.abandon());
        }
    }

    fn abort_kernels(&self) {
        if let Some(gpu) = self.gpu.get().filter(|_| !self.is_forked_child()) {
            gpu.abort_kernels();
        }
    }

    fn stats_line(&self) -> String {
        let gpu = self.gpu.get();
        let (ring_records, mut counts) = gpu.map(Gpu::proxy_counts).unwrap_or_default();
        self.fabrics().for_each(|fabric| counts += fabric.counts());
        let registration = match gpu {
            Some(gpu) => gpu.registration,
            None if self.host.uses_ibrc => gpu::Registration::Host,
            None => gpu::Registration::None,
        };
        format!(
            "symheap-stats pe={} registration={} ring_records={ring_records} work_requests={} doorbells={} completions={} qp_retries={}\n",
            self.pe,
            registration.name(),
            counts.work_requests,
            counts.doorbells,
            counts.completions,
            self.fabrics().map(|fabric| fabric.qp_retries).sum::<u64>(),
        )
    }
}

fn join(call: Call, source: Source, settings: &Settings) -> Result<Job> {
    let _span = trace::phase("join the job");
    let _notice = Notice::post(call, "all PEs to call init");
    Job::join(source, &bootstrap_options(settings)).map_err(|error| {
        warn_of_misspellings();
        trace::note_failure(&error);
        early_error(ErrorKind::StartUp, call, error)
    })
}

/// One PE speaks for the job, unless it has failed to start: a misspelling may be why.
fn warn_of_misspellings() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for warning in settings::misspellings() {
            tracing::warn!("{warning}");
        }
    });
}

fn announce(settings: &Settings) {
    warn_of_misspellings();
    if settings.print_version {
        log::print(&format!("symheap {VERSION}, OpenSHMEM 1.5\n"));
    }
    if settings.print_settings {
        log::print(&settings::listing());
    }
}

fn introduce(
    phase: &Phase<'_>,
    settings: &Settings,
    committed_default: u64,
) -> Result<Vec<Introduction>> {
    let _span = trace::phase("compare settings");
    let Settings {
        transport,
        gpu_mapping,
        heap_size,
        heap_size_is_for_gpu,
        ..
    } = *settings;
    let all = phase.gather(
        "settings",
        &Introduction {
            transport,
            gpu_mapping,
            heap_size,
            heap_size_is_for_gpu,
            committed_default,
            has_kernels: gpu::has_binders(),
        },
    )?;
    let remedy =
        "Give every PE the same value; mpirun passes a variable to other hosts only with -x";
    phase.require_equal(
        all.iter().map(|pe| pe.transport),
        |transport| format!("has SYMHEAP_TRANSPORT={}", transport.name()),
        remedy,
    )?;
    phase.require_equal(
        all.iter().map(|pe| pe.gpu_mapping),
        |mapping| format!("has SYMHEAP_GPU_MAPPING={}", mapping.name()),
        remedy,
    )?;
    let describe_size = |size: &(Option<u64>, bool)| match *size {
        (Some(size), true) => format!(
            "has a heap size of {size} bytes ({}), from NVSHMEM_SYMMETRIC_SIZE",
            settings::format_size(size)
        ),
        (Some(size), false) => format!(
            "has a heap size (SYMHEAP_HEAP_SIZE) of {size} bytes ({})",
            settings::format_size(size)
        ),
        (None, _) => "has the default heap size, with no SYMHEAP_HEAP_SIZE".into(),
    };
    phase.require_equal(
        all.iter().map(|pe| (pe.heap_size, pe.heap_size_is_for_gpu)),
        describe_size,
        remedy,
    )?;
    Ok(all)
}
