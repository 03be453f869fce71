//! What `doctor` and `verify` find, and its table.

use serde::Serialize;

use crate::output::{Screen, Tone};

const FINDINGS_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Fail,
    Warn,
    /// It could not be checked.
    Skipped,
    Pass,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub detail: String,
    /// The nodes that it is true of, if it is about nodes.
    pub nodes: Vec<String>,
    pub cure: Option<String>,
}

impl Finding {
    pub fn pass(detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Pass, detail: detail.into(), nodes: Vec::new(), cure: None }
    }

    pub fn skipped(detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Skipped, ..Self::pass(detail) }
    }

    pub fn warn(detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warn, cure: Some(cure.into()), ..Self::pass(detail) }
    }

    pub fn fail(detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { verdict: Verdict::Fail, ..Self::warn(detail, cure) }
    }

    pub fn on(self, nodes: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { nodes: nodes.into_iter().map(|node| node.to_string()).collect(), ..self }
    }
}

#[derive(Debug, Serialize)]
pub struct Entry {
    pub check: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub checks: Vec<Entry>,
}

impl Report {
    pub fn has(&self, verdict: Verdict) -> bool {
        self.checks.iter().any(|entry| entry.finding.verdict == verdict)
    }

    pub fn text(&self, screen: Screen) -> String {
        let (mut text, shown) = (String::new(), if screen.is_wide { usize::MAX } else { FINDINGS_SHOWN });
        for entries in self.checks.chunk_by(|one, other| one.check == other.check) {
            for Entry { check, finding: Finding { verdict, detail, nodes, cure } } in
                entries.iter().take(shown)
            {
                let word = match verdict {
                    Verdict::Pass => screen.paint(Tone::Good, "ok  "),
                    Verdict::Warn => screen.paint(Tone::Pending, "warn"),
                    Verdict::Fail => screen.paint(Tone::Bad, "FAIL"),
                    Verdict::Skipped => screen.paint(Tone::Faint, "skip"),
                };
                let names = screen.listed(nodes);
                let detail = if nodes.is_empty() { detail.clone() } else { format!("{names}: {detail}") };
                text += &format!("{word}  {check:13}  {}", screen.wrap(21, &detail));
                text.extend(cure.iter().map(|cure| format!("{:>19}  {}", "Cure:", screen.wrap(21, cure))));
            }
            if entries.len() > shown {
                text += &format!("{:21}and {} more; -o wide shows all\n", "", entries.len() - shown);
            }
        }
        text
    }
}
