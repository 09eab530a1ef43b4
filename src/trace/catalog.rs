//! Finds the runs in files and directories.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clog2::Uuid;
use ranktrace_model::{Function, Note};
use rustc_hash::FxHashSet;

use crate::error::{Error, FileFault};
use crate::file::{Silent, TraceFile, is_named_like_a_trace};
use crate::header::Head;
use crate::run::{Member, Run};
use crate::{grouping, recovery};

#[derive(Debug)]
pub struct Catalog {
    /// Oldest first. Never empty, unless no path was given.
    pub runs: Vec<Run>,
    /// The entries of directories that could not be read as traces, and leftover rings that could not be used.
    pub skipped: Vec<FileFault>,
}

impl Catalog {
    /// Reads the heads of the files, and of those in the directories. A file that is named must be readable, and a
    /// directory must hold one that is.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let (mut heads, mut skipped) = (Vec::new(), Vec::new());
        for path in paths.iter().map(AsRef::as_ref) {
            let blame = |fault| FileFault { path: path.to_owned(), fault };
            if !path.is_dir() {
                heads.push(recovery::open(path, &mut skipped).map_err(blame)?);
                continue;
            }
            let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut entries: Vec<PathBuf> = entries.map_err(|error| blame(error.into()))?;
            // Hidden files are the file system's own, or output that is still being written.
            entries.retain(|entry| !entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
            entries.sort();
            let (found, faults) = read_all(entries);
            if found.is_empty() {
                let damaged = faults.into_iter().find(|fault| is_named_like_a_trace(&fault.path));
                return Err(damaged.map_or_else(|| Error::NoTrace(path.to_owned()), Error::File));
            }
            heads.extend(found);
            skipped.extend(faults);
        }
        Ok(Self { runs: runs(heads), skipped })
    }

    /// As [`Catalog::open`], for files of which any or all may be unreadable. `runs` may be empty.
    pub fn of_readable(files: Vec<PathBuf>) -> Self {
        let (heads, skipped) = read_all(files);
        Self { runs: runs(heads), skipped }
    }

    /// The index of the run that started last. Threads that a job's scripts start beside it do not hide the job,
    /// and nor do the worlds that it spawns.
    pub fn latest(&self) -> usize {
        let Some(last) = self.runs.last() else { return 0 };
        let job = self.runs.iter().rposition(|run| run.world_size().is_some());
        let latest = job.filter(|&at| self.runs[at].ended_ns > last.started_ns).unwrap_or(self.runs.len() - 1);
        let spawner = |world, job| if has_spawned(&self.runs[job], &self.runs[world]) { job } else { world };
        (0..latest).rev().fold(latest, spawner)
    }
}

pub fn spawns(call: Function) -> bool {
    matches!(call, Function::MPI_Comm_spawn | Function::MPI_Comm_spawn_multiple)
}

/// Tells a world that `job` spawned from one that merely ran beside it: `job` was alive when `world` started, and asked
/// for a world before that one ended. No header says so, so this reads `job` up to that point if the two overlap.
fn has_spawned(job: &Run, world: &Run) -> bool {
    let both_mpi = [job, world].iter().all(|run| !run.is_mpe() && run.world_size().is_some());
    if !both_mpi || !(job.started_ns..job.ended_ns).contains(&world.started_ns) {
        return false;
    }
    let until = world.ended_ns.saturating_sub(job.started_ns);
    // Sites are kept past the size limit, where the calls themselves are not.
    let answer = job.walk(&Silent, |step| match step.note() {
        _ if step.at.0 > until => Err(false),
        Some(Note::Site(site)) if spawns(site.call) => Err(true),
        _ => Ok(()),
    });
    matches!(answer, Err(true))
}

fn read_all(files: Vec<PathBuf>) -> (Vec<(TraceFile, Head)>, Vec<FileFault>) {
    let (mut heads, mut faults) = (Vec::new(), Vec::new());
    for path in files {
        match recovery::open(&path, &mut faults) {
            Ok(opened) => heads.push(opened),
            Err(fault) => faults.push(FileFault { path, fault }),
        }
    }
    (heads, faults)
}

fn runs(mut heads: Vec<(TraceFile, Head)>) -> Vec<Run> {
    // A merged file often lies beside its inputs. They win, because a running job may have added to them.
    heads.sort_by_key(|(file, _)| (file.preamble.finalized, std::cmp::Reverse(file.bytes)));
    let (mut files, mut members, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
    // MPE's local files are gathered by their world, which takes the date of its first file.
    let (mut runs, mut locals) = (Vec::new(), Vec::<(Uuid, i64, BTreeMap<i32, TraceFile>)>::new());
    for (file, head) in heads {
        match head {
            Head::Ours(processes) => {
                for member in processes {
                    if seen.insert((member.machine().to_owned(), member.header.id, member.header.started_ns)) {
                        members.push(Member { file: files.len(), ..member });
                    }
                }
                files.push(file);
            }
            Head::Mpe { world: Some((world, rank)), modified_ns } if !file.preamble.finalized => {
                match locals.iter_mut().find(|(known, ..)| *known == world) {
                    Some((.., by_rank)) => _ = by_rank.entry(rank).or_insert(file),
                    None => locals.push((world, modified_ns, BTreeMap::from([(rank, file)]))),
                }
            }
            Head::Mpe { modified_ns, .. } => runs.push(Run::of_mpe(vec![file], modified_ns)),
        }
    }
    runs.extend(locals.into_iter().map(|(_, date, by_rank)| Run::of_mpe(by_rank.into_values().collect(), date)));
    runs.extend(grouping::group(members).into_iter().map(|members| Run::new(members, &files)));
    runs.sort_by_key(|run| run.started_ns);
    grouping::mark_one_rank_jobs(&mut runs);
    runs
}
