//! The programs that start ranks. They inherit the library, and record nothing.

/// These names are taken by launchers alone, with or without a suffix as in `mpirun.openmpi`.
const DISTINCTIVE: [&str; 14] = [
    "mpirun",
    "mpiexec",
    "orterun",
    "orted",
    "oshrun",
    "prterun",
    "prted",
    "hydra_pmi_proxy",
    "hydra_bstrap_proxy",
    "mpirun_rsh",
    "mpispawn",
    "slurmstepd",
    "palsd",
    "ranktrace",
];

/// Applications have these names too, as in `flux` or `prun.exe`. Each comes with the start of the name of a library
/// that the launcher links to, where its source is public.
const AMBIGUOUS: [(&str, Option<&str>); 6] = [
    ("flux", Some("libflux-core")),
    ("prte", Some("libprrte")),
    ("prun", Some("libprrte")),
    ("srun", Some("libslurm")),
    ("aprun", None),
    ("jsrun", None),
];

/// Whether a program with this file name is a launcher. `links_to` says whether the program needs a library whose name
/// begins with the given text.
pub fn is_launcher(file_name: &str, links_to: impl Fn(&str) -> bool) -> bool {
    let stem = file_name.split('.').next().unwrap_or_default();
    let is_confirmed = |&(name, library): &(&str, Option<&str>)| match library {
        Some(library) => stem == name && links_to(library),
        None => file_name == name,
    };
    DISTINCTIVE.contains(&stem) || AMBIGUOUS.iter().any(is_confirmed)
}

/// Whether a program with this file name is a shell, whose time is that of the commands that it starts.
pub fn is_shell(file_name: &str) -> bool {
    ["sh", "bash", "dash", "ash", "zsh", "ksh", "ksh93", "csh", "bsd-csh", "tcsh", "fish", "busybox"]
        .contains(&file_name)
}
