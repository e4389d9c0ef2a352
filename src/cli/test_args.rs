//! Parses a command's arguments in unit tests.

/// Parses `command_line`, which is split at whitespace, as the arguments of the command that `T` defines.
pub fn parse_args<T: clap::Args>(command_line: &str) -> Result<T, clap::Error> {
    let command = T::augment_args(clap::Command::new("test").no_binary_name(true));
    T::from_arg_matches(&command.try_get_matches_from(command_line.split_whitespace())?)
}
