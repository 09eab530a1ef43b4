//! What the flusher asks the kernel about one thread for its account, with no need for perf events or privilege.

use ranktrace_collector::TeamPart;
use ranktrace_model::account::{Sampled, ThreadState};
use ranktrace_unwind::{LiveStack, Reach, Sample};

use super::account::{Reading, ThreadAccount, Where};
use super::code::Code;
use super::python::PythonStack;
use super::sleep;
use crate::runtime::channel::Channel;
use crate::runtime::{memory, resources};

/// The time between two looks at threads that sleep on and off.
pub const LOOK_NS: i64 = 20_000_000;
/// Reading a thread's wait for a core opens a file in `/proc`. So it is read again only once the thread has been off
/// its core for this long.
const UNREAD_NS: i64 = 1_000_000;
/// How much of a sleeping thread's stack is copied.
const COPY_BYTES: usize = 2048;

#[derive(Default)]
pub struct SchedulerView {
    name: String,
    readings: u32,
    /// The last reading whose wait for a core came from the kernel.
    queued: Reading,
    has_slept: bool,
    /// The [ticks](resources::ticks_ns) that have stood in for samples so far, or came before the thread was recorded.
    ticks_ns: [u64; 2],
    /// The thread's CPU time at the last look that found it asleep, and where that was, unless it was in a call.
    sleep: Option<(i64, Option<Where>)>,
    /// What the next look is to go by, if that has been taken ahead of it.
    glance: Option<Glance>,
}

/// A thread's state at one moment.
enum Glance {
    Awake,
    /// It is in the sleep that the last look found, in this place.
    Still(Option<Where>),
    /// `copy` has the inner end of its stack, unless it woke before that was read.
    Asleep {
        cpu_ns: i64,
        sleep: sleep::Sleep,
        copy: Vec<u8>,
        python: PythonStack,
    },
}

/// Lets ticks in user code and in the kernel stand in for samples.
fn add_ticks(ticks_ns: [u64; 2], account: &mut ThreadAccount) {
    for (state, ns) in [ThreadState::Computing, ThreadState::System].into_iter().zip(ticks_ns) {
        for is_parallel in [false, true].into_iter().filter(|_| ns != 0) {
            account.add_sample((Sampled { is_parallel, ..Sampled::nowhere(state) }, Default::default()), ns);
        }
    }
}

impl SchedulerView {
    pub fn new(channel: &Channel) -> Self {
        Self { ticks_ns: channel.ticks_ns_before, ..Self::default() }
    }

    fn new_ticks(&mut self, all_ns: [u64; 2]) -> [u64; 2] {
        let new_ns = [0, 1].map(|kind| all_ns[kind].saturating_sub(self.ticks_ns[kind]));
        self.ticks_ns = [0, 1].map(|kind| self.ticks_ns[kind] + new_ns[kind]);
        new_ns
    }

    /// Gives its last ticks to the account of a thread that has ended without a sample. One that was too brief for a tick
    /// is taken to be like the others that ended so, whose ticks are `pooled`.
    pub fn take_last_ticks(&mut self, channel: &Channel, pooled: &mut [u64; 2], account: &mut ThreadAccount) {
        let Some(ending) = channel.ending.get() else { return };
        let own = self.new_ticks(ending.ticks_ns);
        *pooled = [0, 1].map(|kind| pooled[kind] + own[kind]);
        add_ticks(if ending.ticks_ns == channel.ticks_ns_before { *pooled } else { own }, account);
    }

    /// Gives the account a reading and the thread's name. If it `lacks_samples`, the kernel's own ticks stand in for
    /// them.
    pub fn read(&mut self, channel: &Channel, now: i64, lacks_samples: bool, account: &mut ThreadAccount) {
        let (mut reading, mut name) = (Reading { ns: now, ..Reading::default() }, None);
        // The id of a thread that has ended may be another thread's by now.
        if let Some(ending) = channel.ending.get() {
            reading = Reading { ns: ending.ns, cpu_ns: ending.cpu_ns, queued_ns: 0, never_slept: !ending.has_slept };
            name = ending.name.clone();
        } else if let Some(cpu_ns) = resources::cpu_ns(channel.tid as u32).filter(|&ns| ns != account.cpu_ns()) {
            let mut never_slept = false;
            if (now - self.queued.ns) - (cpu_ns - self.queued.cpu_ns) > UNREAD_NS {
                self.queued = Reading { ns: now, cpu_ns, queued_ns: resources::queued_ns(channel.tid), never_slept };
                if !self.has_slept && !account.is_recorded() {
                    self.has_slept = resources::may_have_slept(channel.tid);
                    never_slept = !self.has_slept;
                }
            }
            reading = Reading { ns: now, cpu_ns, never_slept, ..self.queued };
            // A thread takes its name early, if at all.
            self.readings += 1;
            name = self.readings.is_power_of_two().then(|| resources::task_file(channel.tid, "comm")).flatten();
            if lacks_samples {
                add_ticks(self.new_ticks(resources::ticks_ns(channel.tid)), account);
            }
        }
        account.take_reading(reading);
        if let Some(name) = name.filter(|name| *name != self.name) {
            self.name.clone_from(&name);
            account.name = Some(name);
        }
    }

    /// Takes the thread's state for the next [look](Self::look).
    pub fn glance(&mut self, channel: &Channel, code: &mut Code) {
        self.glance = Some(self.state(channel, code));
    }

    pub fn has_glance(&self) -> bool {
        self.glance.is_some()
    }

    fn state(&mut self, channel: &Channel, code: &mut Code) -> Glance {
        let read_cpu = || resources::cpu_ns(channel.tid as u32);
        let Some(cpu_ns) = read_cpu() else { return Glance::Awake };
        if let Some((_, place)) = self.sleep.filter(|&(then, _)| then == cpu_ns) {
            return Glance::Still(place);
        }
        self.sleep = None;
        let Some(sleep) = sleep::of_thread(channel.tid) else { return Glance::Awake };
        // A brief sleep is over before its stack has been unwound, but often not before the inner end has been copied.
        let mut copy = vec![0; COPY_BYTES];
        if memory::read(sleep.registers.stack_pointer, &mut copy).is_none() || read_cpu() != Some(cpu_ns) {
            copy.clear();
        }
        Glance::Asleep { cpu_ns, sleep, copy, python: code.python_stack(channel.pthread) }
    }

    /// Looks whether the thread sleeps, and where. `since_ns` is the time since the last look. Returns whether the
    /// thread is still in the sleep that it was in then.
    pub fn look(
        &mut self,
        channel: &Channel,
        (is_in_call, part): (bool, Option<TeamPart>),
        since_ns: i64,
        code: &mut Code,
        account: &mut ThreadAccount,
    ) -> bool {
        let (before, sleep, copy, python) = match self.glance.take().unwrap_or_else(|| self.state(channel, code)) {
            Glance::Awake => return false,
            Glance::Still(place) => {
                account.add_look(place, since_ns as u64);
                return true;
            }
            Glance::Asleep { cpu_ns, sleep, copy, python } => (cpu_ns, sleep, copy, python),
        };
        let is_still = || resources::cpu_ns(channel.tid as u32) == Some(before);
        let mut locate = |live| {
            let sample = Sample { registers: sleep.registers, copy: &copy, live };
            (!is_in_call).then(|| code.locate(&sample, Some(&python))).map(|it| code.in_team(it, part))
        };
        let exact = is_still().then(|| locate(LiveStack::Still)).filter(|_| is_still());
        let otherwise = if copy.is_empty() { LiveStack::Stale } else { LiveStack::Likely };
        let (is_still, location) = (exact.is_some(), exact.unwrap_or_else(|| locate(otherwise)));
        // A thread may have entered its call since the flusher last read its ring.
        let place = location.filter(|it| (is_still && it.is_ours) || !it.is_in_hook).map(|location| {
            let state = if location.is_ours { ThreadState::Tracer } else { sleep.state };
            let (stack, is_inferred) = (location.stack, location.reach == Reach::Inferred);
            (Sampled { is_on_core: false, stack, is_inferred, ..Sampled::nowhere(state) }, location.function)
        });
        self.sleep = is_still.then_some((before, place));
        account.add_look(place, since_ns.min(LOOK_NS) as u64);
        false
    }
}
