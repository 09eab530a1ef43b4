//! Scaling on worked examples, and real counters of the calling thread.

use std::cell::Cell;
use std::io::Write;

use ranktrace_model::usage::Refusal;
use ranktrace_perf::arch::ThisCore;
use ranktrace_perf::counters::{Counters, Plan, Reader};
use ranktrace_perf::names::Selection;
use ranktrace_perf::page::Processor;
use ranktrace_perf::page::Reading;

fn reading(raw: u64, enabled_ns: u64, running_ns: u64) -> Reading {
    Reading { raw, enabled_ns, running_ns }
}

#[test]
fn a_multiplexed_count_is_scaled_to_the_whole_time() {
    assert_eq!(reading(1000, 400, 400).scaled(), Some(1000));
    assert_eq!(reading(1000, 400, 100).scaled(), Some(4000));
    assert_eq!(reading(1, 3, 2).scaled(), Some(1));
    assert_eq!(reading(0, 400, 100).scaled(), Some(0), "it ran, and saw nothing");
}

#[test]
fn a_day_of_cycles_scales_without_overflow() {
    let day_ns = 86_400_000_000_000;
    assert_eq!(reading(day_ns, day_ns, day_ns / 4).scaled(), Some(4 * day_ns));
    assert_eq!(reading(u64::MAX, 2, 1).scaled(), Some(u64::MAX));
}

#[test]
fn an_event_that_never_ran_has_no_figure_unless_its_thread_never_did() {
    assert_eq!(reading(0, 400, 0).scaled(), None);
    assert_eq!(reading(0, 0, 0).scaled(), Some(0));
}

#[test]
fn the_kinds_of_core_are_added_before_scaling() {
    let both = |big: Reading, small: Reading| {
        assert_eq!(big.with_other_core(small), small.with_other_core(big));
        big.with_other_core(small).scaled()
    };
    assert_eq!(both(reading(900, 400, 300), reading(100, 400, 100)), Some(1000), "it moved between them");
    assert_eq!(both(reading(0, 400, 0), reading(100, 400, 400)), Some(100), "it stayed on one");
    assert_eq!(both(reading(450, 400, 150), reading(50, 400, 50)), Some(1000), "multiplexed on both");
    assert_eq!(both(reading(900, 400, 300), reading(100, 401, 102)), Some(1000), "read a moment apart");
    assert_eq!(both(reading(0, 400, 0), reading(0, 400, 0)), None, "it ran on neither");
}

/// In CI a test may be skipped only for lack of hardware.
fn skip(what: &str, lacks_hardware: bool) {
    assert!(lacks_hardware || std::env::var_os("CI").is_none(), "CI may not skip {what}");
    // Not `eprintln!`, which a passing test would swallow.
    writeln!(std::io::stderr(), "skipped: {what}").ok();
}

/// The real instructions, and how often a counter was read by them.
#[derive(Default)]
struct Hardware(Cell<u32>);

impl Processor for Hardware {
    fn counter(&self, number: u32) -> Option<u64> {
        self.0.set(self.0.get() + 1);
        ThisCore.counter(number)
    }

    fn cycles(&self) -> u64 {
        ThisCore.cycles()
    }
}

/// `None`, and says so, if the last event is not to be had.
fn plan(events: &str) -> Option<Plan> {
    let plan = Plan::probe(&Selection::parse(events));
    let last = plan.counters.last().unwrap();
    if let Err(refusal) = last.user_only {
        let lacks_hardware = refusal == Refusal::NoSuchEvent && events == "instructions";
        skip(&format!("counting {}, which is refused: {refusal:?}", last.name), lacks_hardware);
        return None;
    }
    Some(plan)
}

fn readers() -> [Reader; 2] {
    // SAFETY: `gettid` takes no arguments.
    [Reader::Observer { tid: unsafe { libc::gettid() } }, Reader::Itself]
}

/// What each counter adds over the work.
fn count(counters: &Counters, hardware: &Hardware, work: impl FnOnce()) -> Vec<Option<u64>> {
    let before = counters.read(hardware).unwrap();
    work();
    let after = counters.read(hardware).unwrap();
    let added = |(before, after): (Option<Reading>, Option<Reading>)| Some(after?.scaled()? - before?.scaled()?);
    before.into_iter().zip(after).map(added).collect()
}

fn thread_cpu_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) }, 0);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Each in a mapping of its own, which no huge page can back.
fn touch_new_pages(pages: usize) {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
    for _ in 0..pages {
        // SAFETY: the kernel chooses the address.
        let page = unsafe { mmap_anonymous(std::ptr::null_mut(), 1, ProtFlags::WRITE, MapFlags::PRIVATE) }.unwrap();
        // SAFETY: the page is ours, and writable.
        unsafe { page.cast::<u8>().write_volatile(1) };
        // SAFETY: nothing refers to it.
        unsafe { munmap(page, 1) }.unwrap();
    }
}

#[test]
fn software_counters_count_this_threads_faults_and_cpu_time() {
    let Some(plan) = plan("task-clock,page-faults") else { return };
    for reader in readers() {
        let (counters, hardware) = (Counters::open(&plan, reader).unwrap(), Hardware::default());
        let faults = count(&counters, &hardware, || {
            std::thread::spawn(|| touch_new_pages(500)).join().unwrap();
            touch_new_pages(1000);
        });
        assert!((1000..1050).contains(&faults[1].unwrap()), "{faults:?}");
        assert_eq!(faults[2], None);

        let started = std::time::Instant::now();
        let clock = count(&counters, &hardware, || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let end = thread_cpu_ns() + 200_000_000;
            while thread_cpu_ns() < end {}
        });
        // The event also counts time that a hypervisor takes from the thread, so only the sleep is sure to be left out.
        // Each context switch may cost it a few microseconds.
        let most = started.elapsed().as_nanos() as u64 - 99_000_000;
        assert!((190_000_000..most).contains(&clock[0].unwrap()), "{clock:?} is not below {most}");
        assert_eq!(hardware.0.get(), 0, "a software event has no hardware counter");
    }
}

#[test]
fn every_member_of_a_group_counts_from_its_opening() {
    let Some(plan) = plan("task-clock,page-faults") else { return };
    // Several times, as a context switch would start a member that was left waiting.
    for reader in readers().repeat(5) {
        let counts = count(&Counters::open(&plan, reader).unwrap(), &Hardware::default(), || touch_new_pages(20));
        assert!(counts[0] > Some(0) && counts[1] >= Some(20), "{counts:?}");
    }
}

#[test]
fn a_refused_counter_has_no_reading_and_the_others_keep_their_places() {
    let Some(mut plan) = plan("task-clock,page-faults") else { return };
    plan.counters[0].user_only = Err(Refusal::NoSuchEvent);
    let counts = count(&Counters::open(&plan, Reader::Itself).unwrap(), &Hardware::default(), || touch_new_pages(100));
    assert_eq!(counts[0], None);
    assert!((100..150).contains(&counts[1].unwrap()), "{counts:?}");
}

#[test]
fn context_switches_are_counted_or_refused_but_never_a_false_zero() {
    let Some(plan) = plan("context-switches,task-clock") else { return };
    let naps = || (0..10).for_each(|_| std::thread::sleep(std::time::Duration::from_millis(1)));
    let switches = count(&Counters::open(&plan, Reader::Itself).unwrap(), &Hardware::default(), naps)[0];
    match plan.counters[0].user_only {
        Ok(user_only) => assert!(!user_only && switches >= Some(5), "{switches:?}"),
        Err(refusal) => assert_eq!((refusal, switches), (Refusal::KernelOnly, None)),
    }
}

/// Runs twice as many instructions.
fn spin(turns: u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it changes only its own register and the flags.
    unsafe {
        std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) turns => _, options(nostack))
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: likewise.
    unsafe {
        std::arch::asm!("2: subs {0}, {0}, #1", "b.ne 2b", inout(reg) turns => _, options(nostack))
    };
}

#[test]
fn a_loop_of_two_instructions_is_counted_by_read_and_from_user_space() {
    const TURNS: u64 = 50_000_000;
    let Some(mut plan) = plan("instructions") else { return };
    // The instructions of interrupts are no part of the loop.
    plan.counters[0].user_only = Ok(true);
    let [by_read, by_page] = readers().map(|reader| {
        let hardware = Hardware::default();
        let counted = count(&Counters::open(&plan, reader).unwrap(), &hardware, || spin(TURNS))[0].unwrap();
        println!("{counted} instructions in {TURNS} turns, with {} readings from user space", hardware.0.get());
        assert!(counted.abs_diff(2 * TURNS) < 2 * TURNS / 100);
        hardware.0.get()
    });
    assert_eq!(by_read, 0, "an observer may be on another core");
    let settings = ["/sys/bus/event_source/devices/cpu/rdpmc", "/proc/sys/kernel/perf_user_access"];
    if settings.iter().any(|path| std::fs::read_to_string(path).is_ok_and(|setting| setting.trim() != "0")) {
        assert!(by_page >= 2, "user space may read counters, and did so {by_page} times");
    } else if by_page == 0 {
        skip("counting instructions from user space, which this kernel does not allow", true);
    }
}
