//! Reads just enough of a file to tell who wrote it, and for which processes.

use std::path::Path;

use clog2::{Body, CommEvent, Reader, Uuid};
use ranktrace_environment::secrets;
use ranktrace_formats::{DecodeError, Decoder, Item, plain};
use ranktrace_model::{Note, Process};
use rustc_hash::FxHashMap;

use crate::error::Fault;
use crate::file::{FileReader, Silent, TraceFile};
use crate::run::{Member, since_1970};

/// Far above any job, and low enough that a list of missing ranks fits in memory.
pub const MAX_RANKS: u32 = 1 << 22;

pub enum Head {
    Ours(Vec<Member>),
    /// MPE's files hold no date, so the file's own orders them.
    Mpe {
        world: Option<(Uuid, i32)>,
        modified_ns: i64,
    },
}

pub fn read(path: &Path) -> Result<(TraceFile, Head), Fault> {
    match read_once(path) {
        // A running process rewrites its header in place, and may have done so under our read.
        Err(Fault::Decode { cause: DecodeError::DamagedNote, .. }) => read_once(path),
        result => result,
    }
}

fn read_once(path: &Path) -> Result<(TraceFile, Head), Fault> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(Fault::NotAFile);
    }
    let mut reader = Reader::with_capacity(FileReader::new(path, &Silent), 16 << 10)?;
    let file =
        TraceFile { path: path.to_owned(), bytes: metadata.len(), preamble: reader.preamble().clone(), patch: None };
    if file.preamble.max_comm_world_size > MAX_RANKS {
        return Err(Fault::Record { offset: 0, what: "(the preamble) claims more than 4,194,304 processes" });
    }
    let finalized = file.preamble.finalized;
    let mut processes = Vec::<Member>::new();
    let mut decoders = FxHashMap::<i32, Decoder>::default();
    // Only `clog2_join` leaves shifts in a finalized file of ours, and it scatters the headers by their times.
    let mut shifts = FxHashMap::<i32, i64>::default();
    let (mut world, mut ours) = (None, false);
    let offset = loop {
        let offset = reader.offset();
        let record = match reader.next_record() {
            Ok(Some(record)) => record,
            Ok(None) => break offset,
            Err(_) if !processes.is_empty() || (world.is_some() && !ours) => break offset,
            Err(error) => return Err(error.into()),
        };
        let scattered = ours && !shifts.is_empty();
        match record.body {
            Body::Comm(CommEvent { action: CommEvent::WORLD, uuid, world_rank, .. }) => {
                ours |= uuid == plain::world_entry().uuid;
                world.get_or_insert((uuid, world_rank));
            }
            Body::TimeShift(stored) if finalized => {
                shifts.insert(record.rank, plain::nanoseconds(stored.shift));
            }
            Body::ConstDef(_) if plain::is_note(&record.body) => {
                ours = true;
                let items = match decoders.entry(record.rank).or_default().decode_all(&record) {
                    Ok(items) => items,
                    Err(cause) if processes.is_empty() => return Err(Fault::Decode { offset, cause }),
                    Err(_) => break offset,
                };
                let Some(Item::Note(_, note)) = items.into_iter().next_back() else { continue };
                match *note {
                    Note::Process(process) => {
                        check(&process).map_err(|what| Fault::Record { offset, what })?;
                        processes.push(Member::new(*process, record.rank));
                    }
                    Note::Snapshot(snapshot) => {
                        if let Some(member) = processes.iter_mut().rfind(|member| member.row == record.rank) {
                            member.snapshot = Some(snapshot.into());
                        }
                        if !finalized {
                            break offset;
                        }
                    }
                    Note::Cropped(bounds) => {
                        let own = processes.iter_mut().filter(|member| member.row == record.rank);
                        own.for_each(|member| member.cropped = bounds);
                    }
                    _ if scattered => {}
                    _ => break offset,
                }
            }
            Body::Bare(_) | Body::Cargo(_) | Body::Message(_) | Body::Collective(_) if !scattered => break offset,
            _ => {}
        }
    };
    if !ours {
        return Ok((file, Head::Mpe { world, modified_ns: since_1970(metadata.modified()?) }));
    }
    if processes.is_empty() {
        return Err(Fault::Record { offset, what: "stands where the header of a process should" });
    }
    for Member { row, header: process, .. } in &mut processes {
        // Release 0.1.0 recorded the arguments as they were.
        process.command = secrets::mask(process.command.iter().map(String::as_str));
        let shift = shifts.get(row).copied().unwrap_or(0);
        process.origin_ns = process.origin_ns.saturating_add(shift);
        process.wall_origin_ns = process.wall_origin_ns.saturating_add(shift);
    }
    Ok((file, Head::Ours(processes)))
}

fn check(process: &Process) -> Result<(), &'static str> {
    const THIRTY_YEARS: u64 = 1_000_000_000_000_000_000;
    if process.world.as_ref().is_some_and(|world| world.rank >= world.size || world.size > MAX_RANKS) {
        return Err("ends a header whose rank or world size is impossible (the limit is 4,194,304 ranks)");
    }
    if [process.started_ns, process.heartbeat_ns].iter().any(|ns| ns.abs_diff(process.origin_ns) > THIRTY_YEARS) {
        return Err("ends a header whose times are impossible");
    }
    Ok(())
}
