//! What `doctor` found.

use crate::terminal::paragraph;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    name: &'static str,
    passed: bool,
    text: String,
}

impl Check {
    pub fn passed(name: &'static str, text: String) -> Self {
        Self { name, passed: true, text }
    }

    /// The text must end with the remedy.
    pub fn failed(name: &'static str, text: String) -> Self {
        Self { name, passed: false, text }
    }
}

pub fn checklist(checks: &[Check]) -> String {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let line = |Check { name, passed, text }: &Check| {
        paragraph(&format!("{}  {name:width$}  ", if *passed { "ok" } else { "! " }), text) + "\n"
    };
    checks.iter().map(line).collect()
}
