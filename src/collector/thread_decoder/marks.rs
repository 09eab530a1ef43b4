//! Turns one thread's marks, in whatever order the program makes them, into regions that nest.
//!
//! A thread sends each name anew, so it keeps no table and allocates nothing, and all checks are made here.

use ranktrace_model::Paradigm;
use ranktrace_model::marks::{
    Act, Cargo, FIRST_SOLO_NUMBER, FIRST_STATE_NUMBER, LabelId, LabelKind, MAX_DEPTH, MAX_NAME_BYTES, MESSAGE_FORMAT,
    VALUE_FORMAT, cut, of_counts,
};
use ranktrace_model::regions::Flaw;
use ranktrace_ring::slot::Marking;
use serde::{Deserialize, Serialize};

use super::{Collector, ThreadDecoder};
use crate::log::{LabelSpec, Log};
use crate::observer::CallObserver;

/// This number of open regions is remembered, to be matched with their ends. Further ones are only counted.
const MAX_OPEN: usize = 4096;
/// This is more than the longest payload that a hook sends.
const MAX_PAYLOAD: usize = 2 * MAX_NAME_BYTES;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct OpenRegion {
    key: u64,
    /// `None` past the limits.
    label: Option<LabelId>,
    /// The thread's counts at its start. `None` if its end is not to carry any.
    counts: Option<[u64; 4]>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct RegionStack {
    /// Outermost first.
    open: Vec<OpenRegion>,
    unremembered: u64,
    /// What the next mark starts with.
    payload: Vec<u8>,
    /// Events were dropped, so an end may have lost its beginning.
    is_lossy: bool,
}

impl RegionStack {
    pub fn extend(&mut self, words: &[u64]) {
        if self.payload.len() < MAX_PAYLOAD {
            words.iter().for_each(|word| self.payload.extend_from_slice(&word.to_le_bytes()));
        }
    }
}

/// One thread's marks at one moment.
struct MarkDecoder<'a> {
    regions: &'a mut RegionStack,
    log: &'a mut Log,
    thread: u32,
    ns: i64,
    /// As in [`CallObserver::counts_so_far`].
    counts: Option<[u64; 4]>,
}

impl ThreadDecoder {
    fn marks<'a>(&'a mut self, collector: &'a mut Collector) -> MarkDecoder<'a> {
        MarkDecoder {
            regions: &mut self.regions,
            log: &mut collector.log,
            thread: self.thread,
            ns: self.now,
            counts: None,
        }
    }

    /// As in [`Slot::Mark`](ranktrace_ring::slot::Slot::Mark).
    pub(super) fn mark(
        &mut self,
        collector: &mut Collector,
        observer: &mut dyn CallObserver,
        marking: Marking,
        length: u32,
        last: [u64; 2],
    ) {
        self.unwind(collector, observer, Paradigm::User);
        self.regions.extend(&last);
        let mut payload = std::mem::take(&mut self.regions.payload);
        let before = collector.log.regions.within(self.thread);
        let counts = observer.counts_so_far();
        payload
            .get(..length as usize)
            .and_then(|bytes| MarkDecoder { counts, ..self.marks(collector) }.take(marking, bytes));
        let after = collector.log.regions.within(self.thread);
        if after != before {
            observer.cross(after);
        }
        payload.clear();
        self.regions.payload = payload;
    }

    /// Closes the thread's regions: it has ended, or else events were lost.
    pub(super) fn close_regions(&mut self, collector: &mut Collector, is_lossy: bool) {
        self.marks(collector).close_from(0, if is_lossy { Act::Suspend } else { Act::Abandon });
        self.regions = RegionStack { is_lossy: self.regions.is_lossy || is_lossy, ..RegionStack::default() };
    }
}

fn padded(bytes: &[u8]) -> Cargo {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

impl MarkDecoder<'_> {
    /// `None` if the payload is too short.
    fn take(&mut self, marking: Marking, payload: &[u8]) -> Option<()> {
        match marking {
            Marking::Begin => self.named(LabelKind::Region, payload, |marks, spec| marks.open(spec, Act::Begin, None)),
            Marking::End if payload.is_empty() => self.end_innermost(),
            Marking::End => self.named(LabelKind::Region, payload, MarkDecoder::end),
            Marking::Marker => {
                self.named(LabelKind::Marker, payload, |marks, spec| marks.instant(spec, Act::Instant, None))
            }
            Marking::Counter => {
                let (value, name) = payload.split_at_checked(size_of::<f64>())?;
                self.named(LabelKind::Counter, name, |marks, spec| {
                    marks.instant(LabelSpec { format: VALUE_FORMAT, ..spec }, Act::Instant, Some(padded(value)))
                })
            }
            Marking::Event => {
                let (number, cargo) = payload.split_first_chunk()?;
                self.event(i32::from_be_bytes(*number), (!cargo.is_empty()).then(|| padded(cargo)))
            }
            Marking::Send | Marking::Receive => {
                let (name, act) = match marking {
                    Marking::Send => ("MPE_Log_send", Act::Send),
                    _ => ("MPE_Log_receive", Act::Receive),
                };
                let spec = LabelSpec { kind: LabelKind::Marker, name, format: MESSAGE_FORMAT, numbers: None };
                self.instant(spec, act, Some(padded(payload)))
            }
        }
        Some(())
    }

    /// Hands `work` a specification whose name is text, within the limit and not empty.
    fn named(&mut self, kind: LabelKind, bytes: &[u8], work: impl FnOnce(&mut Self, LabelSpec)) {
        let whole = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
        let name = if whole.is_empty() { "(unnamed)" } else { cut(&whole) };
        let spec = LabelSpec { kind, name, format: "", numbers: None };
        if name.len() < whole.len() {
            self.log.flaw(Flaw::LongName, spec);
        }
        work(self, spec)
    }

    fn write(&mut self, label: Option<LabelId>, act: Act, cargo: Option<Cargo>) {
        if let Some(mark) = label.and_then(|id| self.log.regions.label(id)).map(|label| label.mark(act, cargo)) {
            self.log.mark(self.thread, self.ns, mark);
        }
    }

    fn instant(&mut self, spec: LabelSpec, act: Act, cargo: Option<Cargo>) {
        let label = self.log.label(self.thread, self.ns, spec, spec.key());
        self.write(label, act, cargo);
    }

    fn open(&mut self, spec: LabelSpec, act: Act, cargo: Option<Cargo>) {
        let (key, depth) = (spec.key(), self.regions.open.len());
        let label = if depth < MAX_DEPTH {
            self.log.label(self.thread, self.ns, spec, key)
        } else {
            self.log.flaw(Flaw::TooDeep, spec);
            None
        };
        self.write(label, act, cargo);
        if depth < MAX_OPEN {
            self.regions.open.push(OpenRegion { key, label, counts: self.counts.filter(|_| cargo.is_none()) });
        } else {
            self.regions.unremembered = self.regions.unremembered.saturating_add(1);
        }
    }

    fn position(&self, spec: LabelSpec) -> Option<usize> {
        let key = spec.key();
        self.regions.open.iter().rposition(|region| region.key == key)
    }

    /// The depth of the region that an end is for, given the one that has its name. `None` if there is none to close.
    fn ended(&mut self, spec: LabelSpec, depth: Option<usize>) -> Option<usize> {
        if self.regions.unremembered > 0 {
            self.regions.unremembered -= 1;
            return None;
        } else if depth.is_none() && !self.regions.is_lossy {
            self.log.flaw(Flaw::StrayEnd, spec);
        }
        depth
    }

    /// Takes the innermost region off the stack. Returns its label, and the cargo that has what was counted in it.
    fn pop(&mut self) -> (Option<LabelId>, Option<Cargo>) {
        let Some(OpenRegion { label, counts, .. }) = self.regions.open.pop() else { return (None, None) };
        let added = |(before, now): ([u64; 4], [u64; 4])| std::array::from_fn(|at| now[at].saturating_sub(before[at]));
        (label, counts.zip(self.counts).map(added).map(of_counts))
    }

    fn close_from(&mut self, depth: usize, act: Act) {
        while self.regions.open.len() > depth {
            let (label, counts) = self.pop();
            if let Some(own) = label.filter(|_| act == Act::Abandon).and_then(|id| self.log.regions.label(id)).cloned()
            {
                self.log.flaw(Flaw::Unended, LabelSpec::of(&own));
            }
            self.write(label, act, counts);
        }
    }

    /// Those inside it were left by a `return`, an exception or a `longjmp`, and end with it.
    fn end(&mut self, spec: LabelSpec) {
        if let Some(depth) = self.ended(spec, self.position(spec)) {
            self.close_from(depth + 1, Act::Abandon);
            self.close_from(depth, Act::End);
        }
    }

    fn end_innermost(&mut self) {
        let spec = LabelSpec { kind: LabelKind::Region, name: "(innermost)", format: "", numbers: None };
        if let Some(depth) = self.ended(spec, self.regions.open.len().checked_sub(1)) {
            self.close_from(depth, Act::End);
        }
    }

    /// MPE's states may overlap. Those that began inside this one go on after it, as new pieces.
    fn end_state(&mut self, spec: LabelSpec, cargo: Option<Cargo>) {
        let Some(depth) = self.ended(spec, self.position(spec)) else { return };
        let inner = self.regions.open.get(depth + 1..).unwrap_or_default().to_vec();
        self.close_from(depth + 1, Act::Suspend);
        let (label, counts) = self.pop();
        self.write(label, Act::End, cargo.or(counts));
        for region in inner {
            match region.label.and_then(|id| self.log.regions.label(id)).cloned() {
                Some(label) => self.open(LabelSpec::of(&label), Act::Resume, None),
                None => self.regions.open.push(region),
            }
        }
    }

    fn event(&mut self, number: i32, cargo: Option<Cargo>) {
        let numbers @ [start, end] = self.log.labels.pairs.get(&number).copied().unwrap_or_else(|| self.guess(number));
        match number {
            _ if start == end => self.instant(numbered(numbers), Act::Instant, cargo),
            _ if number == start => self.open(numbered(numbers), Act::Begin, cargo),
            _ => self.end_state(numbered(numbers), cargo),
        }
    }

    /// The pair of an event that this process has not described. Programs mostly leave that to rank 0.
    fn guess(&self, number: i32) -> [i32; 2] {
        let is_open = |numbers| self.position(numbered(numbers)).is_some();
        let (before, after) = ([number.saturating_sub(1), number], [number, number.saturating_add(1)]);
        match number {
            // MPE's converter goes by the same rule.
            FIRST_STATE_NUMBER..FIRST_SOLO_NUMBER => [number & !1, number | 1],
            // The program chose it, most likely beside its partner. If it comes twice with no end, it has none.
            0..FIRST_STATE_NUMBER if is_open(before) || self.log.knows(numbered(before).key()) => before,
            0..FIRST_STATE_NUMBER if !is_open(after) => after,
            _ => [number; 2],
        }
    }
}

fn numbered(numbers @ [start, end]: [i32; 2]) -> LabelSpec<'static> {
    let kind = if start == end { LabelKind::Marker } else { LabelKind::Region };
    LabelSpec { kind, name: "", format: "", numbers: Some(numbers) }
}
