//! The objects that the dynamic linker has loaded, read in place.
//!
//! `dlsym` will not do inside a hook: it may call `malloc`, it clears the program's pending `dlerror`, it does not see
//! libraries loaded with `RTLD_LOCAL`, and before glibc 2.36 it picks the oldest version of a symbol. Nothing here
//! allocates. The caller owes that an [`Object`] stays loaded while it is used.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Rela, Elf64_Sym};
use rustix::mm::MprotectFlags;

use crate::arch::{self, page};
use crate::runtime::memory;

mod tag {
    pub const NEEDED: u64 = 1;
    pub const PLTRELSZ: u64 = 2;
    pub const HASH: u64 = 4;
    pub const STRTAB: u64 = 5;
    pub const SYMTAB: u64 = 6;
    pub const RELA: u64 = 7;
    pub const RELASZ: u64 = 8;
    pub const SONAME: u64 = 14;
    pub const JMPREL: u64 = 23;
    pub const GNU_HASH: u64 = 0x6fff_fef5;
    pub const VERSYM: u64 = 0x6fff_fff0;
    pub const RELACOUNT: u64 = 0x6fff_fff9;
}

/// The type of a symbol, in the low half of its `st_info`.
pub const FUNCTION: u8 = 2;
const INDIRECT_FUNCTION: u8 = 10;
/// The binding of a symbol, in the high half.
const WEAK: u8 = 2;
const HIDDEN_VERSION: u16 = 0x8000;
const BUILD_ID_NOTE: u32 = 3;

#[derive(Clone, Copy)]
pub struct Object {
    /// What is added to the file's addresses.
    pub bias: usize,
    /// The path as the dynamic linker found it, or empty for the program.
    pub name: &'static CStr,
    headers: &'static [Elf64_Phdr],
}

/// Element `index` of the array at `address`.
///
/// # Safety
/// The array has such an element, in an object that stays loaded.
unsafe fn element<T>(address: usize, index: usize) -> &'static T {
    // SAFETY: the element lies within the array, and the tables of a loaded object are aligned.
    unsafe { &*(address as *const T).add(index) }
}

/// Visits the objects in the order of loading, until `visit` gives an answer.
pub fn find<T>(mut visit: impl FnMut(Object) -> Option<T>) -> Option<T> {
    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: glibc describes a loaded object, and `visit` is the closure below.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let object = Object { bias: (*info).dlpi_addr as usize, name: CStr::from_ptr((*info).dlpi_name), headers };
            (*visit.cast::<&mut dyn FnMut(Object) -> bool>())(object).into()
        }
    }
    let mut answer = None;
    let mut visit: &mut dyn FnMut(Object) -> bool = &mut |object| {
        answer = visit(object);
        answer.is_some()
    };
    // SAFETY: `step` is given the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
    answer
}

/// The first definition of a symbol in the objects after this library.
pub fn next_definition(name: &str) -> Option<(Object, usize)> {
    let mut passed = false;
    find(|object| {
        let found = if passed { object.address_of(name) } else { None };
        passed |= object.is_ours();
        Some((object, found?))
    })
}

/// Where a function is looked for.
#[derive(Clone, Copy)]
enum Search {
    Next,
    Glibc,
    NextOrGlibc,
}

/// A function of the C library, or of a later preload, that is looked up when first needed.
pub struct RealFunction {
    name: &'static str,
    search: Search,
    /// 0 until it has been looked up, and `ABSENT` if no object defines the function.
    address: AtomicUsize,
}

impl RealFunction {
    const ABSENT: usize = 1;

    pub const fn new(name: &'static str) -> Self {
        Self { name, search: Search::Next, address: AtomicUsize::new(0) }
    }

    /// glibc's own function, for our own use, whatever other preloaded libraries put in its place.
    pub const fn of_glibc(name: &'static str) -> Self {
        Self { name, search: Search::Glibc, address: AtomicUsize::new(0) }
    }

    /// For a function that we call ourselves. We come after the C library if just a library is linked to us.
    pub const fn next_or_glibcs(name: &'static str) -> Self {
        Self { name, search: Search::NextOrGlibc, address: AtomicUsize::new(0) }
    }

    #[inline(always)]
    pub fn get(&self) -> Option<usize> {
        let address = match self.address.load(Ordering::Relaxed) {
            0 => self.look_up(),
            address => address,
        };
        (address != Self::ABSENT).then_some(address)
    }

    /// Calls a function of at most four arguments, or gives `ENOSYS` if there is none.
    ///
    /// # Safety
    /// It takes these arguments, or the first of them.
    #[inline(always)]
    pub unsafe fn call(&self, [a, b, c, d]: [usize; 4]) -> c_int {
        type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> c_int;
        // SAFETY: the address is that of the named function, which ignores the registers that it does not take.
        self.get()
            .map_or(libc::ENOSYS, |address| unsafe { std::mem::transmute::<usize, Function>(address)(a, b, c, d) })
    }

    #[cold]
    fn look_up(&self) -> usize {
        // Before glibc 2.34, threads have a library of their own.
        let is_glibc =
            |object: &Object| ["gnu_get_libc_version", "__pthread_get_minstack"].map(|name| object.symbol(name));
        let next = || next_definition(self.name).map(|(_, address)| address);
        let glibcs =
            || find(|object| object.address_of(self.name).filter(|_| is_glibc(&object).iter().any(Option::is_some)));
        let address = match self.search {
            Search::Next => next(),
            Search::Glibc => glibcs(),
            Search::NextOrGlibc => next().or_else(glibcs),
        };
        let address = address.unwrap_or(Self::ABSENT);
        self.address.store(address, Ordering::Relaxed);
        address
    }
}

pub static FIND_OBJECT: RealFunction = RealFunction::new("_dl_find_object");

/// The object that an address lies in. This takes no lock, so it is safe wherever a hook may run.
pub fn containing(address: usize) -> Option<Object> {
    let Some(function) = FIND_OBJECT.get() else { return search_link_maps(address) };
    // `struct dl_find_object`: flags, start, end, link map and reserved words.
    let mut found = [0usize; 16];
    // SAFETY: this is its signature. It describes a loaded object.
    unsafe {
        let function = std::mem::transmute::<usize, unsafe extern "C" fn(usize, *mut usize) -> c_int>(function);
        (function(address, found.as_mut_ptr()) == 0).then(|| from_link_map(*element(found[3], 0), found[1]))?
    }
}

/// The public start of `struct link_map`: the bias, the name, the dynamic section and the next map.
type LinkMap = [usize; 4];

/// # Safety
/// The map is that of a loaded object, whose first page is at `start`.
unsafe fn from_link_map([bias, name, ..]: LinkMap, start: usize) -> Option<Object> {
    // SAFETY: an object's first page holds its ELF and program headers. Only the program may be mapped in several
    // pieces, and the kernel says where its headers are.
    unsafe {
        let name = CStr::from_ptr(name as *const c_char);
        let (headers, count) = if name.is_empty() {
            (libc::getauxval(libc::AT_PHDR) as usize, libc::getauxval(libc::AT_PHNUM) as usize)
        } else {
            let header = element::<Elf64_Ehdr>(start, 0);
            let end = header.e_phoff as usize + usize::from(header.e_phnum) * size_of::<Elf64_Phdr>();
            (header.e_ident.starts_with(b"\x7fELF") && end <= page()).then_some(())?;
            (start + header.e_phoff as usize, header.e_phnum.into())
        };
        Some(Object { bias, name, headers: std::slice::from_raw_parts(headers as *const _, count) })
    }
}

/// As [`containing`], before glibc 2.35. The list of objects that debuggers use may change meanwhile, so it is read
/// through the kernel.
fn search_link_maps(address: usize) -> Option<Object> {
    unsafe extern "C" {
        /// Its version, and then the program's map.
        static _r_debug: [usize; 2];
    }
    const MAX_OBJECTS: usize = 1 << 14;
    // SAFETY: the dynamic linker has set it before any of our code runs.
    let maps =
        std::iter::successors(memory::words(unsafe { _r_debug[1] }), |&[.., next]: &LinkMap| memory::words(next));
    // Objects do not overlap, so the highest bias below the address is that of its object.
    let map @ [bias, name, ..] =
        maps.take(MAX_OBJECTS).filter(|&[bias, ..]| bias <= address).max_by_key(|&[bias, ..]| bias)?;
    // A library that was linked for a fixed address does not start at its bias.
    let mut first_letter = [0];
    memory::read(name as u64, &mut first_letter)?;
    (first_letter == [0] || memory::words::<1>(bias).is_some()).then_some(())?;
    // SAFETY: the address lies in this object, which the caller keeps loaded.
    unsafe { from_link_map(map, bias) }.filter(|object| object.contains(address))
}

impl Object {
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, &'static Elf64_Phdr)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header)
        })
    }

    pub fn segment_of(&self, address: usize) -> Option<Range<usize>> {
        self.segments(libc::PT_LOAD).map(|(range, _)| range).find(|range| range.contains(&address))
    }

    /// The addresses of the object's instructions.
    pub fn code(&self) -> impl Iterator<Item = Range<usize>> {
        self.segments(libc::PT_LOAD).filter(|(_, header)| header.p_flags & libc::PF_X != 0).map(|(range, _)| range)
    }

    /// The address of its `.eh_frame_hdr`, or 0.
    pub fn search_table(&self) -> usize {
        self.segments(libc::PT_GNU_EH_FRAME).next().map_or(0, |(range, _)| range.start)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segment_of(address).is_some()
    }

    /// An address that is mapped from the object's file.
    pub fn start(&self) -> usize {
        self.segments(libc::PT_LOAD).next().map_or(self.bias, |(range, _)| range.start)
    }

    /// The object's name without its directory.
    pub fn file_name(&self) -> &'static [u8] {
        self.name.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn is_ours(&self) -> bool {
        self.contains(&raw const FIND_OBJECT as usize)
    }

    /// The values with this tag in the dynamic section.
    fn dynamic_values(&self, wanted: u64) -> impl Iterator<Item = usize> {
        // SAFETY: the segment is an array of tags and values.
        let entries = self.segments(libc::PT_DYNAMIC).flat_map(|(range, _)| unsafe {
            std::slice::from_raw_parts(range.start as *const [u64; 2], range.len() / 16)
        });
        entries
            .take_while(|[tag, _]| *tag != 0)
            .filter(move |[tag, _]| *tag == wanted)
            .map(|[_, value]| *value as usize)
    }

    fn dynamic(&self, wanted: u64) -> Option<usize> {
        self.dynamic_values(wanted).next()
    }

    fn dynamic_strings(&self, wanted: u64) -> impl Iterator<Item = &'static CStr> {
        let strings = self.table(tag::STRTAB);
        // SAFETY: the values of the tags that this is used for are offsets in the table of strings.
        self.dynamic_values(wanted).filter_map(move |offset| Some(unsafe { CStr::from_ptr((strings? + offset) as _) }))
    }

    pub fn soname(&self) -> Option<&'static CStr> {
        self.dynamic_strings(tag::SONAME).next()
    }

    /// The names of the libraries that the object is linked to.
    pub fn needed(&self) -> impl Iterator<Item = &'static CStr> {
        self.dynamic_strings(tag::NEEDED)
    }

    /// The address of the table with this tag. glibc adds the bias in place, unless the segment is read-only, as the
    /// vDSO's is.
    fn table(&self, tag: u64) -> Option<usize> {
        self.dynamic(tag).map(|address| if self.contains(address) { address } else { self.bias.wrapping_add(address) })
    }

    pub fn symbols(&self) -> Option<Symbols> {
        let gnu = self.table(tag::GNU_HASH);
        Some(Symbols {
            symbols: self.table(tag::SYMTAB)?,
            strings: self.table(tag::STRTAB)?,
            versions: self.table(tag::VERSYM),
            hashes: gnu.or_else(|| self.table(tag::HASH))?,
            is_gnu: gnu.is_some(),
        })
    }

    /// As [`Symbols::get`].
    pub fn symbol(&self, name: &str) -> Option<&'static Elf64_Sym> {
        self.symbols()?.get(name)
    }

    /// The address that the dynamic linker would bind a reference to this symbol to.
    pub fn address_of(&self, name: &str) -> Option<usize> {
        let symbol = self.symbol(name)?;
        let address = self.bias.wrapping_add(symbol.st_value as usize);
        Some(if symbol.st_info & 0xf == INDIRECT_FUNCTION {
            // SAFETY: we look up only what the program is calling or has linked to, so its object has been relocated.
            unsafe { arch::resolve_indirect(address) }
        } else {
            address
        })
    }

    /// The places that hold the address of an undefined symbol, each with the symbol's name.
    pub fn references(&self, only_weak: bool) -> impl Iterator<Item = (usize, &'static CStr)> {
        let relocations = |table, size, skip| {
            let count = self.dynamic(size)? / size_of::<Elf64_Rela>();
            // SAFETY: the dynamic section gives the table's place and size.
            unsafe { std::slice::from_raw_parts(self.table(table)? as *const Elf64_Rela, count) }.get(skip..)
        };
        let relative = self.dynamic(tag::RELACOUNT).unwrap_or(0);
        let tables = [relocations(tag::RELA, tag::RELASZ, relative), relocations(tag::JMPREL, tag::PLTRELSZ, 0)];
        let (symbols, strings) = (self.table(tag::SYMTAB), self.table(tag::STRTAB));
        let addresses = |relocation: &&Elf64_Rela| arch::ADDRESS_RELOCATIONS.contains(&(relocation.r_info as u32));
        tables.into_iter().flatten().flatten().filter(addresses).filter_map(move |relocation| {
            // SAFETY: a relocation names a symbol of the table.
            let symbol = unsafe { element::<Elf64_Sym>(symbols?, (relocation.r_info >> 32) as usize) };
            if (only_weak && symbol.st_info >> 4 != WEAK) || symbol.st_shndx != 0 {
                return None;
            }
            // SAFETY: a symbol's name is an offset in the table of strings.
            let name = unsafe { CStr::from_ptr((strings? + symbol.st_name as usize) as _) };
            Some((self.bias.wrapping_add(relocation.r_offset as usize), name))
        })
    }

    /// Stores words at their addresses in the object, even in read-only pages, unless the system forbids that.
    ///
    /// # Safety
    /// Whoever reads a word can cope with either value.
    pub unsafe fn patch_all(&self, words: &mut [(usize, usize)]) {
        words.sort_unstable();
        for in_page in words.chunk_by(|(one, _), (next, _)| one / page() == next / page()) {
            // SAFETY: the chunk lies in one page, and its readers can cope with either value.
            unsafe { self.patch_page(in_page) };
        }
    }

    /// # Safety
    /// As for [`Object::patch_all`], and the words lie in one page.
    unsafe fn patch_page(&self, words: &[(usize, usize)]) {
        let Some(&(address, _)) = words.first() else { return };
        let Some((_, segment)) = self.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address)) else {
            return;
        };
        let start = address / page() * page();
        let sealed = self
            .segments(libc::PT_GNU_RELRO)
            .any(|(range, _)| (range.start / page()..range.end / page()).contains(&(start / page())));
        let mut access = MprotectFlags::READ;
        access.set(MprotectFlags::EXEC, segment.p_flags & libc::PF_X != 0);
        access.set(MprotectFlags::WRITE, segment.p_flags & libc::PF_W != 0 && !sealed);
        // SAFETY: the page is the object's, and ends up with the access that it had.
        unsafe {
            if rustix::mm::mprotect(start as _, page(), access | MprotectFlags::WRITE).is_ok() {
                for &(address, word) in words.iter().filter(|(address, _)| address.is_multiple_of(8)) {
                    AtomicUsize::from_ptr(address as *mut usize).store(word, Ordering::Relaxed);
                }
                let _ = rustix::mm::mprotect(start as _, page(), access);
            }
        }
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        self.segments(libc::PT_NOTE).filter(|(range, _)| self.contains(range.start)).find_map(|(range, header)| {
            // SAFETY: the notes lie in a loaded segment.
            let mut notes = unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
            let align = (header.p_align as usize).max(4);
            loop {
                let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?));
                let (start, length) = ((12 + word(0)? as usize).next_multiple_of(align), word(4)? as usize);
                if word(8)? == BUILD_ID_NOTE && notes.get(12..16)? == b"GNU\0" {
                    return notes.get(start..start + length);
                }
                notes = notes.get((start + length).next_multiple_of(align)..)?;
            }
        })
    }
}

/// The addresses of an object's tables of dynamic symbols, found once for many lookups.
pub struct Symbols {
    symbols: usize,
    strings: usize,
    versions: Option<usize>,
    hashes: usize,
    /// The table of hashes is GNU's, and not System V's.
    is_gnu: bool,
}

impl Symbols {
    /// The default version of a symbol that the object defines.
    pub fn get(&self, name: &str) -> Option<&'static Elf64_Sym> {
        let &Self { symbols, strings, versions, hashes, is_gnu } = self;
        // SAFETY: the dynamic linker relies on the same tables being well formed.
        unsafe {
            let matching = |index: usize| {
                let symbol = element::<Elf64_Sym>(symbols, index);
                let hidden = versions.is_some_and(|versions| element::<u16>(versions, index) & HIDDEN_VERSION != 0);
                let named = CStr::from_ptr((strings + symbol.st_name as usize) as _).to_bytes() == name.as_bytes();
                (named && !hidden && symbol.st_shndx != 0 && symbol.st_value != 0).then_some(symbol)
            };
            let word = |index: usize| *element::<u32>(hashes, index) as usize;
            let buckets = word(0);
            if is_gnu {
                let hash = name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
                let first_bucket = 4 + 2 * word(2);
                let first =
                    Some(word(first_bucket + (hash as usize).checked_rem(buckets)?)).filter(|&first| first != 0);
                // A symbol's hash, with the lowest bit set at the end of a chain.
                let link = |index: usize| word(first_bucket + buckets + index - word(1));
                let goes_on = |index: usize| link(index) & 1 == 0;
                let chain = std::iter::successors(first, |&index| goes_on(index).then_some(index + 1));
                chain.filter(|&index| link(index) | 1 == hash as usize | 1).find_map(matching)
            } else {
                let hash = name.bytes().fold(0u32, |hash, byte| {
                    let hash = (hash << 4).wrapping_add(byte.into());
                    (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
                });
                let first = word(2 + (hash as usize).checked_rem(buckets)?);
                let chain = std::iter::successors(Some(first), |&index| Some(word(2 + buckets + index)));
                chain.take_while(|&index| index != 0).find_map(matching)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn libc() -> Object {
        find(|object| object.soname().filter(|&name| name == c"libc.so.6").map(|_| object)).unwrap()
    }

    #[test]
    fn a_lookup_finds_what_the_linker_has_bound() {
        // The first has an older, hidden version too, and the second is an indirect function.
        let bound =
            [("pthread_cond_wait", libc::pthread_cond_wait as *const ()), ("strlen", libc::strlen as *const ())];
        for (name, address) in bound {
            assert_eq!(RealFunction::new(name).get(), Some(address as usize), "{name}");
            assert_eq!(RealFunction::of_glibc(name).get(), Some(address as usize), "{name}");
        }
    }

    #[test]
    fn a_function_that_nothing_defines_gives_enosys() {
        // SAFETY: there is nothing to call.
        assert_eq!(unsafe { RealFunction::new("no_such_function").call([0; 4]) }, libc::ENOSYS);
    }

    #[test]
    fn a_symbol_that_an_object_only_uses_is_not_its_own() {
        let ours = find(|object| object.is_ours().then_some(object)).unwrap();
        assert!(ours.symbol("strlen").is_none() && ours.needed().any(|name| name == c"libc.so.6"));
        let (slot, _) = ours.references(false).find(|(_, name)| *name == c"getauxval").unwrap();
        // SAFETY: a relocation's slot is a word of its object.
        assert_eq!(Some(unsafe { *(slot as *const usize) }), libc().address_of("getauxval"));
        assert!(ours.references(true).all(|(_, name)| name != c"getauxval"));
    }

    #[test]
    fn both_kinds_of_hash_table_give_the_same_symbol() {
        // The vDSO is the one object that usually has both.
        let both =
            find(|object| Some((object.symbols()?, object.table(tag::HASH)?, object.symbol("__vdso_clock_gettime")?)));
        if let Some((gnu, hashes, symbol)) = both {
            let system_v = Symbols { hashes, is_gnu: false, ..gnu };
            assert_eq!(system_v.get("__vdso_clock_gettime").map(|found| found.st_value), Some(symbol.st_value));
            assert!(system_v.get("no_such_function").is_none());
        }
    }

    #[test]
    fn an_address_is_found_in_its_object() {
        assert_eq!(containing(libc::getpid as *const () as usize).map(|object| object.bias), Some(libc().bias));
        assert!(containing(containing as *const () as usize).unwrap().is_ours());
        assert!(containing(&raw const *Box::new(0) as usize).is_none());
    }
}
