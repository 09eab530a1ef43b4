//! Recognises the libraries whose running time need not be the program's work, because they spin while they wait.

use ranktrace_model::Module;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Runtime {
    OpenMp,
    Gpu,
    /// MPI's code that is not known to communicate. It may be a local function, such as `MPI_Pack` or `MPI_Wtime`.
    Mpi,
    /// MPI's code that moves messages or waits for them.
    MpiProgress,
    /// A network library. MPI's progress engine polls it, but so may other software.
    Network,
}

/// File names up to the first dot or dash, since Python wheels carry copies such as `libmpi-a34b3233.so.1`.
const MPI: [&str; 3] = ["libmpi", "libmpich", "libopen_mpi"];

/// How the file names of GPU libraries start: NVIDIA's, those of its OpenACC, AMD's, Intel's, and those for any vendor.
const GPU: [&[&str]; 5] = [
    &["libcuda", "libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse", "libnccl", "libnvidia-"],
    &["libaccdevice"],
    &["libamdhip64", "libamdocl", "libhsa-runtime", "libhsakmt", "librccl", "librocblas", "librocfft", "libMIOpen"],
    &["libze_", "libigdrcl", "libsycl", "libur_adapter_"],
    &["libOpenCL", "libomptarget", "libgomp-plugin-"],
];
const MPI_PARTS: [&str; 3] = ["libmpi_", "libopen-pal", "mca_op_"];
/// Open MPI's components, other than those that compute reductions.
const MPI_COMPONENTS: [&str; 2] = ["mca_", "libmca_common_"];
const NETWORK: [&str; 7] = ["libucp", "libuct", "libfabric", "libpsm", "libibverbs", "libmlx5", "libcxi"];

/// Parts of the names of MPI's communicating functions, in lower case.
const PROGRESS_FUNCTIONS: [&str; 8] = ["progress", "poll", "wait", "barrier", "mpidi_", "_btl_", "_pml_", "_coll_"];

pub fn file_name(module: &Module) -> String {
    String::from_utf8_lossy(module.file_name()).into_owned()
}

/// A library's name without its version or a wheel's hash: `libgomp`.
pub fn stem(file: &str) -> &str {
    file.split(['.', '-']).next().unwrap_or(file)
}

impl Runtime {
    pub fn of_file(file: &str) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| file.starts_with(prefix));
        match () {
            () if GPU.into_iter().any(starts) => Some(Self::Gpu),
            () if Module::is_openmp_runtime(file.as_bytes()) => Some(Self::OpenMp),
            () if MPI.contains(&stem(file)) || starts(&MPI_PARTS) => Some(Self::Mpi),
            () if starts(&MPI_COMPONENTS) => Some(Self::MpiProgress),
            () if starts(&NETWORK) || file.contains("-fi.so") => Some(Self::Network),
            () => None,
        }
    }

    pub fn of_function(file: &str, function: &str) -> Option<Self> {
        match Self::of_file(file) {
            Some(Self::Mpi) => {
                let function = function.to_lowercase();
                let communicates = PROGRESS_FUNCTIONS.iter().any(|part| function.contains(part));
                Some(if communicates { Self::MpiProgress } else { Self::Mpi })
            }
            None => Module::is_openmp_function(function).then_some(Self::OpenMp),
            other => other,
        }
    }
}
