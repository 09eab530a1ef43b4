//! Works out where a process stands, from the flusher's state.

use std::collections::BTreeMap;

use ranktrace_formats::first_block::{SNAPSHOT_BYTES, StoredSnapshot};
use ranktrace_model::function::{Argument, Shape};
use ranktrace_model::ledger::Symptom;
use ranktrace_model::snapshot::{Awaits, Extent, Location, Operation, Snapshot, Thread};
use ranktrace_model::{Function, Role, Site, SiteId, Stacks};
use rustc_hash::FxHashMap;

use crate::ring_reader::RingReader;
use crate::thread_decoder::{Access, ActiveCall, Collector, ThreadDecoder};

/// This number of operations and counts never fits in the first block.
const TOO_MANY_ROWS: usize = SNAPSHOT_BYTES / 6;
/// After this time without a poll, a thread has stopped polling.
const POLL_SILENCE_NS: i64 = 1_000_000_000;

/// A thread that has been in one call on a file for less time is only passing through.
const LASTING_ACCESS_NS: i64 = 100_000_000;
/// The first block has little room, so a longer path loses its start.
const MAX_PATH_BYTES: usize = 256;

const MAX_SYMPTOMS: usize = 16;

/// Looks at the paths that threads are opening. `read` reads the one at an address.
pub fn watch_opens<'a, 'b: 'a>(
    readers: impl Iterator<Item = &'a mut RingReader<'b>>,
    read: impl Fn(u64) -> Option<Vec<u8>>,
) {
    for reader in readers {
        let unread = reader.decoder.access.as_ref().filter(|access| access.path.is_none());
        if let Some(path) =
            unread.and_then(|access| access.path_address()).and_then(|at| reader.while_still(|| read(at)))
        {
            reader.decoder.access.iter_mut().for_each(|access| access.path = Some(path.clone()));
        }
    }
}

/// Looks at the locks that threads wait for. `holder` reads who holds the one at an address, given the waiting call.
/// A holder counts once it is seen twice: a waiter that has just got the lock is still in its call.
pub fn watch_locks<'a, 'b: 'a>(
    readers: impl Iterator<Item = &'a mut RingReader<'b>>,
    holder: impl Fn(Function, u64) -> Option<u32>,
) {
    for reader in readers {
        if let Some(open) = reader.decoder.open.filter(|open| open.call.role() == Role::Lock) {
            let holders = [reader.while_still(|| holder(open.call, open.subject)), open.holders[0]];
            reader.decoder.open = Some(ActiveCall { holders, ..open });
        }
    }
}

/// Looks at the threads that poll a window, to see whether they compute in between. `cpu_ns` reads a tid's CPU time.
pub fn watch_window_polls<'a, 'b: 'a>(
    readers: impl Iterator<Item = &'a mut RingReader<'b>>,
    collector: &mut Collector,
    cpu_ns: impl Fn(u32) -> Option<i64>,
) {
    readers.for_each(|reader| reader.decoder.weigh_window_polls(collector, &cpu_ns));
}

/// Whether the looks above may have found something in the program's memory or clocks, which no ring tells.
pub fn has_looked<'a, 'b: 'a>(mut readers: impl Iterator<Item = &'a RingReader<'b>>) -> bool {
    readers.any(|RingReader { decoder, .. }| {
        decoder.access.is_some()
            || decoder.window_polling(i64::MIN).is_some()
            || decoder.open.is_some_and(|it| it.call.role() == Role::Lock)
    })
}

/// Whether [`whole`] can be built and stored within `bytes` of memory.
pub fn whole_fits_in(bytes: usize, collector: &Collector) -> bool {
    /// An operation is copied several times on its way, into lists that grow by doubling.
    const BYTES_PER_ROW: usize = 1024;
    collector.requests.rows(bytes / BYTES_PER_ROW) < bytes / BYTES_PER_ROW
}

/// The snapshot with all threads, operations and objects.
pub fn whole(collector: &Collector, readers: &[&RingReader], stacks: &Stacks) -> Snapshot {
    let mut builder = Builder::new(collector, readers);
    builder.list_operations();
    let objects = collector.requests.objects.states();
    let threads = readers.iter().map(|reader| builder.thread(reader)).collect();
    let (files, symptoms) = (builder.files(readers.len()), builder.symptoms());
    finish(
        Snapshot { threads, files, symptoms, operations: builder.operations, objects, ..Snapshot::default() },
        collector,
        stacks,
    )
}

/// What goes into the first block.
pub enum Fitted {
    Whole(StoredSnapshot),
    /// It has room for `whole_at`.
    Brief(Box<Snapshot>),
}

impl Fitted {
    /// `whole_at` is where the file has the whole snapshot, if it does.
    pub fn stored(&self, whole_at: Option<u64>) -> StoredSnapshot {
        match self {
            Self::Whole(stored) => stored.clone(),
            Self::Brief(brief) => {
                StoredSnapshot::new(Snapshot { extent: Extent::Brief { whole_at }, ..Snapshot::clone(brief) }, 0)
                    .unwrap_or_default()
            }
        }
    }
}

pub fn fitted(collector: &Collector, readers: &[&RingReader], stacks: &Stacks) -> Fitted {
    /// What the offset of the whole snapshot may add to a brief one.
    const SPARE: usize = 16;
    if collector.requests.rows(TOO_MANY_ROWS) < TOO_MANY_ROWS
        && let Some(stored) = StoredSnapshot::new(whole(collector, readers, stacks), 0)
    {
        return Fitted::Whole(stored);
    }
    let mut builder = Builder::new(collector, readers);
    let mut threads: Vec<_> = readers.iter().take(TOO_MANY_ROWS).map(|reader| builder.thread(reader)).collect();
    loop {
        let extent = Extent::Brief { whole_at: None };
        let brief = finish(
            Snapshot {
                extent,
                threads: threads.clone(),
                files: builder.files(threads.len()),
                symptoms: builder.symptoms(),
                ..Snapshot::default()
            },
            collector,
            stacks,
        );
        if threads.is_empty() || StoredSnapshot::new(brief.clone(), SPARE).is_some() {
            return Fitted::Brief(Box::new(brief));
        }
        threads.truncate(threads.len() / 2);
    }
}

/// Adds what holds for the whole process, and the definitions of what the snapshot names.
fn finish(mut snapshot: Snapshot, collector: &Collector, stacks: &Stacks) -> Snapshot {
    // The first block has little room, and only where the threads are is worth a long path.
    let of_threads = snapshot.threads.iter().filter_map(|thread| Some((thread.location.site()?, 4 * Site::DEPTH)));
    let of_objects = snapshot.objects.iter().flat_map(|state| &state.recent).map(|collective| collective.site);
    let others = of_objects.chain(snapshot.operations.iter().map(|operation| operation.site));
    let depths: BTreeMap<SiteId, usize> = others.map(|site| (site, Site::DEPTH)).chain(of_threads).collect();
    for (site, depth) in depths {
        collector.sites.get(site).inspect(|site| snapshot.add_site(site, stacks, depth));
    }
    Snapshot {
        lossy: collector.log.totals.lost_events != 0,
        thread_multiple: collector.thread_multiple,
        memory: collector.memory,
        mpi_progress_ns: collector.mpi_progress.map(|ns| collector.scale.monotonic(ns)),
        progress_ns: collector.scale.monotonic(collector.progress),
        openmp_progress_ns: collector.openmp_progress.map(|ns| collector.scale.monotonic(ns)),
        ..snapshot
    }
}

/// Whose operations they are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Handle(u64),
    /// The open call of this thread.
    Call(u32),
}

struct Builder<'a> {
    collector: &'a Collector,
    readers: &'a [&'a RingReader<'a>],
    operations: Vec<Operation>,
    /// Each owner's requests, oldest first, as indices of operations. `None` in a brief snapshot.
    requests: Option<FxHashMap<Owner, Vec<Vec<u32>>>>,
}

impl<'a> Builder<'a> {
    fn new(collector: &'a Collector, readers: &'a [&'a RingReader<'a>]) -> Self {
        Self { collector, readers, operations: Vec::new(), requests: None }
    }

    fn list_operations(&mut self) {
        let of_calls = self.readers.iter().filter_map(|RingReader { decoder, .. }| {
            let mut own = decoder.own;
            own.since = decoder.open?.since;
            Some((Owner::Call(decoder.thread), own))
        });
        let of_handles = self.collector.requests.all().map(|(handle, pending)| (Owner::Handle(handle), pending));
        let mut all: Vec<_> = of_handles.chain(of_calls).collect();
        all.sort_by_key(|(_, pending)| pending.order());
        let mut requests = FxHashMap::<_, Vec<_>>::default();
        for (owner, pending) in all {
            let (first, since_ns) = (self.operations.len() as u32, self.collector.scale.monotonic(pending.since));
            let operation = |action| Operation { site: pending.made_at, object: pending.object, since_ns, action };
            self.operations.extend(pending.actions().map(operation));
            requests.entry(owner).or_default().push((first..self.operations.len() as u32).collect());
        }
        self.requests = Some(requests);
    }

    fn lasting_access<'r>(&self, reader: &'r RingReader) -> Option<&'r Access> {
        let now = self.collector.scale.now();
        reader.decoder.access.as_ref().filter(|access| now.saturating_sub(access.since) >= LASTING_ACCESS_NS)
    }

    /// As [`Snapshot::files`], for this many of the first threads.
    fn files(&self, threads: usize) -> Vec<(u32, Vec<u8>)> {
        let of_thread = |reader: &&RingReader| {
            let access = self.lasting_access(reader)?;
            let path = self.collector.files.get(&access.file()).map(|name| &name.path).or(access.path.as_ref())?;
            Some((reader.decoder.thread, path[path.len().saturating_sub(MAX_PATH_BYTES)..].to_vec()))
        };
        self.readers.iter().take(threads).filter_map(of_thread).collect()
    }

    fn symptoms(&self) -> Vec<(u32, Symptom)> {
        let of = |RingReader { decoder, header, .. }: &RingReader| {
            Some((decoder.thread, decoder.symptom(header, self.collector)?))
        };
        self.readers.iter().filter_map(|reader| reader.while_still(|| of(reader))).take(MAX_SYMPTOMS).collect()
    }

    fn thread(&mut self, reader: &RingReader) -> Thread {
        let (decoder, scale) = (&reader.decoder, &self.collector.scale);
        let polling = decoder.window_polling(scale.now() - POLL_SILENCE_NS);
        let access = self.lasting_access(reader).filter(|_| decoder.open.is_none_or(|open| !open.call.is_mpi()));
        let access = access.map(|access| (access.since, Location::In { site: access.site, awaits: Awaits::Unknown }));
        let is_outside =
            decoder.open.is_none_or(|open| open.call == Function::MPI_polling || open.call.role() == Role::Scope);
        let poll = reader.while_still(|| decoder.open_poll(reader.header)).filter(|_| is_outside);
        let poll = poll.map(|site| (decoder.since, Location::Polling { site }));
        let (since, location) = access.or(polling).or(poll).unwrap_or_else(|| match decoder.open {
            None => match decoder.team.wait() {
                Some((site, since)) => (since, Location::In { site, awaits: Awaits::Unknown }),
                None => (decoder.since, Location::Outside { last: decoder.team.region().or(decoder.last) }),
            },
            Some(ActiveCall { call: Function::MPI_polling, site, .. }) => {
                match scale.ns(reader.header.polled_until.get()) {
                    last if scale.now().saturating_sub(last) < POLL_SILENCE_NS => {
                        (decoder.since, Location::Polling { site })
                    }
                    last => (last, Location::Outside { last: Some(site) }),
                }
            }
            Some(open) if open.call.role() == Role::Scope => (decoder.since, Location::Outside { last: decoder.last }),
            Some(open) => (
                open.since,
                Location::In { site: open.site, awaits: self.awaits(reader, open).unwrap_or(Awaits::Unknown) },
            ),
        });
        let ThreadDecoder { thread, tid, uses_mpi, .. } = *decoder;
        Thread { thread, tid, uses_mpi, since_ns: self.collector.scale.monotonic(since), location }
    }

    fn awaits(&mut self, reader: &RingReader, open: ActiveCall) -> Option<Awaits> {
        let spec = open.call.spec();
        match (spec.role, spec.shape) {
            (Role::Lock, _) => {
                let [holder, before] = open.holders;
                Some(Awaits::Lock { address: open.subject, holder: holder.filter(|_| holder == before) })
            }
            (Role::Join, _) => {
                let joined =
                    self.readers.iter().rfind(|reader| open.subject != 0 && reader.decoder.pthread == open.subject)?;
                Some(Awaits::Join { tid: joined.decoder.tid })
            }
            (_, Shape::Complete) if !spec.is_poll() => {
                let known = self.requests.as_mut()?;
                let mut requests = Vec::new();
                for handle in reader.awaited()?.into_iter().filter(|&handle| handle != 0) {
                    match known.get_mut(&Owner::Handle(handle)).and_then(Vec::pop) {
                        Some(request) => requests.push(request),
                        // A persistent request that has not been started.
                        None if self.collector.requests.has_template(handle) => {}
                        None => return None,
                    }
                }
                let any = [Argument::Index, Argument::Indices].iter().any(|&role| spec.position(role).is_some());
                Some(Awaits::Requests { requests, any })
            }
            _ if !open.call.is_mpi() || spec.is_poll() || spec.position(Argument::NewRequest).is_some() => None,
            _ => {
                let requests = self.requests.as_mut()?.remove(&Owner::Call(reader.decoder.thread))?;
                requests.iter().all(|request| !request.is_empty()).then_some(Awaits::Requests { requests, any: false })
            }
        }
    }
}
