//! Runs a job, or any other command, with a timeout and with no settings but the test's own.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{Output, symheap, toolkit};

const POLL: Duration = Duration::from_millis(5);
/// Tests share few cores, so this only tells a hang from a run.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a launcher has to end its PEs.
const GRACE: Duration = Duration::from_secs(5);

/// How the PEs of a job on this machine reach each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Shm,
    Tcp,
    /// PEs 0 and 1 pose as one host, 2 and 3 as the next, and so on.
    Mixed,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Shm, Self::Tcp, Self::Mixed];
}

#[derive(Clone)]
pub struct Job {
    /// What starts the program: wrappers, then `symheap run` and its options.
    launcher: Vec<OsString>,
    program: Vec<OsString>,
    settings: Vec<(OsString, OsString)>,
    folder: Option<PathBuf>,
    timeout: Duration,
}

fn owned(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> impl Iterator<Item = OsString> {
    words.into_iter().map(|word| word.as_ref().to_owned())
}

impl Job {
    /// `symheap run -n PES PROGRAM`
    pub fn new(pes: usize, program: impl AsRef<OsStr>) -> Self {
        let job = Self::command(program).under(["run", "-n", &pes.to_string()]);
        job.under([symheap()])
    }

    /// The staged `symheap` with these arguments.
    pub fn symheap(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self::command(symheap()).args(arguments)
    }

    /// Any program, with no launcher.
    pub fn command(program: impl AsRef<OsStr>) -> Self {
        Self {
            launcher: Vec::new(),
            program: owned([program]).collect(),
            settings: Vec::from_iter(toolkit::nvcc().map(|nvcc| ("NVCC".into(), nvcc.into()))),
            folder: None,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Puts a command, such as a script of `tests/lab`, in front of the whole job.
    pub fn under(mut self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.launcher.splice(..0, owned(wrapper));
        self
    }

    /// An option of `symheap run`.
    pub fn option(mut self, option: impl AsRef<OsStr>) -> Self {
        self.launcher.extend(owned([option]));
        self
    }

    pub fn emulate_gpu(self) -> Self {
        self.option("--emulate-gpu")
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.program.extend(owned(arguments));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.settings.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn transport(self, transport: Transport) -> Self {
        match transport {
            Transport::Shm => self.env("SYMHEAP_TRANSPORT", "shm"),
            Transport::Tcp => self.env("SYMHEAP_TRANSPORT", "tcp"),
            Transport::Mixed => self.on_each_pe("export _SYMHEAP_HOST=host$((pe / 2))"),
        }
    }

    /// Runs shell commands in each PE's process before its program; `$pe` is its number.
    pub fn on_each_pe(mut self, script: &str) -> Self {
        let script = format!("pe=${{_SYMHEAP_RANK:?}}; {script}; exec \"$@\"");
        self.program.splice(..0, owned(["sh", "-c", &script, "sh"]));
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.folder = Some(folder.as_ref().into());
        self
    }

    pub fn timeout(mut self, seconds: u64) -> Self {
        self.timeout = Duration::from_secs(seconds);
        self
    }

    /// Runs the job to its end, whatever its status. Running out of time fails the test.
    #[track_caller]
    pub fn output(&self) -> Output {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn passes(&self) -> Output {
        let output = self.output();
        assert!(output.status.success(), "expected success from {output}");
        output
    }

    #[track_caller]
    pub fn fails(&self) -> Output {
        let output = self.output();
        assert!(!output.status.success(), "expected failure from {output}");
        output
    }

    #[track_caller]
    pub fn spawn(&self) -> Running {
        let words = [&self.launcher[..], &self.program].concat();
        let mut command = Command::new(&words[0]);
        for (name, _) in std::env::vars_os() {
            let ours = ["SYMHEAP_", "SHMEM_", "NVSHMEM_", "EMULATED_GPU_"];
            if ours
                .iter()
                .any(|start| name.to_string_lossy().starts_with(start))
            {
                command.env_remove(name);
            }
        }
        command.args(&words[1..]).envs(self.settings.clone());
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        let settings = self.settings.iter().filter(|(name, _)| name != "NVCC");
        let line: Vec<_> = settings
            .map(|(name, value)| format!("{}={value:?}", name.display()))
            .chain(words.iter().map(|word| format!("{word:?}")))
            .collect();
        let line = line.join(" ");

        // The job has its own group, which the Ctrl-C that ends the tests does not reach.
        // SAFETY: the closure makes one system call, which is allowed after a fork.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGTERM)?)) };

        // Files, since a process that outlives the job would hold a pipe open.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(stdout.as_file().try_clone().unwrap())
            .stderr(stderr.as_file().try_clone().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        Running {
            child,
            line,
            stdout,
            stderr,
            started: Instant::now(),
            timeout: self.timeout,
        }
    }
}

/// A job under way. Dropping it ends the job, as does the end of the thread that started it.
pub struct Running {
    child: Child,
    line: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    started: Instant,
    timeout: Duration,
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// Signals the job's first process alone.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Waits until `wanted` has been printed `times` times, and returns stdout then stderr so far.
    #[track_caller]
    pub fn wait_for(&mut self, wanted: &str, times: usize) -> String {
        loop {
            let over = self.has_ended() || self.started.elapsed() > self.timeout;
            let printed = text(&self.stdout) + &text(&self.stderr);
            if printed.matches(wanted).count() >= times {
                return printed;
            }
            assert!(
                !over,
                "expected {wanted:?} {times} times from {}",
                self.end()
            );
            std::thread::sleep(POLL);
        }
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        let ended = self.ends_by(self.started + self.timeout);
        let output = self.end();
        assert!(ended, "timed out: {output}");
        output
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    fn ends_by(&mut self, deadline: Instant) -> bool {
        while !self.has_ended() && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        self.has_ended()
    }

    /// The group's id is safe to signal only while its leader has not been reaped.
    fn stop(&mut self) {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if !self.has_ended() && killpg(self.pid(), signal).is_ok() {
                self.ends_by(Instant::now() + GRACE);
            }
        }
    }

    fn end(&mut self) -> Output {
        self.stop();
        Output {
            command: self.line.clone(),
            status: self.child.wait().unwrap(),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
            elapsed: self.started.elapsed(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}
