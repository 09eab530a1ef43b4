//! What the kernel knows of the process and its threads without any perf event.

use std::fs::File;
use std::io::Read;

use ranktrace_environment::stat::Stat;
use ranktrace_model::usage::Resources;
use ranktrace_perf::names::Config;

use crate::runtime::clock;

/// A thread's own account, from its start. It covers the time before the thread's counters were opened.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub cpu_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
}

/// What a thread leaves behind, since the kernel forgets it at once.
pub struct Ending {
    /// The time of these figures, on the monotonic clock.
    pub ns: i64,
    pub name: Option<String>,
    pub cpu_ns: i64,
    pub ticks_ns: [u64; 2],
    /// If it has not, all of its time off a core was spent in the run queue.
    pub has_slept: bool,
}

impl Ending {
    pub fn of_this_thread() -> Self {
        Self {
            ns: clock::monotonic_ns(),
            name: rustix::thread::name().ok().map(|name| name.to_string_lossy().into_owned()),
            cpu_ns: clock::read(libc::CLOCK_THREAD_CPUTIME_ID),
            ticks_ns: ticks_ns(0),
            has_slept: usage(libc::RUSAGE_THREAD).ru_nvcsw != 0,
        }
    }
}

fn usage(who: libc::c_int) -> libc::rusage {
    // SAFETY: zeros are a valid `rusage`, which the call fills in.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    }
}

/// The CPU time of one of this process's threads. `None` if it has ended.
pub fn cpu_ns(tid: u32) -> Option<i64> {
    const SCHEDULED: libc::clockid_t = 2;
    Some(thread_clock(tid as i32, SCHEDULED)).filter(|&ns| ns != 0)
}

/// The kernel's ticks that have found a thread in user code and in the kernel, as times. The calling thread is 0.
pub fn ticks_ns(tid: i32) -> [u64; 2] {
    const ALL: libc::clockid_t = 0;
    const USER: libc::clockid_t = 1;
    let [user, all] = [USER, ALL].map(|kind| thread_clock(tid, kind) as u64);
    [user, all.saturating_sub(user)]
}

fn thread_clock(tid: i32, kind: libc::clockid_t) -> i64 {
    // As `pthread_getcpuclockid` makes it: the id, inverted, above the bit for a thread's clocks and their kind.
    clock::read(!tid << 3 | 4 | kind)
}

/// A file in the directory of one of this process's threads.
pub fn task_file(tid: i32, name: &str) -> Option<String> {
    short_file(&format!("/proc/self/task/{tid}/{name}"))
}

/// The first 256 bytes of a file in `/proc`.
pub fn short_file(path: &str) -> Option<String> {
    // One read gives all of such a file, which spares the calls that find its size and its end.
    let (mut file, mut bytes) = (File::open(path).ok()?, [0; 256]);
    let length = file.read(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).trim_end_matches('\n').to_owned())
}

/// A field of a thread's `schedstat`, or 0 if the kernel does not keep that.
fn scheduled(tid: i32, field: usize) -> u64 {
    task_file(tid, "schedstat").and_then(|text| text.split(' ').nth(field)?.parse().ok()).unwrap_or(0)
}

/// A thread's time in the run queue.
pub fn queued_ns(tid: i32) -> i64 {
    scheduled(tid, 1) as i64
}

/// It is false only if the kernel says that the thread has never given up its core by itself.
pub fn may_have_slept(tid: i32) -> bool {
    let status = std::fs::read(format!("/proc/self/task/{tid}/status")).unwrap_or_default();
    !status.split(|&byte| byte == b'\n').any(|line| line == b"voluntary_ctxt_switches:\t0")
}

/// How often a thread has come to a core.
pub fn time_slices(tid: i32) -> u64 {
    scheduled(tid, 2)
}

fn ns(time: libc::timeval) -> u64 {
    (time.tv_sec * 1_000_000_000 + time.tv_usec * 1000) as u64
}

/// The CPU time of the descendants that have ended and been waited for.
pub fn children_cpu_ns() -> u64 {
    let usage = usage(libc::RUSAGE_CHILDREN);
    ns(usage.ru_utime) + ns(usage.ru_stime)
}

/// The kernel's share of the process's CPU time so far.
pub fn kernel_share() -> f64 {
    let usage = usage(libc::RUSAGE_SELF);
    ns(usage.ru_stime) as f64 / (ns(usage.ru_utime) + ns(usage.ru_stime)).max(1) as f64
}

impl Spent {
    pub fn by_this_thread() -> Self {
        let usage = usage(libc::RUSAGE_THREAD);
        let cpu_ns = clock::read(libc::CLOCK_THREAD_CPUTIME_ID) as u64;
        Self { cpu_ns, minor_faults: usage.ru_minflt as u64, major_faults: usage.ru_majflt as u64 }
    }

    /// What another thread has spent, and whether it is runnable. `None` if it has ended.
    pub fn by_thread(tid: i32) -> Option<(Self, bool)> {
        let stat = Stat::read(&format!("self/task/{tid}"))?;
        let cpu_ns = cpu_ns(tid as u32).unwrap_or(0) as u64;
        Some((Self { cpu_ns, minor_faults: stat.number(10)?, major_faults: stat.number(12)? }, stat.field(3)? == "R"))
    }

    /// The part that a counter would have counted, if it is one of those that the kernel keeps anyway.
    pub fn of(self, counter: Config) -> Option<u64> {
        match Some(counter.config).filter(|_| counter.is_software())? {
            0 | 1 => Some(self.cpu_ns),
            2 => Some(self.minor_faults + self.major_faults),
            5 => Some(self.minor_faults),
            6 => Some(self.major_faults),
            _ => None,
        }
    }
}

/// How long ago the process started, to within 5 ms. It is 0 if that is not known.
pub fn age_ns() -> i64 {
    /// `USER_HZ` is 100.
    const TICK_NS: i64 = 10_000_000;
    let started = Stat::read("self").and_then(|stat| stat.started());
    started.map_or(0, |ticks| clock::read(libc::CLOCK_BOOTTIME) - ticks as i64 * TICK_NS - TICK_NS / 2).max(0)
}

/// The most memory that has been resident since the last `exec`. The figure of `getrusage` lives on through that, and
/// so is at least that of the process that started this one.
fn peak_kib() -> Option<u64> {
    let status = std::fs::read("/proc/thread-self/status").ok()?;
    let line = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"VmHWM:"))?;
    str::from_utf8(line).ok()?.split_whitespace().next()?.parse().ok()
}

/// What the process has used in a life of `real_ns`.
pub fn of_process(real_ns: i64) -> Resources {
    let usage = usage(libc::RUSAGE_SELF);
    Resources {
        real_ns: real_ns as u64,
        user_ns: ns(usage.ru_utime),
        system_ns: ns(usage.ru_stime),
        max_rss_bytes: peak_kib().unwrap_or(usage.ru_maxrss as u64) << 10,
        minor_faults: usage.ru_minflt as u64,
        major_faults: usage.ru_majflt as u64,
        voluntary_switches: usage.ru_nvcsw as u64,
        involuntary_switches: usage.ru_nivcsw as u64,
    }
}

/// The cores that a thread may run on.
pub fn cpus(tid: i32) -> impl Iterator<Item = u32> {
    let allowed = rustix::thread::Pid::from_raw(tid).and_then(|tid| rustix::thread::sched_getaffinity(Some(tid)).ok());
    allowed.into_iter().flat_map(|allowed| {
        (0..rustix::thread::CpuSet::MAX_CPU).filter(move |&cpu| allowed.is_set(cpu)).map(|cpu| cpu as u32)
    })
}

/// How many cores the host has online, or 0 if that is not known. `sysconf` may call `malloc`, or count only ours.
pub fn host_cpus() -> u32 {
    static COUNT: once_cell::race::OnceNonZeroUsize = once_cell::race::OnceNonZeroUsize::new();
    let count = || {
        let list = std::fs::read_to_string("/sys/devices/system/cpu/online").ok();
        let online = list.and_then(|list| list.parse::<ranktrace_environment::settings::Ranks>().ok());
        online.and_then(|online| std::num::NonZero::new(online.count())).ok_or(())
    };
    COUNT.get_or_try_init(count).map_or(0, |count| count.get() as u32)
}
