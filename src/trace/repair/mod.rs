//! Mends a file in place, so that MPE's tools take it and it reads as it did before.
//!
//! No good record is moved or changed. What readers make up at a file's end, the returns of open calls and the mark of
//! a cut, is written down there. A whole file is not written to, and one that has records behind its damage is copied
//! first. The caller owes that nobody else repairs the file meanwhile.

mod patch;
mod survey;
mod table;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};

use ranktrace_model::{Process, State};

use crate::catalog::Catalog;
use crate::error::Fault;
use crate::file::{Silent, TraceFile};
use crate::header::{self, Head};
use crate::run::{Member, Run};
use crate::{liveness, mpe, recovery};
use patch::Patch;
use survey::Survey;

/// What was done to a file. The default is nothing: it was whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mended {
    /// The process's last events have been taken from the rings that it left.
    pub recovered: bool,
    /// Why rings that it left could not be used. This alone is no change to the file.
    pub unused_rings: Option<String>,
    /// How many parts of its packed timeline are damaged. They cannot be mended, so this too is no change.
    pub lost_chunks: usize,
    /// The byte at which the file was cut or damaged, and where it is marked as incomplete.
    pub cut_at: Option<u64>,
    /// The calls and regions that were open, and have been ended.
    pub closed: usize,
    /// The last block was short, but lacked no record.
    pub padded: bool,
    /// The communicator table was lost, and has been made from the records.
    pub table: bool,
    /// How many damaged packed blocks have got their ENDBLOCK back, so that MPE's tools get past them.
    pub bridged: usize,
    /// A copy of the file as it was, because there was data behind the damage.
    pub original: Option<PathBuf>,
}

/// Why a file was not mended.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Unreadable(#[from] Fault),
    #[error("its process is still running, as pid {pid} on {host}; repair it once that has ended")]
    Running { pid: u32, host: String },
    #[error("process {pid} still has it open for writing; repair it once that has ended")]
    Open { pid: u32 },
    #[error("it is damaged at byte {offset}, and no copy can be made to keep what follows: {cause}")]
    NoCopy { offset: u64, cause: io::Error },
    #[error("cannot write it: {0}")]
    Write(io::Error),
}

/// Whether a process on another host wrote the file. Only there can its last events be recovered, and only there can a
/// suspended process be told from a dead one. Merged files and MPE's belong to no host.
pub fn is_of_another_host(path: &Path) -> bool {
    let Ok((file, Head::Ours(processes))) = header::read(path) else { return false };
    // A container may have a name of its own and still share the host's `/dev/shm`.
    let is_foreign = |process: &Process| !liveness::is_here(process) && recovery::rings(path, process).is_none();
    !file.preamble.finalized && processes.iter().any(|member| is_foreign(&member.header))
}

/// Mends one file, ours or MPE's, local or finalized. If that is interrupted, the file still reads as it did, and
/// another call finishes the work.
pub fn mend(path: &Path) -> Result<Mended, Refusal> {
    let (mut file, mut runs, unused_rings) = open(path)?;
    if !file.preamble.finalized
        && let Some(member) = runs.iter().flat_map(|run| &run.members).find(|member| is_writing(path, member))
    {
        return Err(Refusal::Running { pid: member.header.id.pid, host: member.header.host.clone() });
    }
    let recovered = file.patch.is_some();
    if recovered {
        recovery::fold(path).map_err(|failure| Refusal::Write(io::Error::other(failure.fault)))?;
        (file, runs, _) = open(path)?;
    }
    let members: Vec<&Member> = runs.iter().flat_map(|run| &run.members).collect();
    let (first_damage, lost_chunks) = damage(&runs)?;
    let survey = Survey::of(&file, &members, first_damage)?;
    let patch = Patch::plan(&file, &survey, &survey.ending(&file, &members))?;
    let mut mended = Mended {
        recovered,
        unused_rings,
        lost_chunks,
        cut_at: survey.cut.then_some(survey.end),
        closed: survey.closing.values().map(Vec::len).sum(),
        padded: patch.only_pads(),
        table: survey.table_is_lost,
        bridged: survey.broken_blocks.len(),
        original: None,
    };
    if patch.is_empty() {
        return Ok(mended);
    }
    if members.is_empty()
        && let Some(pid) = liveness::writer_of(path)
    {
        return Err(Refusal::Open { pid });
    }
    let writable = std::fs::OpenOptions::new().write(true).open(path).map_err(Refusal::Write)?;
    if patch.destroys_data().map_err(Fault::from)? {
        let copy = patch::keep_original(path).map_err(|cause| Refusal::NoCopy { offset: survey.end, cause })?;
        mended.original = Some(copy);
    }
    let modified = writable.metadata().and_then(|metadata| metadata.modified());
    patch.apply(&writable).map_err(Refusal::Write)?;
    if members.is_empty() {
        // MPE's runs are ordered by their files' dates. Only a file's owner may set one.
        let _ = modified.and_then(|modified| writable.set_modified(modified));
    }
    Ok(mended)
}

/// A file that `clog2_join` made may hold several runs. Also returns why the file's rings are of no use.
fn open(path: &Path) -> Result<(TraceFile, Vec<Run>, Option<String>), Fault> {
    let Catalog { runs, mut skipped } = Catalog::of_readable(vec![path.to_owned()]);
    match runs.first().and_then(|run| run.files.first()) {
        Some(file) => Ok((file.clone(), runs, skipped.pop().map(|rings| rings.to_string()))),
        None => Err(skipped.pop().map_or(Fault::NotAFile, |skipped| skipped.fault)),
    }
}

/// A process goes on writing for a moment after `MPI_Abort`. One in another pid namespace shows only by its rings.
fn is_writing(path: &Path, member: &Member) -> bool {
    matches!(member.header.state, State::Running | State::Finalized | State::Aborted)
        && (member.is_alive() || recovery::has_live_rings(path, &member.header))
}

/// The byte at which every reader gives up, and the number of chunks that they pass over. A fault that is no damage,
/// such as a newer format, is an error.
fn damage(runs: &[Run]) -> Result<(Option<u64>, usize), Fault> {
    let (mut first, mut lost_chunks) = (None, 0);
    for run in runs {
        let Ok(faults) = match run.is_mpe() {
            true => mpe::walk(run, &Silent, |_| Ok::<_, Infallible>(())).map(|(_, faults)| faults),
            false => run.walk(&Silent, |_| Ok(())),
        };
        let (chunks, others): (Vec<_>, _) = faults.into_iter().partition(|it| matches!(it.fault, Fault::Chunk { .. }));
        lost_chunks += chunks.len();
        for found in others {
            let offset = found.fault.damage_offset().ok_or(found.fault)?;
            first = Some(offset.min(first.unwrap_or(u64::MAX)));
        }
    }
    Ok((first, lost_chunks))
}
