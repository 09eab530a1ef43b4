//! What `doctor` found.

use crate::terminal::paragraph;

/// Each check is a name and what was found. The text of a check that failed must end with the remedy.
pub fn checklist(checks: &[(&str, Result<String, String>)]) -> String {
    let width = checks.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let lines = checks.iter().map(|(name, outcome @ (Ok(text) | Err(text)))| {
        paragraph(&format!("{}  {name:width$}  ", if outcome.is_ok() { "ok" } else { "! " }), text) + "\n"
    });
    lines.collect()
}
