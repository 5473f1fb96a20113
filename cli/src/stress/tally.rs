//! Counts rounds and failures, shows progress, and writes the report.

use std::collections::BTreeMap;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::round::Event;

const PERCENTILES: [(&str, usize); 4] = [("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];

pub struct Tally {
    rounds: u64,
    /// The seconds of each phase, in the order of a round.
    phases: Vec<(String, Vec<f64>)>,
    /// By the message without its numbers: how often, and the first in full.
    causes: BTreeMap<String, (u64, String)>,
    /// It draws only on a terminal.
    bar: ProgressBar,
}

impl Tally {
    pub fn new(rounds: u64, shows_progress: bool) -> Self {
        let bar = if shows_progress {
            ProgressBar::new(rounds)
        } else {
            ProgressBar::hidden()
        };
        bar.set_style(
            ProgressStyle::with_template("{wide_bar} {pos}/{len} rounds, {eta} left{msg}")
                .expect("the template is valid"),
        );
        Self {
            rounds: 0,
            phases: Vec::new(),
            causes: BTreeMap::new(),
            bar,
        }
    }

    pub fn rounds(&self) -> u64 {
        self.rounds
    }

    pub fn failures(&self) -> u64 {
        self.causes.values().map(|(count, _)| count).sum()
    }

    pub fn add(&mut self, event: Event) {
        self.rounds += u64::from(!matches!(event, Event::Leaked(_)));
        self.bar.set_position(self.rounds);
        match event {
            Event::Passed(phases) => {
                for (name, seconds) in phases {
                    match self.phases.iter_mut().find(|phase| phase.0 == name) {
                        Some(phase) => phase.1.push(seconds),
                        None => self.phases.push((name, vec![seconds])),
                    }
                }
            }
            Event::Failed(message) | Event::Leaked(message) => {
                self.causes
                    .entry(message.replace(|c: char| c.is_ascii_digit(), ""))
                    .or_insert((0, message))
                    .0 += 1;
                self.bar
                    .set_message(format!(", {} failed", self.failures()));
            }
        }
    }

    pub fn finish(&mut self, pes: u32, as_json: bool) -> String {
        self.bar.finish_and_clear();
        self.phases
            .iter_mut()
            .for_each(|(_, seconds)| seconds.sort_by(f64::total_cmp));
        let milliseconds = |sorted: &[f64]| {
            PERCENTILES.map(|(name, percent)| {
                (
                    name,
                    1e3 * sorted[(sorted.len() * percent).div_ceil(100) - 1],
                )
            })
        };
        if as_json {
            let causes: Vec<_> = self
                .causes
                .values()
                .map(|(count, message)| json!({"count": count, "message": message}))
                .collect();
            let phases: BTreeMap<_, _> = self
                .phases
                .iter()
                .map(|(name, seconds)| (name, BTreeMap::from(milliseconds(seconds))))
                .collect();
            return format!(
                "{:#}\n",
                json!({"pes": pes, "rounds": self.rounds, "failures": self.failures(), "causes": causes, "phases_ms": phases})
            );
        }
        let mut text = format!(
            "{} failures in {} rounds of {pes} PEs\n",
            self.failures(),
            self.rounds
        );
        for (count, message) in self.causes.values() {
            text += &format!("{count:>6} x {message}\n");
        }
        if !self.phases.is_empty() {
            text += &format!(
                "\n{:<16}{}\n",
                "ms on PE 0",
                PERCENTILES.map(|(name, _)| format!("{name:>10}")).concat()
            );
        }
        for (name, seconds) in &self.phases {
            text += &format!(
                "{name:<16}{}\n",
                milliseconds(seconds)
                    .map(|(_, ms)| format!("{ms:>10.1}"))
                    .concat()
            );
        }
        text
    }
}
