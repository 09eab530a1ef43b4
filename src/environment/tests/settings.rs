//! Settings are read as people type them, and launchers are known.

use ranktrace_environment::launchers::is_launcher;
use ranktrace_environment::settings::Size;

#[test]
fn sizes_are_read_as_people_type_them() {
    let sizes = [("0", 0), ("512", 512), ("64k", 64 << 10), (" 256 MB ", 256 << 20), ("1.5GiB", 3 << 29)];
    for (text, bytes) in sizes {
        assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
    }
    for text in ["", "M", "-1", "1,5G", "12 parsecs", "1.2.3K", "99999999999T"] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}

#[test]
fn launchers_are_known_by_the_start_of_their_names() {
    assert!(
        is_launcher("mpirun.openmpi", |_| false) && is_launcher("srun", |name| "libslurmfull.so".starts_with(name))
    );
    assert!(!is_launcher("mpirunner", |_| true) && !is_launcher("lmp", |_| true) && !is_launcher("flux", |_| false));
}
