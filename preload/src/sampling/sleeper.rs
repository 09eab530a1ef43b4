//! Tells one thread's account where the thread sleeps.
//!
//! A glance copies the thread's state, and must be quick. The look that follows unwinds that copy.

use ranktrace_collector::TeamPart;
use ranktrace_model::account::{Sampled, ThreadState};
use ranktrace_unwind::{LiveStack, Reach, Sample};

use super::account::{ThreadAccount, Where};
use super::code::Code;
use super::python::PythonStack;
use super::sleep;
use crate::runtime::channel::Channel;
use crate::runtime::{memory, resources};

/// The time between two looks at threads that sleep on and off.
pub const LOOK_NS: i64 = 20_000_000;
/// How much of a sleeping thread's stack is copied.
const COPY_BYTES: usize = 2048;

#[derive(Default)]
pub struct Sleeper {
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

impl Sleeper {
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
