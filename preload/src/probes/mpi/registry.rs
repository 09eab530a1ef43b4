//! The process's live communicators, windows, files and datatypes, by handle.
//!
//! Hooks read them through a per-thread [cache](super::cache); only a miss takes the lock, which is never held across a
//! call into MPI or a wait for the flusher. MPI is asked about a handle only once it has *accepted* it in a call, since
//! a bad one would fire the program's error handler.
//!
//! Members agree on an object's identity without a message. It is a hash of its parent's identity, its members, and
//! how many such objects came before it: MPI has all members create them in the same order.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use ranktrace_model::function::{Argument, Kind, Origin};
use ranktrace_model::{Function, Object, ObjectId, World, WorldRank};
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
pub struct ObjectInfo {
    pub id: u32,
    pub rank: u32,
    pub size: u32,
    /// The size of the remote group, or 0 if there is none.
    pub remote_size: u32,
    pub neighbors: Neighbors,
}

pub struct Entry {
    pub info: ObjectInfo,
    identity: u64,
    membership: Arc<Membership>,
    children: Siblings,
}

/// How many objects have been made with each description.
#[derive(Default)]
struct Siblings(FxHashMap<u64, u64>);

impl Siblings {
    fn next_identity(&mut self, description: u64) -> u64 {
        let count = self.0.entry(description).or_default();
        *count += 1;
        hash((description, *count))
    }
}

/// A hash that is the same in every process, since the hasher's keys are fixed.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A hash that is the same on both sides of an intercommunicator.
fn hash_members(membership: &Membership) -> u64 {
    hash(&membership.members).wrapping_add(membership.remote.as_ref().map_or(0, hash))
}

#[derive(Default)]
struct Tables {
    objects: FxHashMap<(Kind, u64), Entry>,
    /// The objects that have no parent.
    meetings: Siblings,
    /// `MPI_COMM_WORLD` and the sessions, while they are open.
    sources: Vec<WorldSource>,
}

/// This process's registry, or null until its first thread is recorded. It is never freed.
static REGISTRY: AtomicPtr<Registry> = AtomicPtr::new(null_mut());

#[derive(Default)]
pub struct Registry {
    tables: Lock<Tables>,
    pub type_sizes: TypeSizes,
    next_id: AtomicU32,
    /// Changes whenever an object's handle loses its meaning. The program itself orders that before its next use.
    pub epoch: AtomicU32,
    /// As in the [ledger](ranktrace_model::ledger::Ledger::has_hidden_calls).
    pub has_hidden_calls: AtomicBool,
}

impl Registry {
    pub fn get() -> Option<&'static Self> {
        // Acquire: pairs with the Release in `get_or_create`.
        // SAFETY: a registry is never freed.
        unsafe { REGISTRY.load(Ordering::Acquire).as_ref() }
    }

    pub fn get_or_create() -> &'static Self {
        Self::get().unwrap_or_else(|| {
            let new = Box::into_raw(Box::default());
            // Release: pairs with the Acquire in `get`, or in the exchange of a thread that loses the race.
            let winner = REGISTRY.compare_exchange(null_mut(), new, Ordering::AcqRel, Ordering::Acquire).err();
            // SAFETY: neither registry is ever freed.
            unsafe { &*winner.unwrap_or(new) }
        })
    }

    /// The child of a `fork` starts afresh: another thread of its parent may have held the lock.
    pub fn forget() {
        REGISTRY.store(null_mut(), Ordering::Relaxed);
    }

    /// Locks the tables for work that allocates. `None` if memory ran out, which stops the recording and leaves the
    /// tables empty.
    fn grow_tables<T>(&self, work: impl FnOnce(&mut Tables) -> T) -> Option<T> {
        own_stack::grow(&self.tables, work)
    }

    fn invalidate(&self) {
        self.epoch.fetch_add(1, Ordering::Relaxed);
    }

    /// An object whose creation was not seen is known by its members alone.
    pub fn find(
        &self,
        library: &Library,
        key: (Kind, u64),
        is_accepted: bool,
        ring: &mut RingWriter,
    ) -> Option<ObjectInfo> {
        let known = || self.tables.with(|tables| tables.objects.get(&key).map(|entry| entry.info));
        known().or_else(|| {
            let membership = is_accepted.then(|| self.membership(library, key))??;
            let identity = hash((key.0, hash_members(&membership)));
            known().or_else(|| self.insert(key, identity, None, membership, ring))
        })
    }

    fn membership(&self, library: &Library, (kind, handle): (Kind, u64)) -> Option<Arc<Membership>> {
        let source = self.tables.with(|tables| tables.sources.first().copied())?;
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
        // MPI is not asked about a copy, since that of `MPI_Comm_idup` is not ready yet.
        let membership = match origin {
            Origin::Copy(_) => self.tables.with(|tables| Some(tables.objects.get(&parent?)?.membership.clone())),
            _ => self.membership(invocation.library, key),
        };
        let Some(membership) = membership else { return };
        let description = (kind, hash_members(&membership), invocation.int(Argument::Tag));
        let identity = self.grow_tables(|tables| match parent.and_then(|parent| tables.objects.get_mut(&parent)) {
            Some(parent) => parent.children.next_identity(hash((parent.identity, description))),
            None => tables.meetings.next_identity(hash(description)),
        });
        identity.and_then(|identity| self.insert(key, identity, Some(invocation.function), membership, ring));
    }

    pub fn take(&self, kind: Kind, handle: u64) -> Option<Entry> {
        let entry = self.tables.with(|tables| tables.objects.remove(&(kind, handle)));
        self.invalidate();
        entry
    }

    /// Puts back an object that MPI refused to free.
    pub fn restore(&self, kind: Kind, handle: u64, entry: Entry) {
        self.grow_tables(|tables| tables.objects.insert((kind, handle), entry));
    }

    /// Takes note that MPI or a session has been initialised.
    pub fn open(&self, library: &Library, source: WorldSource, world: &World, ring: &mut RingWriter) {
        self.grow_tables(|tables| tables.sources.push(source));
        if source != WorldSource::CommWorld {
            return;
        }
        let predefined = [
            (library.comm_world, Object::WORLD, world.rank, 0..world.size),
            (library.comm_self, hash(("self", world.rank)), 0, world.rank..world.rank + 1),
        ];
        for (handle, identity, rank, ranks) in predefined {
            let members = ranks.map(|rank| WorldRank(rank as i32)).collect();
            let membership = Arc::new(Membership {
                rank,
                members,
                remote: None,
                neighbors: Neighbors::default(),
                destinations: Vec::new(),
            });
            self.insert((Kind::Communicator, handle), identity, None, membership, ring);
        }
    }

    /// Takes note that MPI or a session has been finalised. Returns whether that was the end of MPI in this process.
    pub fn close(&self, source: WorldSource) -> bool {
        let closed = self.tables.with(|tables| {
            tables.sources.retain(|&open| open != source);
            tables.sources.is_empty().then(|| tables.objects.clear())
        });
        if closed.is_some() {
            self.type_sizes.clear();
            self.invalidate();
        }
        closed.is_some()
    }

    /// Adds an object. Its note is written before the object can be found, and so before any thread's use of it.
    fn insert(
        &self,
        key: (Kind, u64),
        identity: u64,
        made_by: Option<Function>,
        membership: Arc<Membership>,
        ring: &mut RingWriter,
    ) -> Option<ObjectInfo> {
        let Membership { rank, members, remote, neighbors, destinations } =
            own_stack::run(|| Membership::clone(&membership))?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed) & ObjectId::MAX;
        let info = ObjectInfo {
            id,
            rank,
            size: members.size(),
            remote_size: remote.as_ref().map_or(0, |remote| remote.size()),
            neighbors,
        };
        ring.define(&Definition::Object(Object {
            id: ObjectId(id),
            identity,
            kind: key.0,
            made_by,
            members,
            remote,
            destinations,
            name: None,
        }));
        let entry = Entry { info, identity, membership, children: Siblings::default() };
        let replaced = self.grow_tables(|tables| tables.objects.insert(key, entry))?;
        if replaced.is_some() {
            self.invalidate();
        }
        Some(info)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_of_an_intercommunicator_agree_on_its_members() {
        let side = |local: i32, remote: i32| {
            let [members, remote] = [local, remote].map(|rank| [WorldRank(rank)].into_iter().collect());
            hash_members(&Membership {
                rank: 0,
                members,
                remote: Some(remote),
                neighbors: Neighbors::default(),
                destinations: Vec::new(),
            })
        };
        assert!(side(0, 1) == side(1, 0) && side(0, 1) != side(0, 2));
    }

    #[test]
    fn identities_follow_the_order_among_like_objects_alone() {
        let (mut one, mut other) = (Siblings::default(), Siblings::default());
        other.next_identity(2);
        let first = one.next_identity(1);
        assert_eq!(first, other.next_identity(1));
        assert_ne!(first, one.next_identity(1));
    }
}
