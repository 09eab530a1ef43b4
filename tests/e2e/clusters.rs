//! Launchers get the library and the settings to ranks on another host, beside what the user gave them.
//!
//! `tests/programs/two_hosts` makes the hosts. Ranks on `beta` start from a bare environment, as they do through ssh.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Mpi, Scratch, Trace, compile, installed, library, program_source, ranktrace, root, skip, target};
use crate::ring;

/// Another preloaded library, which every system has.
const THEIRS: &str = "libm.so.6";
/// For `sh`, as the file `show`.
const SHOW: &str = r#"echo "$(uname -n) $LD_PRELOAD $RANKTRACE_MAX_SIZE ${OWN:-unset}" "$@""#;

#[derive(Clone, Copy, PartialEq)]
enum Launcher {
    OpenMpi,
    Hydra,
    Intel,
}

impl Launcher {
    fn path(self) -> PathBuf {
        match self {
            Self::OpenMpi => Mpi::OpenMpi.launcher(),
            Self::Hydra => Mpi::Mpich.launcher(),
            Self::Intel => installed("intel-mpi/bin/mpirun"),
        }
    }

    /// Intel's package has no compiler, but it runs MPICH's programs.
    fn ring(self, scratch: &Scratch) -> PathBuf {
        match self {
            Self::OpenMpi => compile(Some(Mpi::OpenMpi), "ring.c", &[]),
            Self::Hydra => compile(Some(Mpi::Mpich), "ring.c", &[]),
            Self::Intel => {
                let mut cc = scratch.command("cc");
                cc.args(["-g", "-I/usr/include/x86_64-linux-gnu/mpich", "-o", "ring"]).arg(program_source("ring.c"));
                scratch.run(cc.arg(installed("intel-mpi/lib/libmpi.so.12"))).success();
                scratch.path("ring")
            }
        }
    }

    /// A command for `alpha`, whose MPI talks over the link between the hosts.
    fn on_alpha(self, scratch: &Scratch) -> Command {
        let mut command = scratch.command(program_source("two_hosts"));
        command.env("OMPI_MCA_btl", "self,tcp").env("OMPI_MCA_oob_tcp_if_include", "eth0").env("UCX_TLS", "self,tcp");
        command.env("HYDRA_LAUNCHER_EXEC", "ssh").env("FI_TCP_IFACE", "eth0");
        if self == Self::Intel {
            let prefix = installed("intel-mpi");
            command.env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display())).env("I_MPI_ROOT", &prefix);
            command.env("LD_LIBRARY_PATH", prefix.join("lib")).env("FI_PROVIDER_PATH", prefix.join("lib/libfabric"));
            command.env("I_MPI_FABRICS", "ofi").env("I_MPI_PIN", "off");
        }
        command
    }
}

fn has_two_hosts() -> bool {
    let scratch = Scratch::new();
    let output = scratch.run(scratch.command(program_source("two_hosts")).arg("true"));
    if !output.status.success() {
        skip(&format!("a test on two hosts, which needs root or user namespaces: {}", output.stderr.trim()));
    }
    output.status.success()
}

fn assert_traces_both_hosts(launcher: Launcher, mpi: &str) {
    if !has_two_hosts() {
        return;
    }
    let scratch = Scratch::new();
    let (program, mut command) = (launcher.ring(&scratch), launcher.on_alpha(&scratch));
    command.arg(root().join("scripts/mpirun-trace")).env("CARGO_TARGET_DIR", target());
    command
        .env("RANKTRACE_MPIRUN", launcher.path())
        .env("RANKTRACE_CLOCK", "monotonic")
        .env("RANKTRACE_DIR", "my trace");
    let line = match launcher {
        Launcher::OpenMpi => "-H alpha -n 1 RING : -H beta -n 1 RING",
        Launcher::Hydra | Launcher::Intel => "-hosts alpha,beta -ppn 1 -n 1 RING : -n 1 RING",
    };
    command.args(line.split(' ').map(|word| if word == "RING" { program.as_os_str() } else { word.as_ref() }));
    assert!(ranktrace().exists());
    let output = scratch.run(&mut command).success();
    assert!(output.stderr.contains("2 hosts") && output.stderr.contains(mpi), "{}", output.stderr);

    let trace = ring::assert_traced(Trace::read(scratch, "my trace", output).whole(2), 2);
    assert_eq!(Vec::from_iter(trace.table("processes").iter().map(|row| &row["host"])), ["alpha", "beta"]);
    assert_eq!(trace.report["run"]["clock"], "monotonic");
}

#[test]
fn open_mpi_is_traced_on_two_hosts() {
    assert_traces_both_hosts(Launcher::OpenMpi, "Open MPI");
}

#[test]
fn mpich_is_traced_on_two_hosts() {
    assert_traces_both_hosts(Launcher::Hydra, "MPICH");
}

#[test]
fn intel_mpi_is_traced_on_two_hosts() {
    assert_traces_both_hosts(Launcher::Intel, "Intel");
}

/// A variable that is set before `run`; the launcher's arguments; and what each rank then has for `$OWN` and `$@`.
type Case<'a> = (&'a str, &'a str, &'a [&'a str]);

/// In each case, the user also preloads [`THEIRS`].
fn assert_forwards(launcher: Launcher, cases: &[Case]) {
    if !has_two_hosts() {
        return;
    }
    let scratch = Scratch::new();
    fs::write(scratch.path("show"), SHOW).unwrap();
    fs::write(scratch.path("apps"), "-n 1 -host beta sh show\n").unwrap();
    let ours = library().canonicalize().unwrap();
    for (variable, arguments, expected) in cases {
        let mut command = launcher.on_alpha(&scratch);
        command.args(["env", "OWN=kept"]).args(variable.split_whitespace()).arg(ranktrace());
        command.args(["run", "--max-size", "300000", "--"]).arg(launcher.path()).args(arguments.split(' '));
        let expected = expected.iter().map(|rest| format!("beta {THEIRS}:{} 300000 {rest}", ours.display()));
        assert_eq!(scratch.run(&mut command).success().lines(), Vec::from_iter(expected), "{variable} {arguments}");
    }
}

#[test]
fn open_mpi_passes_ours_beside_the_users_variables() {
    assert_forwards(
        Launcher::OpenMpi,
        &[
            ("LD_PRELOAD=libm.so.6", "-H beta:2 -n 1 -x OWN sh show -x y : -n 1 sh show", &["kept -x y", "unset"]),
            ("", "-x LD_PRELOAD=libm.so.6 -H beta sh show", &["unset"]),
            ("", "--mca mca_base_env_list OWN;LD_PRELOAD=libm.so.6 -H beta sh show", &["kept"]),
            ("OMPI_MCA_mca_base_env_list=OWN LD_PRELOAD=libm.so.6", "-H beta sh show", &["kept"]),
            ("LD_PRELOAD=libm.so.6", "--app apps", &["unset"]),
        ],
    );
}

const HYDRA_CASES: [Case; 5] = [
    ("LD_PRELOAD=libm.so.6", "-hosts beta -n 1 sh show -envnone : -n 1 sh show", &["kept", "kept -envnone"]),
    ("", "-genv LD_PRELOAD libm.so.6 -hosts beta -n 1 sh show", &["kept"]),
    ("LD_PRELOAD=libm.so.6", "-genvnone -hosts beta -n 1 /bin/sh show", &["unset"]),
    ("LD_PRELOAD=libm.so.6", "-genvlist OWN -hosts beta -n 1 /bin/sh show", &["kept"]),
    (
        "LD_PRELOAD=libm.so.6",
        "-hosts beta -n 1 -envnone /bin/sh show : -n 1 -envlist OWN /bin/sh show",
        &["kept", "unset"],
    ),
];

#[test]
fn hydra_passes_ours_beside_the_users_variables() {
    assert_forwards(Launcher::Hydra, &HYDRA_CASES);
    assert_forwards(
        Launcher::Hydra,
        &[("HYDRA_ENV=none LD_PRELOAD=libm.so.6", "-hosts beta /bin/sh show", &["unset"])],
    );
}

#[test]
fn intel_mpi_passes_ours_beside_the_users_variables() {
    assert_forwards(Launcher::Intel, &HYDRA_CASES);
}

/// Slurm needs its daemons, so this holds what srun is given against the rules of `--export` in its manual.
#[test]
fn srun_is_told_to_export_ours_and_its_program_keeps_its_arguments() {
    let scratch = Scratch::new();
    fs::write(scratch.path("srun"), "#!/bin/sh\necho \"$* [$SLURM_EXPORT_ENV] [$LD_PRELOAD]\"\n").unwrap();
    scratch.run(scratch.command("install").args(["-D", "srun", "bin/srun"])).success();
    let ours = library().canonicalize().unwrap().display().to_string();
    for (inherited, arguments, expected) in [
        ("", "-n 2 app --export out.csv", "-n 2 app --export out.csv [] [OURS]"),
        ("", "--export=NONE app", "--export=ASAN_OPTIONS,LD_PRELOAD,RANKTRACE_DIR app [] [OURS]"),
        ("NONE", "app", "app [ASAN_OPTIONS,LD_PRELOAD,RANKTRACE_DIR] [OURS]"),
        // With ALL, a value in srun's own environment would win over this one.
        ("", "--export=ALL,LD_PRELOAD=a app", "--export=ALL,LD_PRELOAD=a:OURS,ASAN_OPTIONS,RANKTRACE_DIR app [] []"),
    ] {
        let mut command = scratch.command(ranktrace());
        command.env("SLURM_EXPORT_ENV", inherited).args(["run", "--", "bin/srun"]).args(arguments.split(' '));
        assert_eq!(scratch.run(&mut command).success().lines(), [expected.replace("OURS", &ours)]);
    }
}
