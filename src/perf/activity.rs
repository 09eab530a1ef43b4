//! Turns a sampler's records into what the thread did, and when.
//!
//! Without privilege the sampling timer still runs while the thread is in the kernel, but its samples are withheld.
//! The switch records say when the thread was running, so the samples that are missing from that time are the kernel's.

use std::collections::VecDeque;

use ranktrace_model::usage::SAMPLE_NS;

use crate::sampler::Record;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact<S> {
    /// One sample's worth of time in the program's code.
    User(S),
    /// One sample's worth in the kernel. The chain of calls is empty if it is not known.
    Kernel(Vec<u64>, Option<S>),
    /// One sample's worth of page faults.
    Faults,
    /// Where the thread was at a page fault. These are rarer, and add nothing to the count of faults.
    Touch(S),
    /// A sample of the hardware counter with this number, which it takes after so many events.
    Counted { counter: usize, period: u64, place: S },
    /// Time off the core. A long interval comes in pieces, of which the first `starts` it.
    Off { ns: u64, preempted: bool, starts: bool },
}

impl<S> Fact<S> {
    /// Whether it stands for a period of time on a core.
    pub fn is_of_time(&self) -> bool {
        matches!(self, Self::User(_) | Self::Kernel(..))
    }
}

#[derive(Clone, Copy)]
enum State {
    /// `unsampled` is the time that it has run since its last sample.
    Running {
        unsampled: i64,
    },
    Off {
        preempted: bool,
        starts: bool,
        unsampled: i64,
    },
    /// Running or waiting for a core: the next record will tell.
    Runnable,
    /// Records were lost.
    Unknown,
}

pub struct Activity<S> {
    /// The time that the thread runs between two samples.
    pub period: i64,
    state: State,
    /// The state has been accounted for up to here.
    until: i64,
    /// When the last sample was due. It counts as missing only half a period later, perhaps in another time slice.
    last_due: i64,
    sees_kernel: bool,
    /// In order of time.
    pub facts: VecDeque<(i64, Fact<S>)>,
    pub lost_records: u64,
}

impl<S> Activity<S> {
    /// For a sampler opened at `now`, on a thread that was `runnable` or asleep.
    pub fn new(now: i64, runnable: bool, sees_kernel: bool) -> Self {
        let state =
            if runnable { State::Runnable } else { State::Off { preempted: false, starts: true, unsampled: 0 } };
        Self {
            period: SAMPLE_NS as i64,
            state,
            until: now,
            last_due: now,
            sees_kernel,
            facts: VecDeque::new(),
            lost_records: 0,
        }
    }

    pub fn take(&mut self, record: Record<S>) {
        match record {
            Record::User(ns, user) => self.sample(ns, Fact::User(user)),
            Record::Kernel(ns, chain, user) => self.sample(ns, Fact::Kernel(chain, user)),
            Record::Faults(ns) => self.fault(ns, Fact::Faults),
            Record::Touch(ns, user) => self.fault(ns, Fact::Touch(user)),
            Record::SwitchedOut { ns, preempted } => {
                self.state = State::Off { preempted, starts: true, unsampled: self.ran_until(ns) }
            }
            Record::SwitchedIn(ns) => {
                self.state = match self.state {
                    State::Runnable => State::Off { preempted: true, starts: true, unsampled: 0 },
                    State::Running { .. } => State::Unknown,
                    state => state,
                };
                self.advance(ns);
                self.until = ns;
                self.state = State::Running {
                    unsampled: if let State::Off { unsampled, .. } = self.state { unsampled } else { 0 },
                };
            }
            Record::Lost(records) => (self.state, self.lost_records) = (State::Unknown, self.lost_records + records),
        }
    }

    /// The timer has been given this period, and so has started again.
    pub fn restart(&mut self, period: i64) {
        self.period = period;
        if let State::Running { unsampled } | State::Off { unsampled, .. } = &mut self.state {
            *unsampled = 0;
        }
    }

    /// Puts a fact from another source in its place among the others.
    pub fn insert(&mut self, ns: i64, fact: Fact<S>) {
        self.facts.insert(self.facts.partition_point(|&(other, _)| other <= ns), (ns, fact));
    }

    /// Whether the records show the thread on a core, or waiting for one since it was preempted.
    pub fn is_runnable(&self) -> bool {
        matches!(self.state, State::Running { .. } | State::Off { preempted: true, .. })
    }

    fn fault(&mut self, ns: i64, fact: Fact<S>) {
        self.state = State::Running { unsampled: self.ran_until(ns) };
        self.facts.push_back((ns, fact));
    }

    fn sample(&mut self, ns: i64, fact: Fact<S>) {
        self.ran_until(ns);
        self.state = State::Running { unsampled: 0 };
        self.facts.push_back((ns, fact));
    }

    /// A record shows that the thread was running at `ns`. Returns its time since the last sample.
    fn ran_until(&mut self, ns: i64) -> i64 {
        if !matches!(self.state, State::Running { .. }) {
            (self.state, self.until) = (State::Running { unsampled: 0 }, ns);
        }
        self.advance(ns);
        if let State::Running { unsampled } = self.state { unsampled } else { 0 }
    }

    /// Accounts for the time up to `now`, all of whose records have been taken.
    pub fn advance(&mut self, now: i64) {
        let elapsed = now.saturating_sub(self.until).max(0);
        match &mut self.state {
            State::Running { unsampled } if !self.sees_kernel => {
                *unsampled += elapsed;
                // A sample may come a little late.
                while *unsampled >= self.period + self.period / 2 {
                    *unsampled -= self.period;
                    let due = Some(now - *unsampled).filter(|&ns| ns >= self.until).unwrap_or(self.last_due);
                    let at = self.facts.partition_point(|&(ns, _)| ns <= due);
                    self.facts.insert(at, (due, Fact::Kernel(Vec::new(), None)));
                }
                let due = now - (*unsampled - self.period);
                self.last_due = if (self.until..=now).contains(&due) { due } else { self.last_due };
            }
            State::Off { preempted, starts, .. } if elapsed > 0 => {
                let fact = Fact::Off { ns: elapsed as u64, preempted: *preempted, starts: std::mem::take(starts) };
                self.facts.push_back((self.until, fact));
            }
            State::Runnable => return,
            _ => {}
        }
        self.until += elapsed;
    }
}
