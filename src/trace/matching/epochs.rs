//! Follows the epochs of one-sided communication, and says which other rank's call an epoch had to wait for.
//!
//! MPI may grant a lock in the call that asks for it or in any later one, and the same holds for the start of an epoch.
//! So a call depends on another only if that one was entered while it lasted.

use ranktrace_model::{Function, GlobalNs, WorldRank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dependencies::{Dependency, End, WaitKind, during};

/// What one call does with a window.
#[derive(Clone, Copy)]
pub struct WindowCall {
    /// The window's identity.
    pub window: u64,
    /// [`WorldRank::NONE`] for a call that concerns all members.
    pub target: WorldRank,
    pub is_exclusive: bool,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
struct Lock {
    is_exclusive: bool,
    /// The entry and the return of the call that asked for it.
    asked_ns: GlobalNs,
    returned_ns: GlobalNs,
    /// What has been put or got under it.
    bytes: u64,
}

/// From an `MPI_Win_start` on. The trace does not have its group, so its targets are those that it accesses.
struct AccessEpoch {
    /// The returns of its start and of its longest access.
    calls: [End; 2],
    targets: FxHashSet<u32>,
}

#[derive(Default)]
struct Window {
    /// By origin and target.
    locks: FxHashMap<(u32, WorldRank), Lock>,
    /// The entry of the latest unlock, by target and by whether the lock was exclusive. [`WorldRank::ANY`] has the
    /// latest of any target.
    unlocks: FxHashMap<(WorldRank, bool), (End, Lock)>,
    epochs: FxHashMap<u32, AccessEpoch>,
    /// By target: the entries of its last two posts, the latest first, and of the latest call that completed on it.
    posts: FxHashMap<u32, [End; 2]>,
    completes: FxHashMap<u32, End>,
    /// By origin and target: the number of the post that the origin's last epoch has used.
    used_posts: FxHashMap<(u32, u32), u64>,
}

#[derive(Default)]
pub(super) struct Epochs(FxHashMap<u64, Window>);

fn length(call: &End) -> i64 {
    call.ns.0.saturating_sub(call.since_ns.0)
}

impl Epochs {
    pub fn enter(&mut self, call: WindowCall, entry: End) {
        let window = self.0.entry(call.window).or_default();
        match entry.function {
            Function::MPI_Win_unlock | Function::MPI_Win_unlock_all => {
                if let Some(&lock) = window.locks.get(&(entry.rank, call.target)) {
                    window
                        .unlocks
                        .extend([call.target, WorldRank::ANY].map(|it| ((it, lock.is_exclusive), (entry, lock))));
                }
            }
            Function::MPI_Win_post => {
                let posts = window.posts.entry(entry.rank).or_insert([entry; 2]);
                *posts = [entry, posts[0]];
            }
            Function::MPI_Win_complete => {
                let targets = window.epochs.get(&entry.rank).into_iter().flat_map(|epoch| &epoch.targets);
                window.completes.extend(targets.map(|&target| (target, entry)));
            }
            _ => {}
        }
    }

    /// Takes the return of a call. If it is under a lock and has not waited for that, returns the bytes that it may
    /// have had to move.
    pub fn leave(&mut self, call: WindowCall, end: End, mut depend: impl FnMut(Dependency)) -> Option<u64> {
        let (window, key) = (self.0.get_mut(&call.window)?, (end.rank, call.target));
        let is_asking = matches!(end.function, Function::MPI_Win_lock | Function::MPI_Win_lock_all);
        let lock = match end.function {
            _ if is_asking => {
                let lock =
                    Lock { is_exclusive: call.is_exclusive, asked_ns: end.since_ns, returned_ns: end.ns, bytes: 0 };
                *window.locks.entry(key).insert_entry(lock).get()
            }
            Function::MPI_Win_unlock | Function::MPI_Win_unlock_all => window.locks.remove(&key)?,
            _ if window.follow_active(call, end, &mut depend) => return None,
            _ => {
                let key = if window.locks.contains_key(&key) { key } else { (end.rank, WorldRank::NONE) };
                let lock = window.locks.get_mut(&key)?;
                lock.bytes = lock.bytes.saturating_add(call.bytes);
                *lock
            }
        };
        match window.holder(call.target, lock, end, is_asking) {
            Some(wait) => depend(wait),
            None => return Some(lock.bytes),
        }
        None
    }

    /// Freeing a window is collective, so no member uses it any more.
    pub fn free(&mut self, window: u64) {
        self.0.remove(&window);
    }
}

impl Window {
    /// The latest unlock during the call that ends here, of a lock that stood in the way of this one.
    fn holder(&self, target: WorldRank, own: Lock, end: End, is_asking: bool) -> Option<Dependency> {
        let keys = match target.rank() {
            Some(_) => [(target, true), (target, false), (WorldRank::NONE, false)],
            None => [(WorldRank::ANY, true); 3],
        };
        let unlocks = keys.iter().filter(|(_, is_exclusive)| *is_exclusive || own.is_exclusive);
        let unlocks = unlocks.filter_map(|key| self.unlocks.get(key)).filter(|(entry, other)| {
            // A later call can have waited only if MPI let both ranks go on, and the other was first.
            entry.rank != end.rank && (is_asking || (other.asked_ns < own.asked_ns && other.returned_ns < end.since_ns))
        });
        unlocks.filter_map(|&(entry, _)| during(end, entry, WaitKind::LockContention)).max_by_key(|it| it.cause.ns)
    }

    /// Returns whether the call is one of an epoch in which the target takes part.
    fn follow_active(&mut self, call: WindowCall, end: End, mut depend: impl FnMut(Dependency)) -> bool {
        match end.function {
            Function::MPI_Win_start => {
                self.epochs.insert(end.rank, AccessEpoch { calls: [end; 2], targets: FxHashSet::default() });
            }
            Function::MPI_Win_wait => self
                .completes
                .get(&end.rank)
                .and_then(|&it| during(end, it, WaitKind::EarlyWait))
                .into_iter()
                .for_each(depend),
            Function::MPI_Win_complete => {
                let Some(AccessEpoch { calls: [start, access], targets }) = self.epochs.remove(&end.rank) else {
                    return true;
                };
                for target in targets {
                    let Some(post) = self.use_post(end, target) else { continue };
                    [start, access, end]
                        .into_iter()
                        .find_map(|it| during(it, post, WaitKind::LatePost))
                        .into_iter()
                        .for_each(&mut depend);
                }
            }
            _ => {
                let Some(epoch) = self.epochs.get_mut(&end.rank) else { return false };
                epoch.targets.extend(call.target.rank());
                if epoch.calls[1] == epoch.calls[0] || length(&end) > length(&epoch.calls[1]) {
                    epoch.calls[1] = end;
                }
            }
        }
        true
    }

    /// The target's post that goes with the epoch whose `MPI_Win_complete` ends here. The target may have posted for
    /// the next epoch by now.
    fn use_post(&mut self, end: End, target: u32) -> Option<End> {
        let used = self.used_posts.entry((end.rank, target)).or_default();
        let mut unused = self.posts.get(&target)?.iter().filter(|post| post.call > *used);
        let post = *unused.clone().find(|post| post.ns <= end.since_ns).or(unused.next_back())?;
        *used = post.call;
        Some(post)
    }
}
