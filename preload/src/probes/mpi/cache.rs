//! One thread's direct-mapped cache of the [`Registry`]'s objects, which spares its hooks the lock.
//!
//! A handle `is_accepted` once MPI has taken it in a call that succeeded. Only then is MPI asked about it.

use std::sync::atomic::Ordering;

use ranktrace_model::function::Kind;
use rustc_hash::FxHashMap;

use super::library::Library;
use super::registry::{ObjectInfo, Registry};
use crate::runtime::hash::bucket;
use crate::runtime::ring_writer::RingWriter;
use crate::runtime::{own_stack, signals};

const LINES: usize = 16;

type Key = (Kind, u64);

pub struct Cache {
    pub registry: &'static Registry,
    epoch: u32,

    objects: [Option<(Kind, u64, ObjectInfo)>; LINES],

    /// All objects that the thread has used in this epoch, so that two on one line do not take the lock in turn.
    all_objects: FxHashMap<Key, ObjectInfo>,
}

impl Default for Cache {
    fn default() -> Self {
        let (epoch, objects, all_objects) = Default::default();
        Self { registry: Registry::get_or_create(), epoch, objects, all_objects }
    }
}

impl Cache {
    #[inline(always)]
    pub fn cached_info(&self, (kind, handle): Key) -> Option<ObjectInfo> {
        let (known_kind, known, info) = self.objects[bucket(handle, LINES)]?;
        let is_current = || self.epoch == self.registry.epoch.load(Ordering::Relaxed);
        (known == handle && known_kind == kind && is_current()).then_some(info)
    }

    #[inline(always)]
    pub fn info(&mut self, library: &Library, key: Key, accepted: bool, ring: &mut RingWriter) -> Option<ObjectInfo> {
        self.cached_info(key).or_else(|| self.find(library, key, accepted, ring))
    }

    #[cold]
    fn find(&mut self, library: &Library, key: Key, is_accepted: bool, ring: &mut RingWriter) -> Option<ObjectInfo> {
        let epoch = self.registry.epoch.load(Ordering::Relaxed);
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.objects = Default::default();
            signals::blocked(|| self.all_objects.clear());
        }
        let info = self.all_objects.get(&key).copied().or_else(|| {
            signals::blocked(|| {
                let info = self.registry.find(library, key, is_accepted, ring)?;
                own_stack::run(|| self.all_objects.insert(key, info)).map(|_| info)
            })
        })?;
        self.objects[bucket(key.1, LINES)] = Some((key.0, key.1, info));
        Some(info)
    }
}
