//! Counts what a process holds, to show that rounds leave nothing behind.

use std::time::Duration;

/// The C library keeps some thread stacks and malloc arenas for reuse, whatever the rounds.
const CACHED_MAPPINGS: usize = 64;

#[derive(Clone, Copy)]
pub struct Holdings([(&'static str, usize); 4]);

impl Holdings {
    pub fn now() -> Self {
        let entries = |folder| std::fs::read_dir(folder).map_or(0, Iterator::count);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        // The permissions of a shared mapping end in `s`.
        let shared = maps
            .lines()
            .filter(|line| {
                line.split(' ')
                    .nth(1)
                    .is_some_and(|access| access.ends_with('s'))
            })
            .count();
        Self([
            ("descriptors", entries("/proc/self/fd")),
            ("threads", entries("/proc/self/task")),
            ("shared mappings", shared),
            ("mappings", maps.lines().count()),
        ])
    }

    /// What there is more of now, if anything.
    pub fn growth(self) -> Option<String> {
        let grown = || {
            let pairs = self.0.into_iter().zip(Self::now().0);
            let mut grown = pairs.filter(|((what, before), (_, after))| {
                *after
                    > before
                        + if *what == "mappings" {
                            CACHED_MAPPINGS
                        } else {
                            0
                        }
            });
            grown.next().map(|((what, before), (_, after))| {
                format!("{before} {what} after the first round, and {after} after the last")
            })
        };
        // A thread that has been joined stays in /proc for a moment.
        for _ in 0..100 {
            grown()?;
            std::thread::sleep(Duration::from_millis(10));
        }
        grown()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_descriptors_are_a_leak() {
        let before = Holdings::now();
        let files: Vec<_> = (0..100)
            .map(|_| std::fs::File::open("/dev/null").unwrap())
            .collect();
        assert!(before.growth().unwrap().contains("descriptors"));
        drop(files);
    }
}
