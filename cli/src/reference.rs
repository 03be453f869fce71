//! The pages that are generated from this crate. `UPDATE_DOCS=1 cargo test --workspace` rewrites them.

use clap::CommandFactory;
use cliquet_simulation::docs::keep_table;

use crate::Arguments;

#[test]
fn the_reference_has_every_command() {
    let mut root = Arguments::command();
    let flags = |command: &clap::Command| {
        let rows = command.get_arguments().filter(|it| !it.is_hide_set()).map(|argument| {
            let names = [
                argument.get_short().map(|it| format!("-{it}")),
                argument.get_long().map(|it| format!("--{it}")),
            ];
            let value = argument
                .get_value_names()
                .filter(|_| argument.get_action().takes_values())
                .map(|it| it[0].to_string());
            let words =
                Vec::from_iter(names.into_iter().flatten()).join(", ") + " " + &value.unwrap_or_default();
            let default =
                argument.get_default_values().first().map(|it| format!(". Default: `{}`", it.display()));
            let choices =
                Vec::from_iter(argument.get_possible_values().iter().map(|it| it.get_name().to_owned()))
                    .join(", ");
            format!(
                "| `{}` | {}{} |\n",
                words.trim(),
                argument.get_help().map_or(choices, ToString::to_string),
                default.unwrap_or_default()
            )
        });
        format!("| Argument | Meaning |\n|---|---|\n{}", rows.collect::<String>())
    };
    let mut text = flags(&root);
    for command in root.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        let about =
            command.get_long_about().or(command.get_about()).unwrap().to_string().replacen("\n\n", ". ", 1);
        text += &format!(
            "\n### {}\n\n{}.\n\n{}",
            command.get_name(),
            about.trim_end_matches('.'),
            flags(command)
        );
    }
    keep_table("commands.md", "commands", &text);
}
