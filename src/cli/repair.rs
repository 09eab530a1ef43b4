//! `ranktrace repair`

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: &Arguments) -> anyhow::Result<()> {
    anyhow::bail!("this command is not built yet")
}
