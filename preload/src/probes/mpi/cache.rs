//! One thread's direct-mapped cache of the [`Registry`], which spares its hooks the lock.
//!
//! A handle `is_accepted` once MPI has taken it in a call that succeeded. Only then is MPI asked about it.

use std::sync::atomic::{AtomicU32, Ordering};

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
    type_epoch: u32,
    objects: [Option<(Kind, u64, ObjectInfo)>; LINES],
    type_sizes: [Option<(u64, u64)>; LINES],
    /// All objects that the thread has used in this epoch, so that two on one line do not take the lock in turn.
    all_objects: FxHashMap<Key, ObjectInfo>,
}

impl Default for Cache {
    fn default() -> Self {
        let (epoch, type_epoch, objects, type_sizes, all_objects) = Default::default();
        Self { registry: Registry::get_or_create(), epoch, type_epoch, objects, type_sizes, all_objects }
    }
}

/// Whether the epoch has changed since it was `seen`.
fn has_changed(epoch: &AtomicU32, seen: &mut u32) -> bool {
    let epoch = epoch.load(Ordering::Relaxed);
    std::mem::replace(seen, epoch) != epoch
}

impl Cache {
    #[inline(always)]
    pub fn cached_type_size(&self, datatype: u64) -> Option<u64> {
        let (known, size) = self.type_sizes[bucket(datatype, LINES)]?;
        (known == datatype && self.type_epoch == self.registry.type_epoch.load(Ordering::Relaxed)).then_some(size)
    }

    #[inline(always)]
    pub fn type_size(&mut self, library: &Library, datatype: u64, is_accepted: bool) -> Option<u64> {
        self.cached_type_size(datatype).or_else(|| self.find_type_size(library, datatype, is_accepted))
    }

    #[cold]
    fn find_type_size(&mut self, library: &Library, datatype: u64, is_accepted: bool) -> Option<u64> {
        if has_changed(&self.registry.type_epoch, &mut self.type_epoch) {
            self.type_sizes = Default::default();
        }
        let size = self.registry.type_sizes.get(datatype).or_else(|| {
            let safe = datatype != library.datatype_null && (is_accepted || library.abi.safe_types.contains(&datatype));
            safe.then(|| library.type_size(datatype))?.inspect(|&size| self.registry.type_sizes.insert(datatype, size))
        })?;
        self.type_sizes[bucket(datatype, LINES)] = Some((datatype, size));
        Some(size)
    }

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
        if has_changed(&self.registry.epoch, &mut self.epoch) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_size_is_not_used_after_a_datatype_is_freed() {
        let mut cache = Cache { registry: Box::leak(Box::default()), ..Cache::default() };
        cache.type_sizes[bucket(7, LINES)] = Some((7, 24));
        assert_eq!(cache.cached_type_size(7), Some(24));
        cache.registry.forget_type(7);
        assert_eq!(cache.cached_type_size(7), None);
    }
}
