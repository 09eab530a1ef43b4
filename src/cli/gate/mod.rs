//! `ranktrace baseline`, `check` and `diff`

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn main(command: &Command) -> anyhow::Result<std::process::ExitCode> {
    match *command {}
}
