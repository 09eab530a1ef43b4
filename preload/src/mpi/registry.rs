//! The process's live communicators, windows, files and datatypes, by handle.
//!
//! Hooks read them through a per-thread [`Cache`]; only a miss takes the lock, which is never held across a call into
//! MPI. A handle is *vouched for* once MPI has accepted it in a call, and only then is MPI asked about it.
//!
//! Members agree on an object's identity without a message. It is a hash of its parent's identity, its members, and
//! how many such objects came before it: MPI has all members create them in the same order.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ranktrace_schema::call::{Kind, Origin, Role};
use ranktrace_schema::{Call, Note, Object, ObjectId, Peer, World, rarely};
use rustc_hash::FxHashMap;

use super::invocation::Invocation;
use super::library::Library;
use super::queries::{Membership, Neighbors, WorldSource};
use crate::outbox::Outbox;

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
    type_sizes: FxHashMap<u64, u64>,
    /// Of the objects that have no parent.
    meetings: Lineage,
    /// `MPI_COMM_WORLD` and the sessions, while they are open.
    sources: Vec<WorldSource>,
    next_id: u32,
}

#[derive(Default)]
pub struct Registry {
    tables: Mutex<Tables>,
    /// Changes whenever an object's handle loses its meaning. The program itself orders that before its next use.
    epoch: AtomicU32,
    /// The same for datatypes, which some programs free after every message.
    type_epoch: AtomicU32,
}

/// Direct-mapped.
#[derive(Default)]
pub struct Cache {
    epoch: u32,
    type_epoch: u32,
    objects: [Option<(Kind, u64, View)>; 16],
    type_sizes: [Option<(u64, u64)>; 16],
}

#[inline(always)]
fn line(handle: u64) -> usize {
    (handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60) as usize
}

/// Empties the lines if the epoch has changed since it was `seen`.
fn refresh<Lines: Default>(epoch: &AtomicU32, seen: &mut u32, lines: &mut Lines) {
    let epoch = epoch.load(Ordering::Relaxed);
    if *seen != epoch {
        (*seen, *lines) = (epoch, Lines::default());
    }
}

impl Registry {
    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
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
        refresh(&self.type_epoch, &mut cache.type_epoch, &mut cache.type_sizes);
        let known = self.tables().type_sizes.get(&datatype).copied();
        let size = known.or_else(|| {
            let safe = datatype != library.datatype_null && (vouched || library.abi.safe_types.contains(&datatype));
            let size = safe.then(|| library.type_size(datatype))??;
            self.tables().type_sizes.insert(datatype, size);
            Some(size)
        })?;
        cache.type_sizes[line(datatype)] = Some((datatype, size));
        Some(size)
    }

    pub fn forget_type(&self, datatype: u64) {
        self.tables().type_sizes.remove(&datatype);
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
        outbox: &mut Outbox,
    ) -> Option<View> {
        if let Some(view) = self.cached_view(key, cache) {
            return Some(view);
        }
        rarely();
        refresh(&self.epoch, &mut cache.epoch, &mut cache.objects);
        let view = self.find(library, key, vouched, outbox)?;
        cache.objects[line(key.1)] = Some((key.0, key.1, view));
        Some(view)
    }

    /// An object whose creation was not seen is known by its members alone.
    #[cold]
    fn find(&self, library: &Library, key: (Kind, u64), vouched: bool, outbox: &mut Outbox) -> Option<View> {
        let known = || self.tables().objects.get(&key).map(|entry| entry.view);
        known().or_else(|| {
            let membership = vouched.then(|| self.membership(library, key))??;
            let identity = hash((key.0, hash_members(&membership)));
            known().or_else(|| Some(self.tables().insert(key, identity, None, membership, outbox)))
        })
    }

    fn membership(&self, library: &Library, (kind, handle): (Kind, u64)) -> Option<Arc<Membership>> {
        let source = *self.tables().sources.first()?;
        library.membership(kind, handle, source).map(Arc::new)
    }

    /// Takes note of the object that a successful call has made.
    #[inline(never)]
    pub fn created(&self, invocation: Invocation, origin: Origin, outbox: &mut Outbox) {
        let kind = if let Origin::Copy(kind) = origin { kind } else { Kind::Communicator };
        let key = (kind, invocation.subject(kind));
        if key == (Kind::Communicator, invocation.library.comm_null) {
            return;
        }
        let parent = invocation.object().filter(|_| origin != Origin::Meeting);
        parent.and_then(|parent| self.find(invocation.library, parent, true, outbox));
        // A copy is not asked: that of `MPI_Comm_idup` is not ready yet.
        let membership = match origin {
            Origin::Copy(_) => parent.and_then(|parent| Some(self.tables().objects.get(&parent)?.membership.clone())),
            _ => self.membership(invocation.library, key),
        };
        let Some(membership) = membership else { return };
        let description = (kind, hash_members(&membership), invocation.int(Role::Tag));
        let tables = &mut *self.tables();
        let identity = match parent.and_then(|parent| tables.objects.get_mut(&parent)) {
            Some(parent) => parent.children.next_identity(hash((parent.identity, description))),
            None => tables.meetings.next_identity(hash(description)),
        };
        if tables.objects.contains_key(&key) {
            self.invalidate();
        }
        tables.insert(key, identity, Some(invocation.call), membership, outbox);
    }

    pub fn take(&self, kind: Kind, handle: u64) -> Option<Entry> {
        let entry = self.tables().objects.remove(&(kind, handle));
        self.invalidate();
        entry
    }

    /// Puts back an object that MPI refused to free.
    pub fn restore(&self, kind: Kind, handle: u64, entry: Entry) {
        self.tables().objects.insert((kind, handle), entry);
    }

    /// MPI has been initialised, or a session has.
    pub fn open(&self, library: &Library, source: WorldSource, world: &World, outbox: &mut Outbox) {
        self.tables().sources.push(source);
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
            self.tables().insert((Kind::Communicator, handle), identity, None, membership, outbox);
        }
    }

    /// Returns whether that was the end of MPI in this process.
    pub fn close(&self, source: WorldSource) -> bool {
        let mut tables = self.tables();
        tables.sources.retain(|&open| open != source);
        if tables.sources.is_empty() {
            tables.objects.clear();
            tables.type_sizes.clear();
            self.type_epoch.fetch_add(1, Ordering::Relaxed);
            self.invalidate();
        }
        tables.sources.is_empty()
    }
}

impl Tables {
    /// The note goes out before the lock is released, and so before any thread's use of the object.
    fn insert(
        &mut self,
        key: (Kind, u64),
        identity: u64,
        made_by: Option<Call>,
        membership: Arc<Membership>,
        outbox: &mut Outbox,
    ) -> View {
        let Membership { rank, members, remote, neighbors } = Membership::clone(&membership);
        let id = self.next_id;
        self.next_id = (id + 1) & ObjectId::MAX;
        let view = View {
            id,
            rank,
            size: members.size(),
            remote_size: remote.as_ref().map_or(0, |remote| remote.size()),
            neighbors,
        };
        outbox.note(&Note::Object(Object { id: ObjectId(id), identity, kind: key.0, made_by, members, remote }));
        self.objects.insert(key, Entry { view, identity, membership, children: Lineage::default() });
        view
    }
}
