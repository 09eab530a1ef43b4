//! A program to run, untraced and traced.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::user::{NOBODY, confine};
use super::{Mpi, Output, Scratch, Trace, User, compile, library, target};

#[derive(Default)]
pub struct Job {
    /// The launcher and its arguments, if any, then the program and its own.
    line: Vec<OsString>,
    ranks: u64,
    env: Vec<(String, OsString)>,
    preloaded_before: Vec<PathBuf>,
    preloaded_after: Vec<PathBuf>,
    /// For `confine.c`.
    limits: Vec<String>,
    as_nobody: bool,
}

impl Job {
    /// A source file of `tests/programs`, under the MPI's launcher.
    pub fn mpi(mpi: Mpi, ranks: u64, source: &str) -> Self {
        Self::launched(mpi, ranks, compile(Some(mpi), source, &[]))
    }

    /// A source file of `tests/programs` that uses no MPI.
    pub fn threads(source: &str) -> Self {
        Self::plain(compile(None, source, &[]))
    }

    pub fn launched(mpi: Mpi, ranks: u64, program: impl AsRef<OsStr>) -> Self {
        Self { ranks, ..Self::plain(mpi.launcher()).arg("-n").arg(ranks.to_string()).arg(program) }
    }

    pub fn plain(program: impl AsRef<OsStr>) -> Self {
        Self { line: vec![program.as_ref().into()], ranks: 1, ..Self::default() }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.line.push(arg.as_ref().into());
        self
    }

    /// Set for both runs.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Another library for `LD_PRELOAD`, in both runs, in front of ours.
    pub fn preload_before(mut self, library: impl Into<PathBuf>) -> Self {
        self.preloaded_before.push(library.into());
        self
    }

    pub fn preload_after(mut self, library: impl Into<PathBuf>) -> Self {
        self.preloaded_after.push(library.into());
        self
    }

    pub fn by(mut self, user: User) -> Self {
        self.limits.splice(..0, user.limit());
        Self { as_nobody: user.is_nobody(), ..self }
    }

    /// Under one of the limits that `confine.c` lists.
    pub fn confined(mut self, limit: impl Into<String>) -> Self {
        self.limits.push(limit.into());
        self
    }

    /// A directory that the job's user can write to.
    pub fn scratch(&self) -> Scratch {
        if self.as_nobody { Scratch::owned_by(NOBODY) } else { Scratch::new() }
    }

    /// The word, or a copy of the built file that it names, if the job's user needs one.
    fn within_reach(&self, scratch: &Scratch, word: impl AsRef<Path>) -> PathBuf {
        let word = word.as_ref();
        if self.as_nobody && word.starts_with(target()) { scratch.install(word) } else { word.into() }
    }

    pub fn line(&self) -> &[OsString] {
        &self.line
    }

    /// The command, untraced.
    pub fn command(&self, scratch: &Scratch) -> Command {
        let mut line: Vec<_> = self.line.iter().map(|word| self.within_reach(scratch, word)).collect();
        if !self.limits.is_empty() {
            line.splice(..0, [confine()].into_iter().chain(self.limits.iter().map(Into::into)).chain(["--".into()]));
        }
        let mut command = scratch.command(&line[0]);
        command.args(&line[1..]).envs(self.env.iter().cloned()).env("LD_PRELOAD", self.preloads(&[]));
        command
    }

    fn preloads(&self, ours: &[PathBuf]) -> OsString {
        std::env::join_paths([&self.preloaded_before, ours, &self.preloaded_after].concat()).unwrap()
    }

    /// The command under a bare `LD_PRELOAD`, which the launcher inherits too.
    pub fn preloaded(&self, scratch: &Scratch) -> Command {
        let mut command = self.command(scratch);
        command.env("LD_PRELOAD", self.preloads(&[self.within_reach(scratch, library())]));
        command
    }

    #[track_caller]
    pub fn untraced(&self) -> Output {
        let scratch = self.scratch();
        scratch.run(&mut self.command(&scratch)).success()
    }

    /// Runs it both ways. It must succeed and print the same, and leave a whole trace.
    #[track_caller]
    pub fn trace(&self) -> Trace {
        let untraced = self.untraced();
        let trace = self.trace_only();
        assert_eq!(trace.output.lines(), untraced.lines(), "tracing changed the output");
        assert_eq!(trace.output.stderr, untraced.stderr, "tracing changed standard error");
        trace
    }

    /// As [`Self::trace_only`], while no other test runs a command.
    #[track_caller]
    pub fn trace_alone(&self) -> Trace {
        let scratch = self.scratch();
        let output = scratch.run_alone(&mut self.preloaded(&scratch)).success();
        Trace::read(scratch, "ranktrace.out", output).whole(self.ranks)
    }

    /// As [`Self::trace`], for a run whose output is expected to differ.
    #[track_caller]
    pub fn trace_only(&self) -> Trace {
        let scratch = self.scratch();
        let output = scratch.run(&mut self.preloaded(&scratch)).success();
        Trace::read(scratch, "ranktrace.out", output).whole(self.ranks)
    }
}
