//! Bounds what perf's events cost a thread that switches often.
//!
//! The kernel stops and starts a thread's events at each of its context switches. A thread earns credit for that cost
//! as time passes. When it has none left, its events are closed until it has earned it back, or switches less often.
//! Merely switching them off would leave a third of the cost.
//!
//! A thread that has had events pays a little at each switch until a second after the host's last event has been closed.
//! Pauses are short if the thread can afford that all the time, since a long one hides whole phases of a program.

/// Events may take a hundredth of a thread's time.
const PART: i64 = 100;
/// A thread may save up this much of that share. It pays for a burst of switches, or for a few samples after a pause.
const MAX_CREDIT_NS: i64 = 20_000_000;
/// A short pause ends as soon as the thread has earned this much credit.
const BURST_CREDIT_NS: i64 = 5_000_000;
/// With short pauses the lingering cost never ends. So they are only for a thread that loses at most a fortieth to it.
const LINGERING_PART: i64 = 40;
/// The rate of the cost is a mean over at least this time.
const SMOOTHING_NS: i64 = 16_000_000;
/// Long pauses end at multiples of this time, about 4 s, so that all of a host's end together.
const CYCLE_NS: u64 = 1 << 32;
/// How long a thread goes on paying at each switch once its events are closed.
const LINGERING_NS: i64 = 1_000_000_000;
/// A long pause also earns back what the thread pays in that time, up to this much.
const MAX_LINGERING_COST_NS: i64 = 200_000_000;
/// A switch in that time, or the reading of a switch's records, costs about this many times less than a switch with
/// open events.
pub const CHEAPER: u64 = 16;
/// A switch just after the events have been closed costs no more than this, which is twice what was measured. Open
/// events are far dearer in some virtual machines, but only because the kernel must set a timer for them.
const MAX_LINGERING_SWITCH_NS: u64 = 400;

/// How many switches after the events have been closed cost as much as one with open events, which takes `switch_ns`.
pub fn lingering_switches(switch_ns: u64) -> u64 {
    CHEAPER.max(switch_ns / MAX_LINGERING_SWITCH_NS)
}

/// A time for which a thread's events are closed. All times are the monotonic clock's.
struct Pause {
    from: i64,
    /// What the switches in it would have cost if the lingering had never ended.
    unending_ns: i64,
    /// What they have cost while it lasted.
    lingering_ns: i64,
}

impl Pause {
    fn lingers(&self, now: i64) -> bool {
        now - self.from <= LINGERING_NS
    }

    fn add(&mut self, now: i64, lingering_ns: i64) {
        let more_ns = if self.lingers(now) { lingering_ns } else { 0 };
        self.unending_ns = self.unending_ns.saturating_add(lingering_ns);
        self.lingering_ns = self.lingering_ns.saturating_add(more_ns).min(MAX_LINGERING_COST_NS);
    }

    /// It goes by the whole pause so far, since a lull must not bring on a costly burst.
    fn is_short(&self, now: i64) -> bool {
        self.unending_ns <= (now - self.from) / LINGERING_PART
    }

    fn is_paid_off(&self, now: i64, credit_ns: i64) -> bool {
        let long_until = ((self.from + PART * (MAX_CREDIT_NS + self.lingering_ns)) as u64).next_multiple_of(CYCLE_NS);
        if self.is_short(now) { credit_ns >= BURST_CREDIT_NS } else { now >= long_until as i64 }
    }
}

pub struct Throttle {
    /// When the cost was last charged, and what is left of the thread's share.
    charged: i64,
    credit_ns: i64,
    pause: Option<Pause>,
    /// The credit that it had when its events were opened.
    opening_credit_ns: i64,
    /// What its switches have lately cost in each [`SMOOTHING_NS`], or in a pause would have.
    recent_cost_ns: i64,
}

impl Throttle {
    pub fn new(now: i64) -> Self {
        Self {
            charged: now,
            credit_ns: MAX_CREDIT_NS,
            pause: None,
            opening_credit_ns: MAX_CREDIT_NS,
            recent_cost_ns: 0,
        }
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Whether the thread is in a pause, but still pays a little for the events that it had.
    pub fn lingers(&self, now: i64) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.lingers(now))
    }

    /// Whether the switches have lately cost no more than their share.
    pub fn is_calm(&self) -> bool {
        self.credit_ns == MAX_CREDIT_NS
    }

    /// Whether the thread is in a pause, and switches too often for a short one.
    pub fn is_in_long_pause(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| !pause.is_short(self.charged))
    }

    /// For how long the thread has events between two pauses, if it is well on its way to one.
    pub fn burst_ns(&self) -> Option<i64> {
        let excess_ns = self.recent_cost_ns - SMOOTHING_NS / PART;
        let is_draining = excess_ns > 0 && self.credit_ns < MAX_CREDIT_NS / 10 * 9;
        is_draining.then(|| self.opening_credit_ns.max(self.credit_ns) * SMOOTHING_NS / excess_ns)
    }

    /// Takes what the switches since the last time have cost, or in a pause would have, and what one of them costs.
    /// Returns how long the credit lasts at that rate, if it is being used up.
    pub fn charge(&mut self, now: i64, cost_ns: i64, switch_ns: u64) -> Option<i64> {
        let passed_ns = (now - std::mem::replace(&mut self.charged, now)).max(0);
        let (earned_ns, paid_ns) = (passed_ns / PART, if self.is_paused() { 0 } else { cost_ns });
        self.credit_ns = (self.credit_ns + earned_ns - paid_ns).clamp(0, MAX_CREDIT_NS);
        let earlier_ns = self.recent_cost_ns.saturating_mul((SMOOTHING_NS - passed_ns).max(0)) / SMOOTHING_NS;
        self.recent_cost_ns = (earlier_ns + cost_ns).saturating_mul(SMOOTHING_NS) / passed_ns.max(SMOOTHING_NS);
        if self.is_paused() || self.is_calm() {
            self.opening_credit_ns = self.credit_ns;
        }
        match &mut self.pause {
            Some(pause) => {
                pause.add(now, cost_ns / lingering_switches(switch_ns) as i64);
                if pause.is_paid_off(now, self.credit_ns) || self.recent_cost_ns <= SMOOTHING_NS / PART / 2 {
                    self.pause = None;
                }
            }
            None => self.pause = (self.credit_ns == 0).then_some(Pause { from: now, unending_ns: 0, lingering_ns: 0 }),
        }
        (paid_ns > earned_ns && !self.is_paused())
            .then(|| self.credit_ns.saturating_mul(passed_ns) / (paid_ns - earned_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost_ns(throttle: &mut Throttle, share: i64, ns: i64) -> i64 {
        cost_at(4000, throttle, share, ns)
    }

    /// What the thread pays within `ns`, if its switches take this many thousandths of the time while it has events.
    /// Without them it gets on faster, and so switches more often.
    fn cost_at(switch_ns: u64, throttle: &mut Throttle, share: i64, ns: i64) -> i64 {
        let (end, mut all_ns, mut step) = (throttle.charged + ns, 0, 1_000_000);
        while throttle.charged < end {
            let with_events_ns = step * share / if throttle.is_paused() { 1000 - share } else { 1000 };
            all_ns += match [throttle.is_paused(), throttle.lingers(throttle.charged)] {
                [false, _] => with_events_ns,
                [true, true] => with_events_ns / lingering_switches(switch_ns) as i64,
                [true, false] => 0,
            };
            step = throttle
                .charge(throttle.charged + step, with_events_ns, switch_ns)
                .unwrap_or(0)
                .clamp(1_000_000, 100_000_000);
        }
        all_ns
    }

    #[test]
    fn the_cost_keeps_to_its_share_and_a_pause_ends_with_the_switching() {
        const LIFE_NS: i64 = 600_000_000_000;
        for share in [1, 9, 25, 100, 700] {
            let mut throttle = Throttle::new(0);
            let paid_ns = cost_ns(&mut throttle, share, LIFE_NS);
            // A thread with short pauses pays the lingering cost beside its share.
            let lingering_ns = if share <= 100 { LIFE_NS * share / (1000 - share) / CHEAPER as i64 } else { 0 };
            let most_ns = LIFE_NS / PART + lingering_ns + MAX_CREDIT_NS + MAX_LINGERING_COST_NS;
            assert!(paid_ns <= most_ns, "{share}: {paid_ns}");
            assert!(paid_ns >= (LIFE_NS * share / 1000).min(LIFE_NS / PART / 3), "{share}: {paid_ns}");
            cost_ns(&mut throttle, 1, 200_000_000);
            assert!(!throttle.is_paused());
        }
    }

    #[test]
    fn a_dear_timer_does_not_make_pauses_long() {
        let is_long = [4000, 20_000].map(|switch_ns| {
            let mut throttle = Throttle::new(0);
            cost_at(switch_ns, &mut throttle, 400, 300_000_000);
            throttle.is_in_long_pause()
        });
        assert_eq!(is_long, [true, false]);
    }

    #[test]
    fn pauses_are_short_unless_the_switches_are_very_costly() {
        let pauses = [100, 700].map(|share| {
            let mut throttle = Throttle::new(0);
            let mut is_paused = || (cost_ns(&mut throttle, share, 1), throttle.is_paused()).1;
            let states: Vec<_> = (0..20_000).map(|_| is_paused()).collect();
            states.windows(2).filter(|pair| *pair == [false, true]).count()
        });
        assert!((30..=40).contains(&pauses[0]) && (1..=3).contains(&pauses[1]), "{pauses:?} in 20 s");
    }
}
