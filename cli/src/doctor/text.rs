//! The report for people: problems first, and equal findings on one line.

use symheap::internal::diagnosis::{Placement, Reach, Report};
use symheap_doctor::Status;

use super::differences::{self, fold};

pub fn render(report: &Report, coloured: bool) -> String {
    let page = Page { report, coloured };
    let sections = [
        page.findings(),
        page.reach(),
        page.differences(),
        page.placements(),
        page.path(),
        page.summary(),
    ];
    sections
        .into_iter()
        .filter(|section| !section.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn cell(reach: &Reach) -> &'static str {
    match reach {
        Reach::Itself => "-",
        Reach::Ibrc => "ibrc",
        Reach::Tcp(_) => "tcp",
        Reach::Failed(_) => "FAIL",
    }
}

struct Page<'a> {
    report: &'a Report,
    coloured: bool,
}

impl Page<'_> {
    fn paint(&self, code: &str, text: &str) -> String {
        if self.coloured {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    }

    fn label(&self, status: Status) -> String {
        match status {
            Status::Fail => self.paint("1;31", "FAIL   "),
            Status::Warn => self.paint("1;33", "warn   "),
            Status::Unknown => self.paint("36", "unknown"),
            Status::Ok => self.paint("32", "ok     "),
        }
    }

    /// ` on node-a, node-b`, unless there is only one host to speak of.
    fn on(&self, hosts: &[String]) -> String {
        match self.report.hosts.len() {
            1 => String::new(),
            all if all == hosts.len() => format!(" on all {all} hosts"),
            _ => format!(" on {}", hosts.join(", ")),
        }
    }

    fn findings(&self) -> String {
        let with = |status| {
            self.report
                .findings
                .iter()
                .filter(move |finding| finding.status == status)
        };
        let mut text = String::new();
        for status in [Status::Fail, Status::Warn, Status::Unknown] {
            // Evidence that names only its own host is the same evidence.
            let keys = with(status).map(|finding| {
                (
                    (
                        &finding.check,
                        finding
                            .evidence
                            .replace(&format!(" {} ", finding.host), " this host "),
                        &finding.advice,
                    ),
                    finding.host.clone(),
                )
            });
            for ((check, evidence, advice), hosts) in fold(keys) {
                text += &format!(
                    "{} {}{}: {evidence}\n",
                    self.label(status),
                    self.paint("1", check),
                    self.on(&hosts)
                );
                if !advice.is_empty() {
                    text += &format!("        -> {advice}\n");
                }
            }
        }
        for ((check, evidence), hosts) in fold(
            with(Status::Ok)
                .filter(|finding| finding.check.starts_with("try-"))
                .map(|finding| ((&finding.check, &finding.evidence), finding.host.clone())),
        ) {
            text += &format!(
                "{} {check}{}: {evidence}\n",
                self.label(Status::Ok),
                self.on(&hosts)
            );
        }
        let is_clean = |check: &&str| {
            !check.starts_with("try-")
                && self
                    .report
                    .findings
                    .iter()
                    .all(|finding| finding.check != *check || finding.status == Status::Ok)
        };
        let mut clean: Vec<&str> = with(Status::Ok)
            .map(|finding| finding.check.as_str())
            .filter(is_clean)
            .collect();
        clean.dedup();
        text + &format!("{} {}\n", self.label(Status::Ok), clean.join(", "))
    }

    fn reach(&self) -> String {
        if self.report.reach.is_empty() {
            return String::new();
        }
        let head = std::iter::once(String::new())
            .chain((0..self.report.reach.len()).map(|index| index.to_string()))
            .collect();
        let rows = self.report.reach.iter().zip(&self.report.hosts).enumerate();
        let rows = rows.map(|(index, (row, host))| {
            std::iter::once(format!("{index} {}", host.machine.host))
                .chain(row.iter().map(|reach| cell(reach).to_owned()))
                .collect()
        });
        format!(
            "{}\n{}",
            self.paint("1", "A write between each pair of hosts"),
            table(std::iter::once(head).chain(rows).collect())
        )
    }

    fn differences(&self) -> String {
        let mut rows = Vec::new();
        for difference in differences::between(self.report) {
            for (index, value) in difference.values.into_iter().enumerate() {
                rows.push(vec![
                    if index == 0 {
                        difference.property.to_owned()
                    } else {
                        String::new()
                    },
                    value.value,
                    value.hosts.join(", "),
                ]);
            }
        }
        if rows.is_empty() {
            String::new()
        } else {
            format!(
                "{}\n{}",
                self.paint("1", "What differs between hosts"),
                table(rows)
            )
        }
    }

    fn placements(&self) -> String {
        let host_table = |pes: &[Placement]| {
            let ports = pes[0].distances.iter().map(|(port, _)| port.clone());
            let head = ["local PE".to_owned(), "GPU".to_owned()]
                .into_iter()
                .chain(ports)
                .chain(["gets".to_owned()])
                .collect();
            let row = |(index, pe): (usize, &Placement)| {
                let distances = pe.distances.iter().map(|(_, distance)| distance.clone());
                [index.to_string(), pe.gpu.clone().unwrap_or("none".into())]
                    .into_iter()
                    .chain(distances)
                    .chain([pe.port.clone().unwrap_or("no port".into())])
                    .collect()
            };
            (
                table(
                    std::iter::once(head)
                        .chain(pes.iter().enumerate().map(row))
                        .collect(),
                ),
                pes[0].host.clone(),
            )
        };
        let hosts = self
            .report
            .placements
            .chunk_by(|a, b| a.host == b.host)
            .filter(|pes| !pes[0].distances.is_empty());
        let section = |(table, hosts): (String, Vec<String>)| {
            format!(
                "{}\n{table}",
                self.paint(
                    "1",
                    &format!(
                        "PCI distance from GPU to port, and the port that each PE gets{}",
                        self.on(&hosts)
                    )
                )
            )
        };
        fold(hosts.map(host_table))
            .into_iter()
            .map(section)
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn path(&self) -> String {
        let path = &self.report.path;
        let rows = vec![
            vec!["within a host".into(), path.within_a_host.clone()],
            vec!["between hosts".into(), path.between_hosts.clone()],
        ];
        format!(
            "{}\n{}",
            self.paint("1", "The path that a job would use"),
            table(rows)
        )
    }

    fn summary(&self) -> String {
        let count = |status| {
            self.report
                .findings
                .iter()
                .filter(|finding| finding.status == status)
                .count()
        };
        match (count(Status::Fail), count(Status::Warn)) {
            (0, 0) => "No problem found.\n".into(),
            (failures, warnings) => format!("Failures: {failures}. Warnings: {warnings}.\n"),
        }
    }
}

fn table(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0))
        .map(width)
        .collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("  {cell:width$}"))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}
