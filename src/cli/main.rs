//! The `ranktrace` command. Only this crate prints or exits.

mod console;
mod doctor;
mod draft;
mod gate;
mod lib_path;
mod merge;
mod print;
mod repair;
mod report;
mod run;
mod selection;
mod signals;
mod status;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Bad usage or input; clap uses the same.
const BAD_INPUT: u8 = 2;

/// Tells why an MPI or pthread program is slow, without rebuilding it.
#[derive(Parser)]
#[command(version, after_help = "Example: ranktrace run -- mpirun -n 4 ./app")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Trace a program or a launcher line, and print the report to stderr
    Run(run::Arguments),
    /// Show time, hot spots, calls, messages and locks of a trace
    Report(report::Arguments),
    /// Show where each rank of a running or dead job is, and who waits for whom
    Status(status::Arguments),
    #[command(flatten)]
    Gate(gate::Command),
    /// Merge a trace into one CLOG2 file, which MPE's tools and Jumpshot also read
    Merge(merge::Arguments),
    /// Mend the files of a job that died, so that MPE's tools take them
    Repair(repair::Arguments),
    /// List the preamble, communicators and records of a CLOG2 file
    Print(print::Arguments),
    /// Check what works on this machine, and say how to mend the rest
    Doctor,
    /// Print the path of libtrace.so, for LD_PRELOAD
    LibPath,
}

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let result = match Cli::parse().command {
        Command::Run(arguments) => run::main(&arguments),
        Command::Report(arguments) => report::main(&arguments).map(done),
        Command::Status(arguments) => status::main(&arguments),
        Command::Gate(command) => gate::main(&command),
        Command::Repair(arguments) => repair::main(&arguments).map(done),
        Command::Merge(arguments) => merge::main(&arguments).map(done),
        Command::Print(arguments) => print::main(&arguments).map(done),
        Command::Doctor => doctor::main().map(done),
        Command::LibPath => lib_path::main().map(done),
    };
    result.unwrap_or_else(|error| {
        // The reader has all that it wants, as with `| head`.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        console::say(format_args!("{error:#}"));
        ExitCode::from(BAD_INPUT)
    })
}
