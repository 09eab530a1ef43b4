//! Reads the scheduler's sums for one thread into its account, with no need for perf events or privilege.

use ranktrace_model::account::{Sampled, ThreadState};

use super::account::{Reading, ThreadAccount};
use crate::runtime::channel::Channel;
use crate::runtime::resources;

/// Reading a thread's wait for a core opens a file in `/proc`. So it is read again only once the thread has been off
/// its core for this long.
const UNREAD_NS: i64 = 1_000_000;

#[derive(Default)]
pub struct SchedulerView {
    name: String,
    readings: u32,
    /// The last reading whose wait for a core came from the kernel.
    queued: Reading,
    has_slept: bool,
    /// The [ticks](resources::ticks_ns) that have stood in for samples so far, or came before the thread was recorded.
    ticks_ns: [u64; 2],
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
}
