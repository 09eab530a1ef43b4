//! The calls and bytes of each file, against what `strace` sees of the same program, untraced.

use std::collections::BTreeMap;
use std::fs;

use super::{Counts, add, data_name, recorded};
use crate::harness::{Job, Mpi, Scratch, Trace, compile, frame, program_source};

const READS: &str = "read,pread64,readv,preadv,preadv2";
const WRITES: &str = "write,pwrite64,writev,pwritev,pwritev2";

/// Takes one line of `strace -y`, which puts the path in angle brackets after each descriptor.
fn count_call(counts: &mut Counts, line: &str) -> Option<()> {
    let ((name, arguments), (_, result)) = (line.split_once('(')?, line.rsplit_once(" = ")?);
    let mut paths = arguments.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
    let moved = (1, result.parse().unwrap_or(0));
    let operations: &[&str] = match name {
        "openat" | "creat" => return result.split(['<', '>']).nth(1).map(|path| add(counts, path, "open", (1, 0))),
        "fsync" | "fdatasync" => &["sync"],
        "sendfile" => &["write", "read"],
        "copy_file_range" => &["read", "write"],
        _ if name.contains("read") => &["read"],
        _ => &["write"],
    };
    operations.iter().try_for_each(|operation| paths.next().map(|path| add(counts, path, operation, moved)))
}

fn contents(scratch: &Scratch, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, Vec<u8>> {
    let names = fs::read_dir(scratch.path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| is_wanted(name)).map(|name| (name.clone(), fs::read(scratch.path(name)).unwrap())).collect()
}

/// The job must use so many files, and leave the same bytes in them as it does untraced.
#[track_caller]
fn as_strace_counts(job: &Job, files: usize) -> Trace {
    let untraced = Scratch::new();
    let calls = format!("trace={READS},{WRITES},sendfile,copy_file_range,openat,?creat,fsync,fdatasync");
    let mut strace = Job::plain("strace").command(&untraced);
    strace.args(["-ff", "--seccomp-bpf", "-y", "-s0", "-o", "strace", "-e", &calls]).args(job.line());
    untraced.run(&mut strace).success();
    let mut expected = Counts::new();
    for log in contents(&untraced, |name| name.starts_with("strace.")).values() {
        String::from_utf8_lossy(log).lines().for_each(|line| _ = count_call(&mut expected, line));
    }

    let trace = job.trace_only();
    assert_eq!(recorded(&trace, &["read", "write", "open", "sync"]), expected);
    let [before, after] = [&untraced, &trace.scratch].map(|it| contents(it, |name| data_name(name).is_some()));
    assert!(before.len() == files && before == after, "the files differ: {:?}, {:?}", before.keys(), after.keys());
    assert!(!trace.prose(&[]).contains("I/O is unseen"), "{}", trace.prose(&[]));
    trace
}

/// The frames of the rows of this file and operation.
fn paths(trace: &Trace, name: &str, operation: &str) -> String {
    let is_it = |file: &str| data_name(file) == Some(name);
    let rows = trace.table("files").iter().filter(|row| is_it(row["file"].as_str().unwrap()));
    rows.filter(|row| row["operation"] == operation).map(|row| row["path"].to_string()).collect()
}

#[test]
fn posix_and_stdio_calls_plain_and_fortified() {
    for flags in [&[][..], &["-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"]] {
        let trace = as_strace_counts(&Job::plain(compile(None, "file_calls.c", flags)), 5);
        let files = trace.table("files").iter().map(|row| row["file"].as_str().unwrap());
        let others: Vec<_> = files.filter(|file| data_name(file).is_none() && !file.contains("system")).collect();
        assert_eq!(others, ["(files that did not open)"]);
        let site = frame("posix", "file_calls.c", "the small writes");
        let row = trace.table("files").iter().find(|row| row["site"] == site).expect("the small writes have a row");
        assert_eq!([&row["count"], &row["small_count"], &row["largest_bytes"]], [50, 50, 149]);
        let others = recorded(&trace, &["other"]);
        let count = |name: &str| others[&(name.to_owned(), "other".to_owned())].0;
        // The draft is closed as often as it is renamed, and the last deletion fails.
        assert_eq!(["data.draft", "data.old", "data.older"].map(count), [6, 3, 4]);
    }
}

#[test]
fn cpp_streams() {
    let trace = as_strace_counts(&Job::threads("file_streams.cpp"), 2);
    assert!(paths(&trace, "data.text", "write").contains(&frame("main", "file_streams.cpp", "std::endl")));
}

#[test]
fn fortran_units() {
    let trace = as_strace_counts(&Job::threads("file_units.F90"), 4);
    assert!(paths(&trace, "data.direct", "write").contains("file_units.F90:"));
}

#[test]
fn python_and_numpy() {
    as_strace_counts(&Job::plain("/usr/bin/python3").arg(program_source("file_arrays.py")), 5);
}

#[test]
fn parallel_hdf5() {
    let flags = ["-I/usr/include/hdf5/openmpi", "-lhdf5_openmpi"];
    let job = Job::launched(Mpi::OpenMpi, 2, compile(Some(Mpi::OpenMpi), "file_hdf5.c", &flags));
    let trace = as_strace_counts(&job, 1);
    let [writes, reads] = ["write", "read"].map(|operation| paths(&trace, "data.h5", operation));
    assert!(writes.contains(&frame("save", "file_hdf5.c", "H5Dwrite")), "{writes}");
    assert!(reads.contains(&frame("load", "file_hdf5.c", "H5Dread")), "{reads}");
}

on_each_mpi! {
    fn mpi_io_counts_once_under_the_files_name(mpi in OpenMpi, Mpich) {
        let trace = as_strace_counts(&Job::mpi(mpi, 2, "file_views.c"), 1);
        assert!(paths(&trace, "data", "write").contains(&frame("main", "file_views.c", "MPI_File_write_all")));
    }
}
