//! What a finished job left behind.

use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitStatus;
use std::time::Duration;

/// Its `Display` shows everything, for the message of an assertion.
pub struct Output {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Output {
    /// Asserts that each of `texts` is on stdout or stderr.
    #[track_caller]
    pub fn says(self, texts: &[&str]) -> Self {
        for text in texts {
            let said = self.stdout.contains(text) || self.stderr.contains(text);
            assert!(said, "expected {text:?} from {self}");
        }
        self
    }

    /// The `symheap-stats` lines of a job run with `SYMHEAP_STATS=1`, in the order of the PEs.
    #[track_caller]
    pub fn stats(&self) -> Vec<Stats> {
        let lines = self.stderr.lines();
        let lines = lines.filter_map(|line| line.strip_prefix("symheap-stats "));
        let mut stats: Vec<_> = lines.map(Stats::parse).collect();
        assert!(!stats.is_empty(), "expected symheap-stats from {self}");
        stats.sort_by_key(|stats| stats.count("pe"));
        stats
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{}\n{} after {:.1?}",
            self.command, self.status, self.elapsed
        )?;
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}

/// One PE's statistics.
#[derive(Debug)]
pub struct Stats(BTreeMap<String, String>);

impl Stats {
    fn parse(line: &str) -> Self {
        let pairs = line
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='));
        Self(
            pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    #[track_caller]
    pub fn text(&self, key: &str) -> &str {
        assert!(self.0.contains_key(key), "no {key} in {self:?}");
        &self.0[key]
    }

    #[track_caller]
    pub fn count(&self, key: &str) -> u64 {
        self.text(key).parse().expect(key)
    }
}
