//! Completion, for shells and for kubectl.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, ValueEnum};
use clap_complete::Shell;

use crate::output::print;

/// The hidden command through which kubectl asks.
pub const REQUEST: &str = "__complete";

/// The generated script for bash loses its subcommands if the program's name has a hyphen.
const BASH: &str = r#"_kubectl_cliquet() {
  mapfile -t COMPREPLY < <("$1" __complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" | grep -v '^:')
}
complete -o default -F _kubectl_cliquet kubectl-cliquet
"#;

#[derive(Clone, Copy, ValueEnum)]
enum Asker {
    Bash,
    Zsh,
    Fish,
    Kubectl,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "FOR")]
    asker: Asker,
}

pub fn run(options: &Options, root: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    let mut generate = |shell: Shell| {
        clap_complete::generate(
            shell,
            &mut root.clone().name("kubectl-cliquet"),
            "kubectl-cliquet",
            &mut script,
        )
    };
    match options.asker {
        Asker::Bash => script = BASH.into(),
        Asker::Zsh => generate(Shell::Zsh),
        Asker::Fish => generate(Shell::Fish),
        Asker::Kubectl => script = format!("#!/bin/sh\nexec kubectl-cliquet {REQUEST} -- \"$@\"\n").into(),
    }
    print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct Request {
    /// The last is the one to complete.
    #[arg(last = true)]
    words: Vec<String>,
}

/// One candidate a line, then cobra's directive: 4 turns the completion of file names off.
pub fn answer(request: &Request, mut root: Command) -> Result<ExitCode> {
    let (last, before) = request.words.split_last().map_or(("", &[][..]), |(last, before)| (last, before));
    root.build();
    let (mut words, takes_file) = candidates(&root, before, last.starts_with('-'));
    words.retain(|word| word.starts_with(last));
    words.push(if takes_file { ":0" } else { ":4" }.to_owned());
    print(&(words.join("\n") + "\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn candidates(root: &Command, before: &[String], is_flag: bool) -> (Vec<String>, bool) {
    let command = before.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(root);
    let values = |argument: &clap::Arg| {
        Vec::from_iter(argument.get_possible_values().iter().map(|it| it.get_name().to_owned()))
    };
    let open =
        command.get_arguments().filter(|argument| argument.get_action().takes_values()).find(|argument| {
            let names = [
                argument.get_long().map(|it| format!("--{it}")),
                argument.get_short().map(|it| format!("-{it}")),
            ];
            before.last().is_some_and(|word| names.contains(&Some(word.clone())))
        });
    match open {
        Some(argument) => (
            values(argument),
            argument.get_value_names().is_some_and(|it| it[0] == "FILE" || it[0] == "PATH"),
        ),
        None if is_flag => (
            command
                .get_arguments()
                .filter(|it| !it.is_hide_set())
                .filter_map(|it| Some(format!("--{}", it.get_long()?)))
                .collect(),
            false,
        ),
        None => {
            let commands =
                command.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name().to_owned());
            (commands.chain(command.get_positionals().flat_map(values)).collect(), false)
        }
    }
}
