//! Finds the function that a call of one of GCC's OpenMP names would have reached without us.
//!
//! A process may have several runtimes, as Python's wheels each bring their own. A team that starts in one while its
//! code asks another for its thread's number computes a wrong result, silently. So each module gets the runtime that
//! the dynamic linker has bound its other OpenMP names to. For that reason `omp_get_thread_num` must never be hooked.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crate::arch::ThreadWord;
use crate::runtime::elf::{self, Object};
use crate::runtime::{errno, hash, modules, signals};

/// Every runtime defines this, and no tool that wraps one does. A runtime is known by its address.
const MARK: &str = "omp_get_wtick";

#[derive(Clone, Copy)]
pub struct Route {
    /// `None` if nothing defines the function.
    pub function: Option<usize>,
    /// False for a runtime that tells of its work through OMPT, and for another tool's wrapper.
    pub is_gnu: bool,
    /// The addresses of the runtime's `omp_get_thread_num` and `omp_get_num_threads`, or 0 for one that it lacks.
    pub team_functions: [usize; 2],
}

/// Remembers `WORDS` words for a key. An entry that another thread has half rewritten fails its check.
///
/// A miss searches all loaded objects, so two regions of a loop must not keep taking each other's place. Each key
/// therefore has a whole set of entries to choose from.
#[repr(align(64))]
struct Cache<const WORDS: usize>([[Entry<WORDS>; 8]; 256]);

struct Entry<const WORDS: usize> {
    sum: AtomicUsize,
    words: [AtomicUsize; WORDS],
}

const MIXER: usize = 0xc2b2_ae3d_27d4_eb4f;

/// An empty entry fails it too, since no key is 0 but by a chance of one in 2^64.
#[inline(always)]
fn check<const WORDS: usize>(key: usize, words: [usize; WORDS]) -> usize {
    key ^ words.iter().fold(0, |sum: usize, word| sum.rotate_left(19).wrapping_add(*word)).wrapping_mul(MIXER)
}

impl<const WORDS: usize> Entry<WORDS> {
    #[inline(always)]
    fn load(&self) -> (usize, [usize; WORDS]) {
        (self.sum.load(Ordering::Relaxed), self.words.each_ref().map(|word| word.load(Ordering::Relaxed)))
    }

    fn store(&self, (sum, words): (usize, [usize; WORDS])) {
        self.sum.store(sum, Ordering::Relaxed);
        self.words.iter().zip(words).for_each(|(place, word)| place.store(word, Ordering::Relaxed));
    }

    #[inline(always)]
    fn read(&self, key: usize) -> Option<[usize; WORDS]> {
        let (sum, words) = self.load();
        (sum == check(key, words)).then_some(words)
    }
}

impl<const WORDS: usize> Cache<WORDS> {
    const fn new() -> Self {
        Self(
            [const { [const { Entry { sum: AtomicUsize::new(0), words: [const { AtomicUsize::new(0) }; _] } }; _] }; _],
        )
    }

    /// An entry holds until a library is unloaded. The set depends on `place` alone, so that the processor can fetch
    /// it before it has loaded the `rest` of the key.
    #[inline(always)]
    fn get(&self, place: usize, rest: [usize; 2], find: impl FnOnce() -> [usize; WORDS]) -> [usize; WORDS] {
        let rest = (rest[0] ^ rest[1].rotate_left(24)).wrapping_add((modules::unloads() as usize) << 40);
        let (key, set) = (place ^ rest.wrapping_mul(MIXER), &self.0[hash::bucket(place as u64, self.0.len())]);
        match set[0].read(key) {
            Some(words) => words,
            None => Self::search(set, key, find),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(set: &[Entry<WORDS>], key: usize, find: impl FnOnce() -> [usize; WORDS]) -> [usize; WORDS] {
        set.iter().find_map(|entry| entry.read(key)).unwrap_or_else(|| {
            let words = find();
            // The first entry is the quickest to find, and an older one is more likely out of date.
            Self::place_in(set).store(set[0].load());
            set[0].store((check(key, words), words));
            words
        })
    }

    /// An empty entry, or else each in its turn. Nothing tells which entries are from before a library was unloaded.
    fn place_in(set: &[Entry<WORDS>]) -> &Entry<WORDS> {
        static TURNS: AtomicU64 = AtomicU64::new(0);
        let empty = set.iter().find(|entry| entry.sum.load(Ordering::Relaxed) == 0);
        empty.unwrap_or_else(|| &set[hash::bucket(TURNS.fetch_add(1, Ordering::Relaxed), set.len())])
    }
}

static ROUTES: Cache<4> = Cache::new();

/// Where the call of a function from the code at `caller` leads. That runtime is the thread's own from here on.
#[inline(always)]
pub fn route(name: &'static str, caller: usize) -> Route {
    let last = ThreadWord::OPENMP_RUNTIME.get();
    let [function, runtime, team_functions @ ..] =
        ROUTES.get(caller, [name.as_ptr() as usize, last], move || find(name, caller, last));
    ThreadWord::OPENMP_RUNTIME.set(runtime);
    let address = Some(function & !FOREIGN).filter(|&address| address != 0);
    Route { function: address, is_gnu: function & FOREIGN == 0, team_functions }
}

/// Set in the address of a function that is not [GCC's](Route::is_gnu).
const FOREIGN: usize = 1 << 63;

/// Returns the function, its runtime and that runtime's team functions. `last` is the runtime that the thread has last
/// used, or 0.
#[cold]
#[inline(never)]
fn find(name: &'static str, caller: usize, last: usize) -> [usize; 4] {
    let search = || {
        let (first, address) = elf::next_definition(name)?;
        let Some(only) = first.address_of(MARK) else { return Some([address | FOREIGN, last, 0, 0]) };
        let has_several = elf::find(|object| object.address_of(MARK).filter(|&other| other != only)).is_some();
        let chosen = has_several.then(|| elf::containing(runtime_of_call(name, caller).unwrap_or(last))).flatten();
        let runtime = chosen.filter(|it| it.symbol(MARK).and(it.symbol(name)).is_some()).unwrap_or(first);
        let kind = if runtime.symbol("__kmpc_fork_call").is_some() { FOREIGN } else { 0 };
        let [number, count] =
            ["omp_get_thread_num", "omp_get_num_threads"].map(|it| runtime.address_of(it).unwrap_or(0));
        Some([runtime.address_of(name)? | kind, runtime.address_of(MARK)?, number, count])
    };
    // A handler that left by `siglongjmp` would keep the dynamic linker's lock.
    errno::keep(|| signals::blocked(search)).unwrap_or([FOREIGN, last, 0, 0])
}

/// `None` if the module at `caller` never calls the function. It has then called code that ends in a jump to it.
fn runtime_of_call(name: &'static str, caller: usize) -> Option<usize> {
    /// Reading a large module's references takes milliseconds.
    static MODULES: Cache<1> = Cache::new();
    let module = elf::containing(caller).filter(|module| !module.is_ours())?;
    let calls = || [module.references(false).any(|(_, other)| other.to_bytes() == name.as_bytes()).into()];
    module.address_of(MARK).or_else(|| {
        (MODULES.get(module.start() ^ name.as_ptr() as usize, [module.start(), 0], calls) != [0]).then_some(())?;
        let [runtime] = MODULES.get(module.start(), [0, 0], || [runtime_of(&module).unwrap_or(0)]);
        Some(runtime).filter(|&runtime| runtime != 0)
    })
}

/// With lazy binding no name may be bound yet. The linker would then look in the global scope, and after that in the
/// libraries that the module needs.
fn runtime_of(module: &Object) -> Option<usize> {
    let is_openmp = |name: &[u8]| [&b"omp_"[..], b"GOMP_", b"__kmpc_"].iter().any(|start| name.starts_with(start));
    let bound = module.references(false).filter(|(_, name)| is_openmp(name.to_bytes())).find_map(|(slot, _)| {
        // SAFETY: a relocation's slot is a word of its object.
        elf::containing(unsafe { (slot as *const usize).read_unaligned() })?.address_of(MARK)
    });
    bound.or_else(in_global_scope).or_else(|| among_needed(module, 4))
}

/// Only the dynamic linker knows which libraries were loaded with `RTLD_GLOBAL`.
fn in_global_scope() -> Option<usize> {
    // SAFETY: the name ends in a NUL. The error is cleared, so that the program does not take it for its own.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"omp_get_wtick".as_ptr());
        address.is_null().then(|| libc::dlerror());
        Some(address as usize).filter(|&address| address != 0)
    }
}

fn among_needed(module: &Object, levels: u32) -> Option<usize> {
    let is_named =
        |object: &Object, name: &std::ffi::CStr| object.soname() == Some(name) || object.file_name() == name.to_bytes();
    let needed = || module.needed().filter_map(|name| elf::find(|object| is_named(&object, name).then_some(object)));
    let deeper = || needed().find_map(|object| among_needed(&object, levels.checked_sub(1)?));
    needed().find_map(|object| object.address_of(MARK)).or_else(deeper)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_regions_of_a_loop_are_looked_up_only_once_even_after_the_cache_has_been_full() {
        let cache = Box::new(Cache::new());
        let misses = |callers: std::ops::Range<usize>| {
            let mut misses = 0;
            for caller in callers.map(|number| 0x40_0000 + 48 * number * number) {
                let find = || {
                    misses += 1;
                    [caller + 1, caller + 2]
                };
                assert_eq!(cache.get(caller, [7, 9], find), [caller + 1, caller + 2]);
            }
            misses
        };
        assert_eq!([misses(0..300), misses(0..300)], [300, 0]);
        misses(300..10_000);
        assert!((0..200).any(|_| misses(0..300) == 0));
    }
}
