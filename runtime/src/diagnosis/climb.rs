//! Tries start-up's steps on each port of this host, and notes the first that fails.
//!
//! Every step runs on a thread that is left behind if it never returns.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use symheap_doctor::{Finding, Machine, Status};
use symheap_transports::ibrc::{self, Domain, Offer, PciPlace, PortState, Survey};
use symheap_transports::shm::Segment;
use symheap_transports::{Memory, Region};

use super::wire::Wire;
use crate::gpu::trial;
use crate::settings::{Settings, format_size};

/// Leaves time to print within 10 seconds.
const TIME_LIMIT: Duration = Duration::from_secs(8);
/// How long a link that is down is waited for.
const CONNECT_TIME: Duration = Duration::from_secs(3);

const OPEN: &str = "open the device and make a protection domain";
const QUEUE: &str = "make a completion queue";
const HOST_MEMORY: &str = "register host memory";
const GPU_MEMORY: &str = "register GPU memory";
const CONNECT: &str = "connect and write over loopback";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Trial {
    findings: Vec<Finding>,
    /// The checks whose subject was seen to work, whatever the files say.
    proven: Vec<String>,
    pub offers: Option<Vec<(Option<String>, Offer)>>,
}

type Outcome<T = ()> = Result<T, String>;

/// How far one port has got.
#[derive(Clone, Default)]
struct Climb {
    step: &'static str,
    /// The GPU's address, and the outcome by dma-buf and by peer memory.
    gpu: Option<(String, Outcome<[Outcome; 2]>)>,
    outcome: Option<Outcome>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts `work`. The returned function waits for it until a deadline.
fn start<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl FnOnce(Instant) -> Option<T> {
    let (done, result) = mpsc::channel();
    std::thread::spawn(move || done.send(work()));
    move |deadline| {
        result
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .ok()
    }
}

pub(super) fn try_host(host: &str, settings: &Settings, heap_bytes: u64) -> Trial {
    let (started, mut trial, config) = (Instant::now(), Trial::default(), settings.ibrc.clone());
    let (gpus, survey) = (
        start(trial::visible_gpus),
        start(move || ibrc::survey(&config)),
    );
    let (gpus, survey) = (
        gpus(started + TIME_LIMIT / 2),
        survey(started + TIME_LIMIT / 2),
    );
    let gpus = match gpus {
        Some(Ok(gpus)) => {
            trial.add(
                host,
                "try-gpu",
                Status::Ok,
                format!("CUDA starts, and shows GPU {}", gpus.join(", ")),
                "",
            );
            trial.proven.push("gpu-driver".into());
            gpus
        }
        Some(Err(why_not)) => {
            trial.add(
                host,
                "try-gpu",
                Status::Fail,
                why_not,
                "Check with: nvidia-smi",
            );
            Vec::new()
        }
        None => {
            trial.add(
                host,
                "try-gpu",
                Status::Unknown,
                "CUDA did not start in time".into(),
                "It starts sooner after: nvidia-smi -pm 1",
            );
            Vec::new()
        }
    };
    match survey {
        Some(Ok(survey)) => {
            let offer = |gpu: Option<&String>| {
                (
                    gpu.cloned(),
                    Offer::new(
                        host,
                        &survey,
                        &settings.ibrc,
                        gpu.and_then(|gpu| PciPlace::at_address(gpu)).as_ref(),
                    ),
                )
            };
            trial.offers = Some(if gpus.is_empty() {
                vec![offer(None)]
            } else {
                gpus.iter().map(Some).map(offer).collect()
            });
            trial.try_ports(
                host,
                settings,
                &survey,
                &gpus,
                heap_bytes,
                started + TIME_LIMIT,
            );
        }
        Some(Err(error)) => trial.add(host, "settings", Status::Fail, error.to_string(), ""),
        None => trial.add(
            host,
            "try-rdma",
            Status::Fail,
            "opening and querying the devices did not return".into(),
            "Leave out the silent adapter: export SYMHEAP_HCA=^DEVICE",
        ),
    }
    trial
}

impl Trial {
    fn add(&mut self, host: &str, check: &str, status: Status, evidence: String, advice: &str) {
        self.findings.push(Finding {
            check: check.into(),
            status,
            host: host.into(),
            evidence,
            advice: advice.into(),
        });
    }

    pub fn add_complaints(&mut self, host: &str, complaints: Vec<String>) {
        complaints
            .into_iter()
            .for_each(|complaint| self.add(host, "settings", Status::Fail, complaint, ""));
        crate::settings::misspellings()
            .into_iter()
            .for_each(|warning| self.add(host, "settings", Status::Warn, warning, ""));
    }

    fn try_ports(
        &mut self,
        host: &str,
        settings: &Settings,
        survey: &Survey,
        gpus: &[String],
        heap_bytes: u64,
        deadline: Instant,
    ) {
        if survey.any_device && !survey.problems.is_empty() {
            let status = if survey.ports.is_empty() {
                Status::Fail
            } else {
                Status::Warn
            };
            self.add(
                host,
                "try-rdma",
                status,
                format!("cannot open a device: {}", survey.problems.join("; ")),
                "",
            );
        }
        // A job takes a port that is down only if it has no other.
        let has_active = survey
            .ports
            .iter()
            .any(|(port, _)| port.state == PortState::Active);
        let ports = survey
            .ports
            .iter()
            .filter(|(port, _)| port.state == PortState::Active || !has_active);
        // Pinned memory adds up against the limit, so the ports take turns at it.
        let heap = Arc::new(Mutex::new(
            Segment::create("symheap-doctor", heap_bytes, 1).map_err(|error| error.to_string()),
        ));
        let begin = |(port, place): &(ibrc::Port, Option<PciPlace>)| {
            let distance = |gpu: &&String| {
                PciPlace::at_address(gpu)
                    .zip(place.as_ref())
                    .map(|(gpu, nic)| gpu.distance(nic))
            };
            let gpu = gpus
                .iter()
                .enumerate()
                .min_by_key(|(_, gpu)| distance(gpu))
                .map(|(ordinal, gpu)| (ordinal, gpu.clone()));
            let config = ibrc::Config {
                ports: Some(port.to_string()),
                ..settings.ibrc.clone()
            };
            let progress = Arc::new(Mutex::new(Climb::default()));
            let (theirs, heap, host) = (progress.clone(), heap.clone(), host.to_owned());
            let done = start(move || {
                let outcome = climb(&host, &config, &heap, gpu, &theirs);
                lock(&theirs).outcome = Some(outcome);
            });
            (port.to_string(), progress, done)
        };
        let climbs: Vec<_> = ports.map(begin).collect();
        let mut all_work = !climbs.is_empty() && survey.problems.is_empty();
        for (port, progress, done) in climbs {
            done(deadline);
            let climb = lock(&progress).clone();
            all_work &= climb.outcome == Some(Ok(()));
            self.describe(host, &port, climb, heap_bytes);
        }
        if all_work {
            self.proven
                .extend(["provider", "memlock"].map(str::to_owned));
        }
    }

    fn describe(
        &mut self,
        host: &str,
        port: &str,
        Climb { step, gpu, outcome }: Climb,
        heap_bytes: u64,
    ) {
        let (status, evidence) = match outcome {
            Some(Ok(())) => (
                Status::Ok,
                format!(
                    "{port} opens, registers {}, connects and writes",
                    format_size(heap_bytes)
                ),
            ),
            Some(Err(why_not)) => (Status::Fail, format!("{port} cannot {step}: {why_not}")),
            // Pinning gigabytes, for each port in turn, can simply be slow.
            None if [HOST_MEMORY, GPU_MEMORY].contains(&step) => (
                Status::Unknown,
                format!(
                    "{port} had no time left to {step}; a smaller SYMHEAP_HEAP_SIZE is quicker"
                ),
            ),
            None => (
                Status::Fail,
                format!("{port} did not return from the step: {step}"),
            ),
        };
        self.add(host, "try-rdma", status, evidence, "");
        let Some((gpu, methods)) = gpu else { return };
        let (status, evidence) = match methods {
            Err(why_not) => (
                Status::Unknown,
                format!(
                    "GPU {gpu} gave no heap of {} to try: {why_not}",
                    format_size(heap_bytes)
                ),
            ),
            Ok(methods) => {
                let said = |(name, outcome): (&str, &Result<(), String>)| {
                    outcome.as_ref().map_or_else(
                        |why_not| format!("{name} fails ({why_not})"),
                        |()| format!("{name} works"),
                    )
                };
                let outcomes: Vec<String> = ["dma-buf", "peer memory"]
                    .into_iter()
                    .zip(&methods)
                    .map(said)
                    .collect();
                let works = methods.iter().any(Result::is_ok);
                self.proven.extend(
                    works
                        .then(|| ["peer-memory", "bar1"].map(str::to_owned))
                        .into_iter()
                        .flatten(),
                );
                (
                    if works { Status::Ok } else { Status::Warn },
                    format!("GPU {gpu} with {port}: {}", outcomes.join("; ")),
                )
            }
        };
        self.add(host, "try-gpu-memory", status, evidence, "");
    }

    /// Adds the probes' findings to the files', and settles where the two disagree.
    pub fn overrule(&self, machine: &Machine, findings: &mut Vec<Finding>) {
        let mut own: Vec<&mut Finding> = findings
            .iter_mut()
            .filter(|finding| finding.host == machine.host && finding.is_problem())
            .collect();
        for finding in own
            .iter_mut()
            .filter(|finding| self.proven.contains(&finding.check))
        {
            finding.status = Status::Ok;
            finding.evidence = format!(
                "it works when tried, though the files say: {}",
                finding.evidence
            );
            finding.advice.clear();
        }
        let mut explanations: Vec<String> = own
            .iter()
            .filter(|finding| finding.is_problem())
            .map(|finding| finding.check.clone())
            .collect();
        explanations.dedup();
        // Hardware that is absent is no fault.
        let applies = |finding: &&Finding| {
            finding.check != "try-gpu" || finding.status == Status::Ok || !machine.gpus.is_empty()
        };
        findings.extend(
            self.findings
                .iter()
                .filter(applies)
                .cloned()
                .map(|mut finding| {
                    if finding.is_problem()
                        && finding.check.starts_with("try-")
                        && !explanations.is_empty()
                    {
                        finding.advice = format!(
                            "The cause is probably under: {}. {}",
                            explanations.join(", "),
                            finding.advice
                        )
                        .trim_end()
                        .to_owned();
                    }
                    finding
                }),
        );
    }
}

fn climb(
    host: &str,
    config: &ibrc::Config,
    heap: &Mutex<Result<Segment, String>>,
    gpu: Option<(usize, String)>,
    progress: &Mutex<Climb>,
) -> Result<(), String> {
    let reach = |step| lock(progress).step = step;
    let text = |error: symheap_transports::Error| error.to_string();
    reach(OPEN);
    let choice = ibrc::choose(&Wire::alone(host, Instant::now()), config, None)
        .map_err(text)?
        .map_err(|unusable| unusable.reason)?;
    let mut domain = Domain::open(choice).map_err(text)?;
    reach(QUEUE);
    domain.try_completion_queue().map_err(text)?;
    reach(HOST_MEMORY);
    let turn = lock(heap);
    let segment = turn.as_ref().map_err(String::clone)?;
    let len = segment.len();
    domain
        .register(Region {
            name: "host heap",
            address: segment.address(),
            len,
            memory: Memory::Host,
            symmetric: true,
        })
        .map_err(text)?;
    domain.unregister_last();
    if let Some((ordinal, address)) = gpu {
        reach(GPU_MEMORY);
        let methods = trial::try_registration(ordinal, len, &mut domain);
        lock(progress).gpu = Some((address, methods));
    }
    drop(turn);
    reach(CONNECT);
    domain
        .connect(
            &Wire::alone(host, Instant::now() + CONNECT_TIME),
            1,
            Wire::no_sink(),
        )
        .map(drop)
        .map_err(text)
}
