//! One thread's counters.
//!
//! Hardware events form one group, so that their ratios are of the same instructions; those that do not fit start
//! another, and the kernel then lets the groups take turns. Software events form a group of their own, which never has
//! to. On a hybrid processor each kind of core has its own groups, whose counts are added.
//!
//! Each hardware counter can also take samples of its own, which tell where its events happen.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{
    PERF_FORMAT_GROUP, PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING, PERF_RECORD_SAMPLE,
    PERF_SAMPLE_ID, perf_event_attr,
};
use ranktrace_model::usage::{CacheLevel, Refusal};

use crate::buffer::{self, Buffer, Entry, USER_WORDS, UserState};
use crate::mapping::{Mapping, page_size};
use crate::names::{Config, Selection};
use crate::page::{Page, Processor, Reading};
use crate::{allowance, arch, event, processor};

/// How many bytes this process has read from counters. The kernel counts them as it does those of files.
pub static BYTES_READ: AtomicU64 = AtomicU64::new(0);

/// One reading for each counter, in the order of the [`Plan`]. It is `None` for a counter that is not open.
pub type Readings = [Option<Reading>; Selection::MAX];

/// A counter, and whether this process may have it.
#[derive(Clone, Debug)]
pub struct Planned {
    pub name: String,
    pub config: Config,
    /// Whether what happens in the kernel is left out, or why nothing can be counted.
    pub user_only: Result<bool, Refusal>,
}

/// Which counters can be had. It is found out once for a process, so that all its threads count alike.
#[derive(Clone, Debug)]
pub struct Plan {
    pub counters: Vec<Planned>,
    /// Whether there are hardware counters, and all of them can take samples.
    pub can_sample: bool,
    /// `None` if that is not known, or nothing counts its misses.
    pub missed_cache: Option<CacheLevel>,
    /// The types of a hybrid processor's PMUs. Empty for any other.
    pmus: Vec<u32>,
}

impl Plan {
    pub fn probe(selection: &Selection) -> Self {
        let path = |name| format!("{}/{name}/type", processor::PMUS);
        let pmu = |name| std::fs::read_to_string(path(name)).ok()?.trim().parse().ok();
        let pmus = ["cpu_core", "cpu_atom", "cpu_lowpower"].into_iter().filter_map(pmu).collect();
        let mut plan = Self { counters: Vec::new(), can_sample: false, missed_cache: None, pmus };
        for (name, config) in selection.events.iter().cloned() {
            let opened = event::with_or_without_kernel(|user_only| plan.try_to_open(config, user_only, None));
            let user_only = match opened {
                Ok((_, true)) if config.needs_kernel() => Err(Refusal::KernelOnly),
                opened => opened.map(|(_, user_only)| user_only),
            };
            plan.counters.push(Planned { name, config, user_only });
        }
        let hardware = plan
            .counters
            .iter()
            .filter(|it| !it.config.is_software())
            .filter_map(|it| Some((it.config, it.user_only.ok()?)));
        let samples = hardware.map(|(config, user_only)| plan.try_to_open(config, user_only, Some(0)).is_ok());
        plan.can_sample = samples.reduce(|all, one| all && one).unwrap_or(false);
        let counts_misses = plan.counters.iter().any(|it| it.name == "cache-misses" && it.user_only.is_ok());
        Self { missed_cache: counts_misses.then(processor::missed_cache).flatten(), ..plan }
    }

    fn try_to_open(&self, config: Config, user_only: bool, stack_bytes: Option<usize>) -> Result<OwnedFd, Refusal> {
        let open = |(_, config)| event::open(&mut attributes(config, user_only, stack_bytes), 0, None);
        self.variants(config).map(open).fold(Err(Refusal::NoSuchEvent), Result::or)
    }

    /// The same plan, with its hardware counters refused for this reason.
    pub fn without_hardware(&self, why: Refusal) -> Self {
        let mut plan = Self { can_sample: false, ..self.clone() };
        plan.counters.iter_mut().filter(|it| !it.config.is_software()).for_each(|it| it.user_only = Err(why));
        plan
    }

    /// The events that make up a counter, each with a key that it shares with those that it may be grouped with.
    fn variants(&self, config: Config) -> impl Iterator<Item = (Option<u32>, Config)> {
        let pmus = if config.is_software() { &[][..] } else { &self.pmus };
        let plain = pmus.is_empty().then_some(((!config.is_software()).then_some(0), config));
        pmus.iter().filter_map(move |&pmu| Some((Some(pmu), config.on_pmu(pmu)?))).chain(plain)
    }
}

/// With `stack_bytes`, the counter can take samples with a copy of that size, once it is given a period.
fn attributes(config: Config, user_only: bool, stack_bytes: Option<usize>) -> perf_event_attr {
    const NEVER: u64 = 1 << 60;
    let mut attributes = event::attributes(config, user_only);
    attributes.read_format =
        (PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    if let Some(stack_bytes) = stack_bytes {
        buffer::sample_every(&mut attributes, NEVER);
        attributes.sample_type |= u64::from(PERF_SAMPLE_ID);
        buffer::sample_stack(&mut attributes, stack_bytes);
    }
    attributes
}

impl Planned {
    /// Whether its count really lacks the kernel's share.
    pub fn lacks_kernel(&self) -> bool {
        self.user_only == Ok(true) && !self.config.is_clock()
    }
}

struct Member {
    counter: usize,
    /// It is closed only if it is still ours.
    descriptor: ManuallyDrop<OwnedFd>,
    /// The kernel's id for the event, if the descriptor is in the program's table.
    id: Option<u64>,
    page: Option<Mapping>,
}

fn id_of(descriptor: &OwnedFd) -> Option<u64> {
    let mut id = 0;
    // SAFETY: only perf knows this request, and writes one word for it.
    (unsafe { perf_event_open_sys::ioctls::ID(descriptor.as_raw_fd(), &mut id) } == 0).then_some(id)
}

impl Member {
    /// The program may have closed the descriptor, and got the number back for a file of its own.
    fn is_ours(&self) -> bool {
        self.id.is_none_or(|id| id_of(&self.descriptor) == Some(id))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: this is the descriptor's last use.
            unsafe { ManuallyDrop::drop(&mut self.descriptor) };
        }
    }
}

/// Events that are read together. The first member is the leader.
struct Group {
    key: Option<u32>,
    members: Vec<Member>,
}

/// Who is going to read the counters.
#[derive(Clone, Copy)]
pub enum Reader {
    /// A thread with a descriptor table of its own, which counts this other one.
    Observer { tid: i32 },
    /// The same, which also means to have the hardware counters take samples, into a buffer of this size.
    Sampler { tid: i32, data_pages: usize },
    /// The counted thread, which shares its descriptors with the program.
    Itself,
}

pub struct Counters {
    groups: Vec<Group>,
    /// The data pages that a buffer for samples would have. `None` if the counters take none.
    data_pages: Option<usize>,
    /// The buffer, and the counter for each of the kernel's ids.
    samples: Option<(Buffer, Vec<(u64, usize)>)>,
}

/// A buffer has room for about a hundred samples, each with this much of the stack.
fn stack_bytes(data_pages: usize) -> usize {
    data_pages * page_size() / 128
}

/// Moves a descriptor out of the program's way, into the last eighth of those that it may have.
fn move_high(descriptor: OwnedFd) -> Result<OwnedFd, Refusal> {
    // The kernel's table grows to the highest number in use, and some systems allow a billion.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 15);
    rustix::io::fcntl_dupfd_cloexec(descriptor, (limit - limit / 8) as i32).map_err(|_| Refusal::Descriptors)
}

impl Counters {
    /// Opens all that the plan allows, or nothing.
    pub fn open(plan: &Plan, reader: Reader) -> Result<Self, Refusal> {
        let mut groups: Vec<Group> = Vec::new();
        let (tid, data_pages) = match reader {
            Reader::Observer { tid } => (tid, None),
            Reader::Sampler { tid, data_pages } => (tid, plan.can_sample.then_some(data_pages)),
            Reader::Itself => (0, None),
        };
        for (counter, planned) in plan.counters.iter().enumerate() {
            let Ok(user_only) = planned.user_only else { continue };
            for (key, config) in plan.variants(planned.config) {
                let mut attributes = attributes(config, user_only, key.and(data_pages).map(stack_bytes));
                if key.is_some() && matches!(reader, Reader::Itself) {
                    attributes.config1 = arch::USER_ACCESS;
                }
                // The kernel checks a group against an idle PMU, but its watchdog may hold a counter, and then a
                // group that needs them all never runs. Four always fit beside it, with cycles and instructions.
                let has_room = |&at: &usize| key.is_none() || groups[at].members.len() < 4;
                let last = groups.iter().rposition(|group| group.key == key).filter(has_room);
                let leader = |at: usize| groups[at].members[0].descriptor.as_fd();
                let joined = last.and_then(|at| Some((at, event::open(&mut attributes, tid, Some(leader(at))).ok()?)));
                // A member that joins a running leader may not count until the thread is next switched in.
                attributes.set_disabled(1);
                let lead = || event::open(&mut attributes, tid, None).map(|leader| (groups.len(), leader));
                let (at, mut descriptor) = match joined.map_or_else(lead, Ok) {
                    // One kind of core may lack an event.
                    Err(Refusal::NoSuchEvent) => continue,
                    opened => opened?,
                };
                let (mut id, mut page) = (None, None);
                if let Reader::Itself = reader {
                    descriptor = move_high(descriptor)?;
                    id = id_of(&descriptor);
                    page = key.and_then(|_| Mapping::new(descriptor.as_fd(), 0).ok());
                }
                if at == groups.len() {
                    groups.push(Group { key, members: Vec::new() });
                }
                groups[at].members.push(Member { counter, descriptor: ManuallyDrop::new(descriptor), id, page });
            }
        }
        groups
            .iter()
            .filter_map(|group| group.members.first())
            .for_each(|leader| event::switch(&leader.descriptor, true));
        Ok(Self { groups, data_pages, samples: None })
    }

    fn hardware(&self) -> impl Iterator<Item = &Member> {
        self.groups.iter().filter(|group| group.key.is_some()).flat_map(|group| &group.members)
    }

    /// The highest descriptor that it holds.
    pub fn last_descriptor(&self) -> Option<i32> {
        self.groups.iter().flat_map(|group| &group.members).map(|member| member.descriptor.as_raw_fd()).max()
    }

    /// Makes the buffer for samples, and returns its size. `None` if there can be none, or if this has been tried
    /// before.
    pub fn map_samples(&mut self) -> Option<usize> {
        let claim = allowance::claim(self.data_pages.take()?).ok()?;
        let owner = self.hardware().next()?.descriptor.as_fd();
        let buffer = Buffer::new(owner, claim).ok()?;
        self.hardware().skip(1).try_for_each(|member| buffer::share(member.descriptor.as_fd(), owner)).ok()?;
        let ids = self.hardware().map(|member| Some((id_of(&member.descriptor)?, member.counter)));
        self.samples = Some((buffer, ids.collect::<Option<_>>()?));
        self.samples.as_ref().map(|(buffer, _)| buffer.bytes())
    }

    /// Has a counter take a sample after each so many events. Returns whether it will.
    pub fn set_period(&self, counter: usize, period: u64) -> bool {
        let mut members = self.hardware().filter(|member| member.counter == counter).peekable();
        self.samples.is_some()
            && members.peek().is_some()
            && members.all(|it| buffer::set_period(it.descriptor.as_fd(), period))
    }

    /// Gives each new sample with its counter. Returns false if some may be missing.
    pub fn drain(&self, mut visit: impl FnMut(usize, UserState)) -> bool {
        let Some((buffer, ids)) = &self.samples else { return true };
        buffer.drain(|data, words| {
            let (mut stack, mut longest) = (Vec::new(), USER_WORDS);
            for entry in Entry::all(data, words.clone()).filter(|entry| entry.kind == PERF_RECORD_SAMPLE) {
                let counter = ids.iter().find(|&&(id, _)| id == entry.word(2));
                counter
                    .zip(entry.user_state(3, &mut stack))
                    .into_iter()
                    .for_each(|(&(_, counter), user)| visit(counter, user));
                longest = longest.max(entry.length);
            }
            words.end.saturating_sub(words.start) + longest < data.len() as u64
        })
    }

    /// It allocates nothing. Returns `None` once the program has closed our descriptors.
    pub fn read(&self, processor: &impl Processor) -> Option<Readings> {
        self.read_with(|page| page.read(processor))
    }

    /// Where a group has no pages, or `read_page` fails, the group is read by a system call.
    pub fn read_with(&self, read_page: impl Fn(&Page) -> Option<Reading>) -> Option<Readings> {
        let mut readings: Readings = Default::default();
        for group in &self.groups {
            let mut own = [Reading::default(); Selection::MAX];
            let by_page = |(member, reading): (&Member, &mut Reading)| {
                *reading = read_page(member.page.as_ref()?.page())?;
                Some(())
            };
            group.members.iter().zip(&mut own).try_for_each(by_page).or_else(|| group.read_into(&mut own))?;
            for (member, reading) in group.members.iter().zip(own) {
                let sum = readings.get_mut(member.counter)?;
                *sum = Some(sum.map_or(reading, |sum| sum.with_other_core(reading)));
            }
        }
        Some(readings)
    }
}

impl Group {
    fn read_into(&self, readings: &mut [Reading]) -> Option<()> {
        let leader = self.members.first().filter(|leader| leader.is_ours())?;
        let mut bytes = [0; 8 * (3 + Selection::MAX)];
        let length = rustix::io::read(leader.descriptor.as_fd(), &mut bytes).ok()?;
        BYTES_READ.fetch_add(length as u64, Ordering::Relaxed);
        let mut words = bytes[..length].as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        // A group that has lost a member can no longer say which count is whose.
        words.next().filter(|&count| count == self.members.len() as u64)?;
        let (enabled_ns, running_ns) = (words.next()?, words.next()?);
        readings.iter_mut().zip(words).for_each(|(reading, raw)| *reading = Reading { raw, enabled_ns, running_ns });
        Some(())
    }
}
