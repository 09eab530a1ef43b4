//! Perfetto's protobuf trace: a process for each of ours, a track for each thread, flows for messages, and counters.

mod proto;
mod sequence;

use std::io::{self, Write};

use itertools::Itertools;
use ranktrace_model::{Function, Outcome, SiteId};
use ranktrace_trace::Participant;
use ranktrace_trace::calls::Instance;
use ranktrace_trace::matching::Message;
use rustc_hash::FxHashMap;

use crate::stream::{Exporter, Moment, Piece, Reading, Sheet};
use proto::{CounterDescriptor, ProcessDescriptor, ThreadDescriptor, TrackDescriptor, TrackEvent};
use sequence::{NameKind, Sequence};

/// One of a thread's tracks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ThreadTrack {
    Calls,
    Waits,
    /// A thread has one track for each depth of regions. The viewer draws tracks with one name and parent as one.
    Regions(u32),
}

struct Writer<W> {
    out: Sequence<W>,
    /// The track of each exported process.
    processes: Vec<u64>,
    thread_tracks: FxHashMap<(usize, i32, ThreadTrack), u64>,
    counters: FxHashMap<(usize, String), u64>,
    /// The interned ids of a site's own frame and of its whole path.
    sites: FxHashMap<(usize, SiteId), Option<(u64, u64)>>,
    critical: Option<u64>,
    flows: u64,
}

/// `left_out` is shown in the trace, unless it is empty. Returns the number of slices.
pub fn perfetto(exporter: &mut Exporter, left_out: &str, out: impl Write) -> io::Result<u64> {
    let share = exporter.share(exporter.processes());
    let mut out = Sequence::new(out)?;
    let processes = share.sheets.iter().map(|sheet| out.track(|uuid| process(uuid, &sheet.who))).try_collect()?;
    let (thread_tracks, counters, sites) = Default::default();
    let mut writer = Writer { out, processes, thread_tracks, counters, sites, critical: None, flows: 0 };
    let mut first_ns = i64::MAX;
    exporter.together(&share, &mut |sheet, piece| {
        if let Piece::Call(call) = &piece {
            first_ns = first_ns.min(call.start_ns);
        }
        writer.take(sheet, piece)
    })?;
    let mut out = writer.out;
    if !left_out.is_empty() {
        let track = out.track(|_| named("Left out", None))?;
        let note = out.instant(track, left_out);
        out.event(if first_ns == i64::MAX { 0 } else { first_ns }, note)?;
    }
    out.flush().map(|()| out.slices)
}

/// Describes a process. Real pids and thread ids repeat across hosts, so the track's `uuid` stands in for them.
fn process(uuid: u64, who: &Participant) -> TrackDescriptor {
    let process_name = match who.is_rank {
        true => format!("rank {}", who.rank),
        false => format!("{} (pid {}, rank {})", who.program, who.pid.unwrap_or(0), who.rank),
    };
    let process_labels = who.pid.map(|pid| format!("{}, pid {pid} on {}", who.program, who.host)).into_iter().collect();
    let process = Some(ProcessDescriptor { pid: uuid as i32, process_name, process_labels });
    TrackDescriptor { process, ..Default::default() }
}

fn named(name: impl Into<String>, parent_uuid: Option<u64>) -> TrackDescriptor {
    TrackDescriptor { name: Some(name.into()), parent_uuid, ..Default::default() }
}

impl<W: Write> Writer<W> {
    fn thread_track(&mut self, sheet: usize, thread: i32, kind: ThreadTrack) -> io::Result<u64> {
        if let Some(&track) = self.thread_tracks.get(&(sheet, thread, kind)) {
            return Ok(track);
        }
        let process = self.processes[sheet];
        let track = self.out.track(|uuid| match kind {
            ThreadTrack::Calls => {
                let (pid, tid) = (process as i32, if thread == 0 { process } else { uuid } as i64);
                let thread = Some(ThreadDescriptor { pid, tid, thread_name: format!("thread {thread}") });
                TrackDescriptor { thread, ..Default::default() }
            }
            ThreadTrack::Waits => named(format!("thread {thread} waits"), Some(process)),
            ThreadTrack::Regions(_) => named(format!("thread {thread} regions"), Some(process)),
        })?;
        self.thread_tracks.insert((sheet, thread, kind), track);
        Ok(track)
    }

    fn take(&mut self, sheet: &Sheet, piece: Piece) -> io::Result<()> {
        match piece {
            Piece::Call(call) => self.call(sheet, &call),
            Piece::Region(span) => {
                let track = self.thread_track(sheet.index, span.thread, ThreadTrack::Regions(span.depth))?;
                self.out.text("text", span.text);
                self.out.slice(track, span.name, span.start_ns, span.end_ns)
            }
            Piece::Marker(Moment { thread, name, text, ns }) | Piece::Gap(Moment { thread, name, text, ns }) => {
                let track = self.thread_track(sheet.index, thread, ThreadTrack::Calls)?;
                self.out.text("text", text);
                let marker = self.out.instant(track, name);
                self.out.event(ns, marker)
            }
            Piece::Reading(reading) if reading.value.is_finite() => self.reading(sheet.index, &reading),
            Piece::Message(message, receiver) => self.message(message, [sheet.index, receiver]),
            Piece::Wait(wait) => {
                let track = self.thread_track(sheet.index, wait.thread, ThreadTrack::Waits)?;
                self.out.number("caused_by", Some(wait.caused_by));
                self.out.number("waited_ns", Some(wait.ns));
                self.out.slice(track, wait.kind.name(), wait.start_ns, wait.end_ns)
            }
            Piece::Critical(segment) => {
                let track = self.critical.map_or_else(|| self.out.track(|_| named("Critical path", None)), Ok)?;
                self.critical = Some(track);
                self.out.number("thread", Some(segment.thread));
                // Segments come last to first, so they must not touch.
                let end_ns = (segment.end_ns - 1).max(segment.start_ns);
                self.out.slice(track, &format!("rank {}", segment.rank), segment.start_ns, end_ns)
            }
            Piece::Reading(_) | Piece::Polls(_) | Piece::End(_) => Ok(()),
        }
    }

    fn site(&mut self, sheet: &Sheet, site: SiteId) -> Option<(u64, u64)> {
        *self.sites.entry((sheet.index, site)).or_insert_with(|| {
            let path = sheet.paths.get(site.0 as usize)?;
            let names = [path.first()?.to_string(), path.iter().join("\n")];
            Some(names.map(|name| self.out.intern(NameKind::Value, &name)).into())
        })
    }

    fn call(&mut self, sheet: &Sheet, call: &Instance) -> io::Result<()> {
        let track = self.thread_track(sheet.index, call.thread, ThreadTrack::Calls)?;
        let (site, path) = self.site(sheet, call.site).unzip();
        let holder = call.holder.and_then(|site| self.site(sheet, site)).map(|(site, _)| site);
        let (out, positive) = (&mut self.out, |amount: u64| (amount > 0).then_some(amount));
        out.interned("site", site);
        out.interned("path", path.filter(|_| path != site));
        out.interned("holder_site", holder);
        out.number("to", call.to.rank());
        out.number("from", call.from.rank());
        out.number("tag", call.tag);
        out.number("bytes", positive(call.sent));
        out.number("bytes_received", positive(call.received));
        for (name, count) in sheet.call_counters.iter().zip(call.counts.into_iter().flatten()) {
            out.number(name, Some(count));
        }
        if call.outcome != Outcome::Returned {
            out.text("outcome", super::outcome_name(call.outcome));
        }
        if call.call == Function::MPI_polling {
            out.text("function", sheet.sites.get(call.site.0 as usize).map_or("", |site| site.call.name()));
            out.number("polls", Some(call.polls));
            out.number("inside_ns", Some(call.polled_ns));
        }
        out.slice(track, call.call.name(), call.start_ns, call.end_ns)
    }

    /// The viewer turns an arrow round if its target starts before its source, as a waiting receive does. So a flow
    /// joins two instants rather than the calls.
    fn message(&mut self, message: &Message, [sender, receiver]: [usize; 2]) -> io::Result<()> {
        let Message { send, receive, .. } = message;
        self.flows += 1;
        let ends = [(sender, send, "send", "to", receive.rank), (receiver, receive, "receive", "from", send.rank)];
        for (is_receive, (sheet, end, name, key, peer)) in [false, true].into_iter().zip(ends) {
            let track = self.thread_track(sheet, end.thread, ThreadTrack::Calls)?;
            self.out.number(key, Some(peer));
            self.out.number("tag", Some(message.tag));
            self.out.number("bytes", Some(message.bytes));
            let is_later = is_receive == (send.ns <= receive.ns);
            let (flow_ids, terminating_flow_ids) = ((!is_later).then_some(self.flows), is_later.then_some(self.flows));
            let event = TrackEvent { flow_ids, terminating_flow_ids, ..self.out.instant(track, name) };
            self.out.event(end.ns, event)?;
        }
        Ok(())
    }

    fn reading(&mut self, sheet: usize, &Reading { name, ns, value, .. }: &Reading) -> io::Result<()> {
        let key = (sheet, name.to_owned());
        let parent = Some(self.processes[sheet]);
        let describe = |_| TrackDescriptor { counter: Some(CounterDescriptor {}), ..named(name, parent) };
        let track_uuid = self.counters.get(&key).copied().map_or_else(|| self.out.track(describe), Ok)?;
        self.counters.insert(key, track_uuid);
        let double_counter_value = Some(value);
        self.out
            .event(ns, TrackEvent { r#type: proto::COUNTER, track_uuid, double_counter_value, ..Default::default() })
    }
}
