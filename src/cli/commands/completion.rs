//! `vitrine completion`: generates a shell completion script.

use anyhow::Result;

use crate::cli::output;

/// Print a shell completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(vitrine completion bash)
  vitrine completion fish > ~/.config/fish/completions/vitrine.fish")]
pub struct CompletionArgs {
    /// Shell for which to generate the script
    shell: clap_complete::Shell,
}

impl CompletionArgs {
    pub fn run(self, root_command: &clap::Command) -> Result<()> {
        let mut command = strip_hidden_subcommands(root_command).version(env!("CARGO_PKG_VERSION"));

        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "vitrine", &mut script);
        output::write_stdout(script)
    }
}

/// Copies `command` without its hidden subcommands, which `clap_complete` would otherwise offer.
fn strip_hidden_subcommands(command: &clap::Command) -> clap::Command {
    // clap requires a `'static` name.
    let name: &'static str = command.get_name().to_owned().leak();
    let visible_subcommands = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());

    clap::Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments())
        .subcommands(visible_subcommands.map(strip_hidden_subcommands))
}

#[cfg(test)]
mod tests {
    use clap::Command;

    use super::*;

    #[test]
    fn strip_hidden_subcommands_removes_nested_hidden_command() {
        let asset = Command::new("asset").subcommands([Command::new("add"), Command::new("receive").hide(true)]);
        let stripped = strip_hidden_subcommands(&Command::new("vitrine").subcommand(asset));

        let subcommands = stripped.find_subcommand("asset").unwrap().get_subcommands();
        assert_eq!(subcommands.map(Command::get_name).collect::<Vec<_>>(), ["add"]);
    }
}
