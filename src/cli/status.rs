//! `ranktrace status`

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: &Arguments) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this command is not built yet")
}
