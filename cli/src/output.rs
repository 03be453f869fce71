//! What every command prints with.

use std::io::{ErrorKind, IsTerminal, Write, stdout};

use anyhow::{Context, Result};
use cliquet_api::words::listed;
use serde::Serialize;
use serde_json::{Value, json};

/// The exit code of a command that could not do its work. One that finds a fault exits with 1.
pub const TROUBLE: u8 = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn render(self, value: Value) -> String {
        match self {
            Self::Json => format!("{value:#}\n"),
            Self::Yaml => cliquet_inject::to_yaml(&[value]),
        }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum View {
    Json,
    Yaml,
    Wide,
}

#[derive(clap::Args)]
pub struct Output {
    /// json or yaml for a program to read, or wide to leave nothing out
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<View>,
}

impl Output {
    pub fn is_text(&self) -> bool {
        self.output.is_none_or(|view| view == View::Wide)
    }

    pub fn is_yaml(&self) -> bool {
        self.output == Some(View::Yaml)
    }

    pub fn render(&self, report: &impl Serialize, text: impl FnOnce(Screen) -> String) -> String {
        match self.output {
            Some(View::Json) => Format::Json.render(json!(report)),
            Some(View::Yaml) => Format::Yaml.render(json!(report)),
            view => text(Screen { is_wide: view.is_some(), ..Screen::detect() }),
        }
    }
}

/// The numbers are those of the terminal's escape codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Faint = 2,
    Bad = 31,
    Good = 32,
    Pending = 33,
    Domain = 36,
}

/// Where text goes.
#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    /// Known only for a terminal.
    pub rows: Option<usize>,
    pub has_colour: bool,
    pub is_wide: bool,
}

impl Screen {
    pub const PLAIN: Self = Self { columns: 80, rows: None, has_colour: false, is_wide: false };

    pub fn detect() -> Self {
        let size = rustix::termios::tcgetwinsize(stdout()).ok().filter(|size| size.ws_col > 0);
        let variable = |name| std::env::var(name).unwrap_or_default();
        Self {
            columns: size.map_or(Self::PLAIN.columns, |size| usize::from(size.ws_col).max(60)),
            rows: size.map(|size| size.ws_row.into()),
            has_colour: stdout().is_terminal()
                && variable("NO_COLOR").is_empty()
                && variable("TERM") != "dumb",
            is_wide: false,
        }
    }

    pub fn paint(self, tone: Tone, text: &str) -> String {
        if self.has_colour { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text.to_owned() }
    }

    /// The first few names, or with `-o wide` all.
    pub fn listed(self, names: impl IntoIterator<Item = impl ToString>) -> String {
        match self.is_wide {
            true => Vec::from_iter(names.into_iter().map(|name| name.to_string())).join(", "),
            false => listed(names),
        }
    }

    /// Harmless lines that fit the screen, for a place `indent` columns in. No word is broken, so names can be copied.
    pub fn wrap(self, indent: usize, text: &str) -> String {
        let (mut wrapped, mut column) = (String::new(), indent);
        for word in harmless(text).split_whitespace() {
            let length = word.chars().count();
            if column > indent && column + 1 + length > self.columns && !self.is_wide {
                (wrapped, column) = (format!("{wrapped}\n{:indent$}", ""), indent);
            } else if column > indent {
                (wrapped, column) = (wrapped + " ", column + 1);
            }
            (wrapped, column) = (wrapped + word, column + length);
        }
        wrapped + "\n"
    }
}

/// As kubectl shows an age.
pub fn span(seconds: i64) -> String {
    match seconds {
        ..1 => "<1s".to_owned(),
        1..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    try_print(text).map(drop)
}

/// Returns whether anyone still reads.
pub fn try_print(text: &str) -> Result<bool> {
    let mut out = stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write the output"),
    }
}

/// Text from a cluster or a file, with nothing left in it that a terminal would obey.
pub fn harmless(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
