//! `symheap info`: the version, and every setting with its value.

use std::io::Write;
use std::process::ExitCode;

use symheap::internal::VERSION;
use symheap::internal::settings::{self, Settings};

use crate::Outcome;

/// Fails if a job would refuse a setting.
pub fn main() -> Outcome {
    write!(
        std::io::stdout(),
        "symheap {VERSION}\n{}",
        settings::listing()
    )?;
    for warning in settings::misspellings() {
        eprintln!("symheap: warning: {warning}");
    }
    match Settings::from_environment() {
        (_, complaints) if complaints.is_empty() => Ok(ExitCode::SUCCESS),
        (_, complaints) => Err(complaints.join(". ").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::settings::{Setting, TABLE};

    const INTRODUCTION: &str = "\
# Settings

<!-- `cargo xtask generate` writes this page from runtime/src/settings/mod.rs. -->

Settings are environment variables, read at init. `symheap info` shows the value of each. Letter
case and surrounding spaces in a value do not matter, and an empty value counts as not set. A bad
value stops the job; a misspelt `SYMHEAP_` name gets a warning. Where a setting has other names,
ours wins, and then the first that is set.
";

    fn section(setting: &Setting) -> String {
        let Setting {
            name,
            meaning,
            takes,
            default,
            aliases,
            ..
        } = setting;
        let mut text =
            format!("\n## `{name}`\n\n{meaning}\n\n- Takes: {takes}\n- Default: {default}\n");
        if !aliases.is_empty() {
            text += &format!("- Also read: `{}`\n", aliases.join("`, `"));
        }
        text
    }

    #[test]
    fn generated_settings_page() {
        let sections: String = TABLE.iter().map(section).collect();
        symheap_tests::assert_generated("docs/settings.md", &format!("{INTRODUCTION}{sections}"));
    }
}
