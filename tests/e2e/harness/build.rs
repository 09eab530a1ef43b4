//! Where the product, the MPIs and the compiled programs are. Each thing is built once per test process.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use super::{Scratch, guest};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn program_source(name: &str) -> PathBuf {
    root().join("tests/programs").join(name)
}

/// `function at file:line`, as a report names the one line of a program that holds `text`.
pub fn frame(function: &str, source: &str, text: &str) -> String {
    let program = fs::read_to_string(program_source(source)).unwrap();
    let lines: Vec<_> = (1..).zip(program.lines()).filter(|(_, line)| line.contains(text)).collect();
    assert_eq!(lines.len(), 1, "{text} in {source}");
    format!("{function} at {source}:{}", lines[0].0)
}

pub fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

/// A file of the virtual environment that holds PyPI's MPICH and mpi4py.
pub fn venv(file: &str) -> PathBuf {
    installed(&format!("venv/{file}"))
}

/// Something that `scripts/test` puts in the target directory.
pub fn installed(file: &str) -> PathBuf {
    let path = target().join(file);
    assert!(path.exists(), "{} is missing: run scripts/test once to install it", path.display());
    path
}

/// Only the release build is tested: what the optimiser does to frames and unwinding is part of the behaviour.
fn release(file: &str) -> PathBuf {
    static BUILD: OnceLock<std::process::Output> = OnceLock::new();
    let build = BUILD.get_or_init(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--release", "--target-dir"]).arg(target()).current_dir(root()).output().unwrap()
    });
    assert!(build.status.success(), "the release build failed:\n{}", String::from_utf8_lossy(&build.stderr));
    target().join("release").join(file)
}

pub fn library() -> PathBuf {
    guest::directory().map_or_else(|| release("libtrace.so"), |it| it.join("libtrace.so").canonicalize().unwrap())
}

pub fn ranktrace() -> PathBuf {
    release("ranktrace")
}

/// One MPI for each ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::enum_variant_names)] // Open MPI is its name.
pub enum Mpi {
    OpenMpi,
    Mpich,
    /// MPICH 5's build of the MPI-5 standard ABI.
    Abi,
}

impl Mpi {
    /// `mpicc`, `mpicxx` or `mpif90`.
    pub fn compiler(self, name: &str) -> PathBuf {
        match self {
            Self::OpenMpi => format!("{name}.openmpi").into(),
            Self::Mpich => format!("{name}.mpich").into(),
            Self::Abi => venv(&format!("bin/{name}_abi")),
        }
    }

    pub fn launcher(self) -> PathBuf {
        match self {
            Self::OpenMpi => "mpirun.openmpi".into(),
            Self::Mpich => "mpirun.mpich".into(),
            Self::Abi => venv("bin/mpiexec"),
        }
    }
}

/// Compiles a file of `tests/programs`, or one at an absolute path, with the MPI's compiler or else the plain one.
pub fn compile(mpi: Option<Mpi>, source: &str, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());

    let mut variant = DefaultHasher::new();
    (mpi, source, flags, guest::directory()).hash(&mut variant);
    let source = program_source(source);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("programs/{:016x}", variant.finish()));
    let program = folder.join(source.file_stem().unwrap());

    let built = Arc::clone(BUILT.lock().unwrap().entry(program.clone()).or_default());
    built.get_or_init(|| {
        let (plain, wrapper) = match source.extension().unwrap().to_str().unwrap() {
            "c" if flags.contains(&"-fopenmp=libomp") => ("clang", ""),
            "rs" => ("rustc", ""),
            "c" => ("cc", "mpicc"),
            "cpp" => ("c++", "mpicxx"),
            "F90" => ("gfortran", "mpif90"),
            other => panic!("no compiler for .{other}"),
        };
        // Renamed into place: under nextest another process may be running the previous copy.
        let scratch = Scratch::new();
        let (cross, last) = guest::compiler(plain, mpi).unzip();
        let native = || mpi.map_or(plain.into(), |mpi| mpi.compiler(wrapper));
        let mut compiler = scratch.command(cross.map_or_else(native, PathBuf::from));
        let usual: &[&str] = if plain == "rustc" { &["--edition", "2024"] } else { &["-Wall", "-pthread"] };
        compiler.args(usual).args(["-g", "-o", "program"]).arg(&source).args(flags).args(last.unwrap_or_default());
        scratch.run(&mut compiler).success();
        fs::create_dir_all(&folder).unwrap();
        fs::rename(scratch.path("program"), &program).unwrap();
    });
    program
}
