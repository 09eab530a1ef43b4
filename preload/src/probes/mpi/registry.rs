//! The process's live communicators, windows, files and datatypes, by handle.
//!
//! Hooks read them through a per-thread [`Cache`]; only a miss takes the lock, which is never held across a call into
//! MPI or a wait for the flusher. A handle is *vouched for* once MPI has accepted it in a call, and only then is
//! MPI asked about it.
//!
//! Members agree on an object's identity without a message. It is a hash of its parent's identity, its members, and
//! how many such objects came before it: MPI has all members create them in the same order.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ranktrace_model::function::{Argument, Kind, Origin};
use ranktrace_model::{Function, Object, ObjectId, Peer, World, rarely};
use ranktrace_ring::slot::Definition;
use rustc_hash::FxHashMap;

use super::invocation::Invocation;
use super::library::Library;
use super::queries::{Membership, Neighbors, WorldSource};
use super::type_sizes::TypeSizes;
use crate::runtime::own_stack;
use crate::runtime::ring_writer::RingWriter;
use crate::runtime::signals::{self, Lock};

/// What hooks need to know of an object.
#[derive(Clone, Copy, Default)]
pub struct View {
    pub id: u32,
    pub rank: u32,
    pub size: u32,
    /// The size of the remote group, or 0 if there is none.
    pub remote_size: u32,
    pub neighbors: Neighbors,
}

pub struct Entry {
    pub view: View,
    identity: u64,
    membership: Arc<Membership>,
    children: Lineage,
}

/// How many objects have been made with each description.
#[derive(Default)]
struct Lineage(FxHashMap<u64, u64>);

impl Lineage {
    fn next_identity(&mut self, description: u64) -> u64 {
        let count = self.0.entry(description).or_default();
        *count += 1;
        hash((description, *count))
    }
}

/// The same in every process, since the hasher's keys are fixed.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The same on both sides of an intercommunicator.
fn hash_members(membership: &Membership) -> u64 {
    hash(&membership.members).wrapping_add(membership.remote.as_ref().map_or(0, hash))
}

#[derive(Default)]
struct Tables {
    objects: FxHashMap<(Kind, u64), Entry>,
    /// Of the objects that have no parent.
    meetings: Lineage,
    /// `MPI_COMM_WORLD` and the sessions, while they are open.
    sources: Vec<WorldSource>,
}

pub struct Registry {
    /// `None` once a change has been abandoned for lack of memory.
    tables: Lock<Option<Tables>>,
    type_sizes: TypeSizes,
    next_id: AtomicU32,
    /// Changes whenever an object's handle loses its meaning. The program itself orders that before its next use.
    epoch: AtomicU32,
    /// The same for datatypes, which some programs free after every message.
    type_epoch: AtomicU32,
}

impl Default for Registry {
    fn default() -> Self {
        let [next_id, epoch, type_epoch] = Default::default();
        Self {
            tables: Lock::new(Some(Tables::default())),
            type_sizes: TypeSizes::default(),
            next_id,
            epoch,
            type_epoch,
        }
    }
}

/// Direct-mapped.
#[derive(Default)]
pub struct Cache {
    epoch: u32,
    type_epoch: u32,
    objects: [Option<(Kind, u64, View)>; 16],
    type_sizes: [Option<(u64, u64)>; 16],
    /// All objects that the thread has used in this epoch, so that two on one line do not take the lock in turn.
    all_objects: FxHashMap<(Kind, u64), View>,
}

#[inline(always)]
fn line(handle: u64) -> usize {
    (handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60) as usize
}

/// Whether the epoch has changed since it was `seen`.
fn has_changed(epoch: &AtomicU32, seen: &mut u32) -> bool {
    let epoch = epoch.load(Ordering::Relaxed);
    std::mem::replace(seen, epoch) != epoch
}

impl Registry {
    fn with_tables<T>(&self, work: impl FnOnce(&mut Tables) -> Option<T>) -> Option<T> {
        self.tables.with(|place| {
            let mut tables = ManuallyDrop::new(place.take()?);
            let result = own_stack::run(|| work(&mut tables))?;
            *place = Some(ManuallyDrop::into_inner(tables));
            result
        })
    }

    fn invalidate(&self) {
        self.epoch.fetch_add(1, Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn cached_type_size(&self, datatype: u64, cache: &Cache) -> Option<u64> {
        match cache.type_sizes[line(datatype)] {
            Some((known, size)) if known == datatype && cache.type_epoch == self.type_epoch.load(Ordering::Relaxed) => {
                Some(size)
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn type_size(&self, library: &Library, datatype: u64, vouched: bool, cache: &mut Cache) -> Option<u64> {
        match self.cached_type_size(datatype, cache) {
            None => self.find_type_size(library, datatype, vouched, cache),
            size => size,
        }
    }

    #[cold]
    fn find_type_size(&self, library: &Library, datatype: u64, vouched: bool, cache: &mut Cache) -> Option<u64> {
        if has_changed(&self.type_epoch, &mut cache.type_epoch) {
            cache.type_sizes = Default::default();
        }
        let size = self.type_sizes.get(datatype).or_else(|| {
            let safe = datatype != library.datatype_null && (vouched || library.abi.safe_types.contains(&datatype));
            let size = safe.then(|| library.type_size(datatype))??;
            self.type_sizes.insert(datatype, size);
            Some(size)
        })?;
        cache.type_sizes[line(datatype)] = Some((datatype, size));
        Some(size)
    }

    pub fn forget_type(&self, datatype: u64) {
        self.type_sizes.remove(datatype);
        self.type_epoch.fetch_add(1, Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn cached_view(&self, (kind, handle): (Kind, u64), cache: &Cache) -> Option<View> {
        let (known_kind, known, view) = cache.objects[line(handle)]?;
        (known == handle && known_kind == kind && cache.epoch == self.epoch.load(Ordering::Relaxed)).then_some(view)
    }

    #[inline(always)]
    pub fn view(
        &self,
        library: &Library,
        key: (Kind, u64),
        vouched: bool,
        cache: &mut Cache,
        ring: &mut RingWriter,
    ) -> Option<View> {
        if let Some(view) = self.cached_view(key, cache) {
            return Some(view);
        }
        rarely();
        self.find_for_cache(library, key, vouched, cache, ring)
    }

    #[cold]
    fn find_for_cache(
        &self,
        library: &Library,
        key: (Kind, u64),
        vouched: bool,
        cache: &mut Cache,
        ring: &mut RingWriter,
    ) -> Option<View> {
        if has_changed(&self.epoch, &mut cache.epoch) {
            cache.objects = Default::default();
            signals::blocked(|| cache.all_objects.clear());
        }
        let view = cache.all_objects.get(&key).copied().or_else(|| {
            signals::blocked(|| {
                let view = self.find(library, key, vouched, ring)?;
                own_stack::run(|| cache.all_objects.insert(key, view)).map(|_| view)
            })
        })?;
        cache.objects[line(key.1)] = Some((key.0, key.1, view));
        Some(view)
    }

    /// An object whose creation was not seen is known by its members alone.
    fn find(&self, library: &Library, key: (Kind, u64), vouched: bool, ring: &mut RingWriter) -> Option<View> {
        let known = || self.with_tables(|tables| tables.objects.get(&key).map(|entry| entry.view));
        known().or_else(|| {
            let membership = vouched.then(|| self.membership(library, key))??;
            let identity = hash((key.0, hash_members(&membership)));
            known().or_else(|| self.insert(key, identity, None, membership, ring))
        })
    }

    fn membership(&self, library: &Library, (kind, handle): (Kind, u64)) -> Option<Arc<Membership>> {
        let source = self.with_tables(|tables| tables.sources.first().copied())?;
        library.membership(kind, handle, source).map(Arc::new)
    }

    /// Takes note of the object that a successful call has made.
    #[inline(never)]
    pub fn created(&self, invocation: Invocation, origin: Origin, ring: &mut RingWriter) {
        // Blocking signals here saves two system calls for each allocation and lock below.
        signals::blocked(|| self.describe_created(invocation, origin, ring));
    }

    fn describe_created(&self, invocation: Invocation, origin: Origin, ring: &mut RingWriter) {
        let kind = if let Origin::Copy(kind) = origin { kind } else { Kind::Communicator };
        let key = (kind, invocation.subject(kind));
        if key == (Kind::Communicator, invocation.library.comm_null) {
            return;
        }
        let parent = invocation.object().filter(|_| origin != Origin::Meeting);
        parent.and_then(|parent| self.find(invocation.library, parent, true, ring));
        // A copy is not asked: that of `MPI_Comm_idup` is not ready yet.
        let membership = match origin {
            Origin::Copy(_) => self.with_tables(|tables| Some(tables.objects.get(&parent?)?.membership.clone())),
            _ => self.membership(invocation.library, key),
        };
        let Some(membership) = membership else { return };
        let description = (kind, hash_members(&membership), invocation.int(Argument::Tag));
        let identity = self.with_tables(|tables| {
            Some(match parent.and_then(|parent| tables.objects.get_mut(&parent)) {
                Some(parent) => parent.children.next_identity(hash((parent.identity, description))),
                None => tables.meetings.next_identity(hash(description)),
            })
        });
        identity.and_then(|identity| self.insert(key, identity, Some(invocation.call), membership, ring));
    }

    pub fn take(&self, kind: Kind, handle: u64) -> Option<Entry> {
        let entry = self.with_tables(|tables| tables.objects.remove(&(kind, handle)));
        self.invalidate();
        entry
    }

    /// Puts back an object that MPI refused to free.
    pub fn restore(&self, kind: Kind, handle: u64, entry: Entry) {
        self.with_tables(|tables| tables.objects.insert((kind, handle), entry));
    }

    /// MPI has been initialised, or a session has.
    pub fn open(&self, library: &Library, source: WorldSource, world: &World, ring: &mut RingWriter) {
        self.with_tables(|tables| {
            tables.sources.push(source);
            Some(())
        });
        if source != WorldSource::CommWorld {
            return;
        }
        let predefined = [
            (library.comm_world, Object::WORLD, world.rank, 0..world.size),
            (library.comm_self, hash(("self", world.rank)), 0, world.rank..world.rank + 1),
        ];
        for (handle, identity, rank, ranks) in predefined {
            let members = ranks.map(|rank| Peer(rank as i32)).collect();
            let membership = Arc::new(Membership { rank, members, remote: None, neighbors: Neighbors::default() });
            self.insert((Kind::Communicator, handle), identity, None, membership, ring);
        }
    }

    /// Returns whether that was the end of MPI in this process.
    pub fn close(&self, source: WorldSource) -> bool {
        let closed = self.with_tables(|tables| {
            tables.sources.retain(|&open| open != source);
            tables.sources.is_empty().then(|| tables.objects.clear())
        });
        if closed.is_some() {
            self.type_sizes.clear();
            self.type_epoch.fetch_add(1, Ordering::Relaxed);
            self.invalidate();
        }
        closed.is_some()
    }

    /// The note goes out before the object can be found, and so before any thread's use of it.
    fn insert(
        &self,
        key: (Kind, u64),
        identity: u64,
        made_by: Option<Function>,
        membership: Arc<Membership>,
        ring: &mut RingWriter,
    ) -> Option<View> {
        let Membership { rank, members, remote, neighbors } = own_stack::run(|| Membership::clone(&membership))?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed) & ObjectId::MAX;
        let view = View {
            id,
            rank,
            size: members.size(),
            remote_size: remote.as_ref().map_or(0, |remote| remote.size()),
            neighbors,
        };
        ring.define(&Definition::Object(Object { id: ObjectId(id), identity, kind: key.0, made_by, members, remote }));
        let entry = Entry { view, identity, membership, children: Lineage::default() };
        if self.with_tables(|tables| tables.objects.insert(key, entry)).is_some() {
            self.invalidate();
        }
        Some(view)
    }
}
