//! What the binaries' command lines have in common: how a mistake is told, and a description of
//! the options, from which `cargo xtask dist` makes man pages and shell completions.

#![forbid(unsafe_code)]

pub mod spelling;

use std::io::Write;
use std::{env, io, process};

use clap::builder::StyledStr;
use clap::{Arg, ArgAction, Command, CommandFactory, Parser};
use gpu_offload_common::Problem;
use serde_json::{Value, json};

/// The status after a mistake on the command line.
pub const MISTAKE: u8 = 2;

/// Parses this process's arguments, and gives a mistake the form of every other error. Ends the
/// process after `--help`, `--version` and `--describe-options`.
pub fn parse<T: Parser>() -> Result<T, Problem> {
    describe_if_asked::<T>();
    T::try_parse().map_err(|error| {
        let text = error.render().to_string();
        let Some(message) = text.strip_prefix("error: ") else {
            error.exit()
        };
        let lines = || message.lines().map(str::trim);
        let cause: Vec<_> = lines().take_while(|line| !line.is_empty()).collect();
        let tip = lines().find_map(|line| line.strip_prefix("tip: "));
        let cure = tip.unwrap_or("add --help to see how the command is used");
        Problem::new(cause.join(" "), cure)
    })
}

/// If the only argument is `--describe-options`, prints the options as JSON and ends the process.
/// Only the `xtask` of the same release reads that, so it is not a stable format.
pub fn describe_if_asked<T: CommandFactory>() {
    if env::args_os().skip(1).eq(["--describe-options"]) {
        let written = writeln!(io::stdout(), "{}", describe(&T::command()));
        process::exit(written.is_err().into());
    }
}

fn describe(command: &Command) -> Value {
    let arguments = command.get_arguments().filter(|it| !it.is_hide_set());
    let commands = command.get_subcommands().filter(|it| !it.is_hide_set());
    json!({
        "name": command.get_name(),
        "about": plain(command.get_about()),
        "long_about": plain(command.get_long_about()),
        "after_help": plain(command.get_after_help()),
        "arguments": arguments.map(describe_argument).collect::<Vec<_>>(),
        "commands": commands.map(describe).collect::<Vec<_>>(),
    })
}

fn describe_argument(argument: &Arg) -> Value {
    let defaults = argument.get_default_values().iter();
    let choices = argument.get_possible_values();
    let takes_value = argument.get_action().takes_values();
    let choices = choices.iter().filter(|it| takes_value && !it.is_hide_set());
    json!({
        "id": argument.get_id().as_str(),
        "short": argument.get_short(),
        "long": argument.get_long(),
        "help": plain(argument.get_help()),
        "long_help": plain(argument.get_long_help()),
        "takes_value": takes_value,
        "value_name": argument.get_value_names().and_then(<[_]>::first).map(|it| it.as_str()),
        "defaults": defaults.map(|it| it.to_string_lossy()).collect::<Vec<_>>(),
        "choices": choices.map(|it| it.get_name()).collect::<Vec<_>>(),
        "required": argument.is_required_set(),
        "repeats": matches!(argument.get_action(), ArgAction::Append),
        "global": argument.is_global_set(),
        "after_dashes": argument.is_last_set(),
        "takes_the_rest": argument.is_trailing_var_arg_set(),
    })
}

fn plain(text: Option<&StyledStr>) -> Option<String> {
    text.map(StyledStr::to_string)
}
