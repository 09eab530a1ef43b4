//! One program or shared library: whether it is still the file that ran, and what it knows of its addresses.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::iter::repeat;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::Loader;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache, SymbolKind};
use ranktrace_model::Module;
use serde::{Deserialize, Serialize};

use super::demangle::demangle;

const DEBUG_ROOT: &str = "/usr/lib/debug";
const SYSTEM_HEADERS: [&str; 4] = ["/usr/include/", "/lib/gcc/", "/lib/clang/", "/rustc/"];

/// Why a frame has no line, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lack {
    /// The binary is missing or unreadable.
    File,
    /// The binary is not the build that ran.
    SameFile,
    /// The binary has symbols, but no debug information.
    Lines,
    /// The binary is stripped.
    Symbols,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Located {
    /// `None` if no symbol covers the address.
    pub function: Option<Arc<str>>,
    pub line: Option<(Arc<str>, u32)>,
    /// True if the line is in a header of C++'s library. Templates made for a lambda have no qualified name, so only
    /// the header tells.
    pub in_standard_library: bool,
    /// True if the line is in any system header, such as those of intrinsics and of the C library's inline functions.
    pub in_system_header: bool,
}

impl Located {
    pub fn plain(function: Option<Arc<str>>, line: Option<(Arc<str>, u32)>) -> Self {
        Self { function, line, in_standard_library: false, in_system_header: false }
    }
}

struct FunctionSymbol {
    start: u64,
    size: u64,
    name: Box<str>,
}

/// What we need of an ELF file.
struct Elf {
    path: PathBuf,
    build_id: Vec<u8>,
    functions: Vec<FunctionSymbol>,
    has_symbol_table: bool,
    has_dwarf: bool,
    /// The name and checksum of its separate debug file.
    debug_link: Option<(PathBuf, u32)>,
    /// Where `dwz` moved the DWARF that it shares with other files.
    shared_dwarf: Option<PathBuf>,
}

impl Elf {
    fn read(path: &Path) -> Option<Self> {
        // Opening a pipe would block.
        let cache = ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
        let file = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
        // Each table of names is read at once, which saves two system calls for each name.
        let [own, dynamic] =
            [".strtab", ".dynstr"].map(|name| file.section_by_name(name).and_then(|it| it.data().ok()));
        let symbols = file.symbols().zip(repeat(own)).chain(file.dynamic_symbols().zip(repeat(dynamic)));
        let functions = symbols.filter(|(symbol, _)| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let functions = functions.filter(|(symbol, _)| !symbol.is_undefined()).filter_map(|(symbol, names)| {
            // A symbol table spells a versioned function as `memcpy@@GLIBC_2.14`.
            let name = names?.get(symbol.elf_symbol().st_name.get(file.endian()) as usize..)?;
            let name = str::from_utf8(name.split(|&byte| byte == 0 || byte == b'@').next()?).ok()?;
            Some(FunctionSymbol { start: symbol.address(), size: symbol.size(), name: name.into() })
        });
        // A file that is found by its build id is often a link, and names the shared DWARF from its real place.
        let beside = |name: &[u8]| Some(path.canonicalize().ok()?.with_file_name(path_of(name)));
        Some(Self {
            path: path.to_owned(),
            build_id: file.build_id().ok().flatten().unwrap_or_default().to_vec(),
            functions: functions.collect(),
            has_symbol_table: file.symbol_table().is_some(),
            has_dwarf: file.has_debug_symbols(),
            debug_link: file.gnu_debuglink().ok().flatten().map(|(name, sum)| (path_of(name).to_owned(), sum)),
            shared_dwarf: file.gnu_debugaltlink().ok().flatten().and_then(|(name, _)| beside(name)),
        })
    }

    fn is(&self, module: &Module) -> bool {
        if !module.build_id.is_empty() {
            return self.build_id == module.build_id;
        }
        self.path.metadata().is_ok_and(|now| {
            let modified_ns = i128::from(now.mtime()) * 1_000_000_000 + i128::from(now.mtime_nsec());
            now.len() == module.size && modified_ns == i128::from(module.modified_ns)
        })
    }

    /// Looks for the separate debug file in the folders that GDB documents.
    fn linked_debug_file(&self) -> Option<Self> {
        let (name, sum) = self.debug_link.as_ref()?;
        // The loader may have reached the file through a link, as from `/lib` to `/usr/lib`.
        let paths = [self.path.clone(), self.path.canonicalize().ok()?];
        let folders = paths.iter().filter_map(|path| path.parent()).flat_map(|folder| {
            let mirror = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
            [folder.to_owned(), folder.join(".debug"), mirror]
        });
        // The debug file may have the name of the file itself.
        let others = folders.map(|folder| folder.join(name)).filter(|path| !paths.contains(path));
        others.filter_map(|path| Self::read(&path)).find(|debug| match self.build_id.is_empty() {
            true => fs::read(&debug.path).is_ok_and(|bytes| crc32fast::hash(&bytes) == *sum),
            false => debug.build_id == self.build_id,
        })
    }
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn installed_debug_file(build_id: &[u8]) -> Option<Elf> {
    let (first, rest) = build_id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let debug = Elf::read(Path::new(&format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug")))?;
    (debug.build_id == build_id).then_some(debug)
}

pub(super) struct Binary {
    /// Sorted by address.
    functions: Vec<FunctionSymbol>,
    dwarf: Option<Loader>,
    pub lack: Lack,
}

impl Binary {
    pub fn open(module: &Module) -> Self {
        let path = path_of(&module.path);

        let found = Elf::read(path);
        let mut lack = if found.is_some() { Lack::SameFile } else { Lack::File };
        let main = found.filter(|elf| elf.is(module));
        let debug = match &main {
            Some(main) if main.has_dwarf => None,
            _ => installed_debug_file(&module.build_id).or_else(|| main.as_ref()?.linked_debug_file()),
        };
        // The runtime's functions are named from the symbol table alone: inflating its DWARF outlasts a small report.
        let debug = debug.map(|debug| Elf { has_dwarf: debug.has_dwarf && !is_runtime(&file_name(module)), ..debug });
        let (mut functions, mut dwarf) = (Vec::new(), None);
        for elf in main.into_iter().chain(debug) {
            lack = if elf.has_symbol_table { Lack::Lines } else { Lack::Symbols };
            if elf.has_dwarf {
                dwarf = Loader::new_with_sup(&elf.path, elf.shared_dwarf.filter(|path| path.is_file())).ok();
            }
            functions.extend(elf.functions);
        }
        // Of a function's aliases, lookup takes the last: the shortest is most often the public one.
        functions.sort_by_key(|function| (function.start, std::cmp::Reverse(function.name.len())));
        Self { functions, dwarf, lack }
    }

    /// Only a symbol that spans the address counts. In a stripped file, the nearest earlier one is some other function.
    fn symbol(&self, address: u64) -> Option<&str> {
        let before = &self.functions[..self.functions.partition_point(|function| function.start <= address)];
        before.last().filter(|function| address - function.start < function.size).map(|function| &*function.name)
    }

    /// The frames of an instruction, innermost first: several where calls were inlined, and never none.
    pub fn frames(&self, address: u64) -> Vec<Located> {
        let symbol = self.symbol(address);
        let fallback = || symbol.map(|name| demangle(name, true));
        let mut found = self.dwarf.as_ref().and_then(|dwarf| dwarf.find_frames(address).ok());
        let frames: Vec<_> = std::iter::from_fn(|| found.as_mut()?.next().ok()?).collect();
        let located = frames.iter().enumerate().map(|(depth, frame)| {
            let name = frame.function.as_ref().and_then(|function| {
                let name = function.raw_name().ok()?;
                // DWARF leaves a C++ function with internal linkage unqualified, but its symbol is not.
                let qualified = symbol.filter(|symbol| symbol.starts_with("_Z") && depth + 1 == frames.len());
                let may_be_fortran = function.language.is_none_or(|language| language.to_string().contains("Fortran"));
                Some(demangle(qualified.unwrap_or(&name), may_be_fortran))
            });
            let location = frame.location.as_ref().and_then(|location| Some((location.file?, location.line?)));
            let line = location.map(|(file, line)| (file.rsplit('/').next().unwrap_or(file).into(), line));
            let file = location.map_or("", |(file, _)| file);
            let in_standard_library = file.contains("/c++/") && file.contains("/include/");
            Located {
                function: name.or_else(fallback).map(Arc::from),
                line,
                in_standard_library,
                in_system_header: in_standard_library || SYSTEM_HEADERS.iter().any(|folder| file.contains(folder)),
            }
        });
        let located: Vec<_> = located.collect();
        if located.is_empty() { vec![Located::plain(fallback().map(Arc::from), None)] } else { located }
    }
}

/// The name of a module's file, without its directory.
pub(super) fn file_name(module: &Module) -> String {
    path_of(&module.path).file_name().map_or("unknown".into(), |name| name.to_string_lossy().into_owned())
}

/// Whether a file of this name is the C or C++ runtime.
pub(super) fn is_runtime(module: &str) -> bool {
    Module::is_c_runtime(module.as_bytes())
}
