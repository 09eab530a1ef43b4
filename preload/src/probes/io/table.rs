//! The table from which the hooks for file I/O are made.

use ranktrace_model::Function;

use super::hooks;
use crate::arch::{Hook, trampoline};
use crate::runtime::elf::RealFunction;

/// What a function does with its arguments. A number is the place of an argument, from 0.
#[derive(Clone, Copy)]
pub enum Shape {
    /// It reads or writes the descriptor that is its first argument, and its third is the number of bytes.
    Move(Function),
    /// It works in some other way on the descriptor that is its first argument.
    Use(Function),
    /// The same, for the descriptor of a stdio stream.
    UseStream(Function),
    /// It moves bytes from one descriptor to another.
    Copy {
        function: Function,
        from: usize,
        to: usize,
    },
    /// It opens the `path`, and returns a descriptor. `flags` are those of `open`, if it takes any.
    Open {
        path: usize,
        flags: Option<usize>,
    },
    /// It deletes or renames the file at the `path`, which is relative to the `directory` if it takes one.
    ByPath {
        function: Function,
        directory: Option<usize>,
        path: usize,
    },
    /// It opens a path as a stream.
    OpenStream,
    /// `fcntl`, of which only a wait for a lock is recorded.
    Control,
    /// It closes this argument's descriptor, or gives it another meaning, and is not recorded.
    Replace(usize),
    /// The same, for the descriptor of the stream in this argument.
    ReplaceStream(usize),
    /// The same, for all descriptors from its first argument on, and for that of a directory.
    CloseFrom,
    CloseDirectory,
    Vfork,
    Prctl,
}

pub struct Row {
    pub real: RealFunction,
    pub shape: Shape,
}

/// The commonest calls have a hook of their own, which needs no indirect jump.
static HOOKS: [Hook; 2] = [hooks::hook, hooks::move_bytes];

macro_rules! table {
    (stdio { $($inner:literal $inner_shape:expr;)* } exported { $($($index:literal $name:literal)+: $shape:expr;)* }) => {
        /// The functions of stdio's table come first. No program calls those by name.
        pub static ROWS: [Row; [$($inner,)* $($($name,)+)*].len()] = {
            use Shape::*;
            [
                $(Row { real: RealFunction::of_glibc($inner), shape: $inner_shape },)*
                $($(Row { real: RealFunction::next_or_glibcs($name), shape: $shape },)+)*
            ]
        };
        const _: () = {
            let (indexes, mut at) = ([$($($index,)+)*], 0);
            while at < indexes.len() {
                assert!(indexes[at] == [$($inner),*].len() + at);
                at += 1;
            }
        };
        $($(trampoline!($name, $index, HOOKS, matches!({ use Shape::*; $shape }, Shape::Move(_)) as usize);)+)*
    };
}

// None of these takes more than six arguments.
table! {
    stdio {
        "_IO_file_read" UseStream(Function::read);
        "_IO_file_write" UseStream(Function::write);
        "_IO_file_close" UseStream(Function::close);
    }
    exported {
        3 "read" 4 "__read_chk": Move(Function::read);
        5 "pread" 6 "pread64" 7 "__pread_chk" 8 "__pread64_chk": Move(Function::pread);
        9 "readv": Use(Function::readv);
        10 "preadv" 11 "preadv64" 12 "preadv2" 13 "preadv64v2": Use(Function::preadv);
        14 "write": Move(Function::write);
        15 "pwrite" 16 "pwrite64": Move(Function::pwrite);
        17 "writev": Use(Function::writev);
        18 "pwritev" 19 "pwritev64" 20 "pwritev2" 21 "pwritev64v2": Use(Function::pwritev);
        22 "sendfile" 23 "sendfile64": Copy { function: Function::sendfile, from: 1, to: 0 };
        24 "copy_file_range": Copy { function: Function::copy_file_range, from: 0, to: 2 };
        25 "splice": Copy { function: Function::splice, from: 0, to: 2 };
        26 "open" 27 "open64" 28 "__open_2" 29 "__open64_2": Open { path: 0, flags: Some(1) };
        30 "openat" 31 "openat64" 32 "__openat_2" 33 "__openat64_2": Open { path: 1, flags: Some(2) };
        34 "creat" 35 "creat64": Open { path: 0, flags: None };
        36 "fopen" 37 "fopen64": OpenStream;
        38 "fsync": Use(Function::fsync);
        39 "fdatasync": Use(Function::fdatasync);
        40 "ftruncate" 41 "ftruncate64": Use(Function::ftruncate);
        42 "fallocate" 43 "fallocate64": Use(Function::fallocate);
        44 "flock": Use(Function::flock);
        45 "lockf" 46 "lockf64": Use(Function::lockf);
        47 "fcntl" 48 "fcntl64": Control;
        49 "close": Use(Function::close);
        50 "dup2" 51 "dup3": Replace(1);
        52 "close_range" 53 "closefrom": CloseFrom;
        54 "fclose" 55 "pclose": ReplaceStream(0);
        56 "freopen" 57 "freopen64": ReplaceStream(2);
        58 "closedir": CloseDirectory;
        59 "vfork": Vfork;
        60 "prctl": Prctl;
        61 "unlink": ByPath { function: Function::unlink, directory: None, path: 0 };
        62 "unlinkat": ByPath { function: Function::unlink, directory: Some(0), path: 1 };
        63 "remove": ByPath { function: Function::remove, directory: None, path: 0 };
        64 "rename": ByPath { function: Function::rename, directory: None, path: 0 };
        65 "renameat" 66 "renameat2": ByPath { function: Function::rename, directory: Some(0), path: 1 };
    }
}
