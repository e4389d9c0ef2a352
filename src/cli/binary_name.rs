//! The name under which the binary was invoked: `vitrine`, or `kubectl vitrine` as a kubectl plugin.

use std::path::Path;

const PLUGIN_NAME: &str = "kubectl vitrine";

pub fn is_kubectl_plugin() -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with("kubectl-vitrine"))
}

/// Returns the name to use in a command that is suggested to the user.
pub fn get_binary_name() -> &'static str {
    if is_kubectl_plugin() { PLUGIN_NAME } else { "vitrine" }
}

/// Makes the usage lines and examples of `command` start with `kubectl vitrine`.
pub fn adapt_help_for_plugin(command: clap::Command) -> clap::Command {
    rewrite_examples(command).bin_name(PLUGIN_NAME)
}

fn rewrite_examples(command: clap::Command) -> clap::Command {
    let command = command.mut_subcommands(rewrite_examples);
    let Some(examples) = command.get_after_help().map(ToString::to_string) else { return command };

    command.after_help(examples.replace(" vitrine ", &format!(" {PLUGIN_NAME} ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adapt_help_for_plugin_rewrites_subcommand_examples() {
        let subcommand = clap::Command::new("list").after_help("Examples:\n  vitrine list app");
        let command = adapt_help_for_plugin(clap::Command::new("vitrine").subcommand(subcommand));

        let examples = command.find_subcommand("list").unwrap().get_after_help().unwrap();
        assert_eq!(examples.to_string(), "Examples:\n  kubectl vitrine list app");
    }
}
