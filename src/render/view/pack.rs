//! Writes a picture as `page/data.js` reads it: a description in JSON, and the bulk as columns of LEB128 numbers, which
//! compress well and unpack quickly. Times count from the picture's start.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use itertools::Itertools;
use ranktrace_model::account::ThreadState;
use ranktrace_model::function::Group;
use ranktrace_model::{Function, Role, SiteId};
use ranktrace_symbols::CallPath;
use serde_json::{Value, json};
use strum::VariantArray;

use super::text;
use crate::places::{reason, short, short_name};
use crate::text::state_name;
use crate::view::picture::{CallDetails, Category, Flame, Layer, LeftOut, Picture};

/// The page's room for the frames' names and the paths that list them.
const PATH_BYTES: usize = 2_000_000;
/// An aggregate's time is given in units of the grain divided by this number.
const PARTS_PER_GRAIN: i64 = 4096;

#[derive(Default)]
struct Numbers(Vec<u8>);

impl Numbers {
    fn column(&mut self, values: impl IntoIterator<Item = u64>) {
        for mut value in values {
            while value >= 0x80 {
                self.0.push(value as u8 | 0x80);
                value >>= 7;
            }
            self.0.push(value as u8);
        }
    }

    fn signed(&mut self, values: impl IntoIterator<Item = i64>) {
        self.column(values.into_iter().map(|value| (value << 1 ^ value >> 63) as u64));
    }

    /// Writes each value as its difference from the one before.
    fn steps(&mut self, values: impl IntoIterator<Item = i64>) {
        self.signed([0].into_iter().chain(values).tuple_windows().map(|(before, value)| value - before));
    }
}

/// The call sites of all processes, each once.
#[derive(Default)]
struct Sites {
    frames: IndexSet<String>,
    sites: IndexSet<(Function, Vec<u64>)>,
    known: HashMap<(Function, CallPath), u64>,
    bytes: usize,
    pathless: usize,
}

impl Sites {
    fn number(&mut self, site: &(Function, CallPath)) -> u64 {
        if let Some(&number) = self.known.get(site) {
            return number;
        }
        let (has_room, known) = (self.bytes < PATH_BYTES, self.frames.len());
        let names = site.1.iter().filter(|_| has_room).map(|frame| text(&short(frame, 120), 200));
        let frames = names.map(|name| self.frames.insert_full(name).0 as u64).collect_vec();
        self.bytes += 30 + 6 * frames.len() + self.frames[known..].iter().map(String::len).sum::<usize>();
        self.pathless += usize::from(!has_room);
        let number = self.sites.insert_full((site.0, frames)).0 as u64;
        self.known.insert(site.clone(), number);
        number
    }
}

/// Returns the description, the numbers, and how many call sites lack their paths.
pub(super) fn timeline(picture: &Picture) -> (Value, Vec<u8>, usize) {
    let (origin, mut numbers) = (picture.start_ns, Numbers::default());
    let mut sites = Sites::default();
    let mut site_numbers: Vec<_> = picture.processes.iter().map(|process| vec![None; process.sites.len()]).collect();
    let mut facts = IndexSet::new();
    // Here and in the facts, 0 stands for none.
    let call_detail = |lane: u32, detail: &Option<CallDetails>| {
        let process = picture.lanes[lane as usize].process;
        let mut site = |SiteId(id): SiteId| {
            let (site, number) = (picture.processes[process].sites.get(id as usize)?, &mut site_numbers[process]);
            Some(1 + *number[id as usize].get_or_insert_with(|| sites.number(site)) as i64)
        };
        detail.map_or(0, |detail| {
            let [own, holder] = [Some(detail.site), detail.waker.site].map(|id| id.and_then(&mut site).unwrap_or(0));
            1 + facts.insert_full(fact_row(&detail, own, holder)).0 as u64
        })
    };
    let layers = json!({
        "calls": layer(&picture.calls, origin, &mut numbers, call_detail),
        "regions": layer(&picture.regions, origin, &mut numbers, |_, &text| picture.region_text(text).into()),
        "markers": layer(&picture.markers, origin, &mut numbers, |_, &text| text.into()),
        "waits": layer(&picture.waits, origin, &mut numbers, |_, &rank| rank.into()),
        "critical": layer(&picture.critical, origin, &mut numbers, |_, _| 0),
        "gaps": layer(&picture.gaps, origin, &mut numbers, |_, _| 0),
    });
    // A summed call or region keeps only its category. These counts let the search find them by path and text too.
    let mut site_counts = BTreeMap::<_, u64>::new();
    for process in picture.processes.iter().filter(|_| picture.calls.grain_ns > 0) {
        for (&(category, SiteId(id)), count) in process.call_counts.iter().sorted_by_key(|(key, _)| (key.0, key.1.0)) {
            if let Some(site) = process.sites.get(id as usize) {
                *site_counts.entry((category, sites.number(site))).or_default() += count;
            }
        }
    }
    let site_counts = site_counts.into_iter().map(|((category, site), count)| [category.into(), site, count]);
    let sums_texts = picture.regions.grain_ns > 0 || picture.markers.grain_ns > 0;
    let text_counts = picture.text_counts.iter().filter(|_| sums_texts);
    let text_counts = text_counts.map(|(&(category, text), &count)| [category.into(), text.into(), count]).sorted();
    (0..FACT_COLUMNS).for_each(|column| numbers.signed(facts.iter().map(|row| row[column])));

    let arrows = &picture.arrows.kept;
    numbers.steps(arrows.iter().map(|arrow| arrow.sent_ns - origin));
    numbers.signed(arrows.iter().map(|arrow| arrow.received_ns - arrow.sent_ns));
    numbers.column(arrows.iter().map(|arrow| arrow.from.into()));
    numbers.signed(arrows.iter().map(|arrow| i64::from(arrow.to) - i64::from(arrow.from)));
    numbers.signed(arrows.iter().map(|arrow| arrow.tag.into()));
    numbers.column(arrows.iter().map(|arrow| arrow.bytes));

    let since = |ns: i64| ns.clamp(origin, picture.end_ns) - origin;
    let counters = picture.counters.series.iter().map(|(&(process, unit, ref name), series)| {
        numbers.steps(series.points.iter().map(|&(ns, _)| since(ns)));
        numbers.0.extend(series.points.iter().flat_map(|(_, value)| value.to_le_bytes()));
        let end = since(series.until_ns.unwrap_or(picture.processes[process].who.ended_ns));
        json!({ "process": process, "name": text(name, 120), "unit": unit, "end": end, "points": series.points.len() })
    });
    let counters = counters.collect_vec();

    let processes = picture.processes.iter().map(|process| {
        let who = &process.who;
        let died = (!who.state.ended_normally() && (origin..=picture.end_ns).contains(&who.ended_ns)).then(|| who.ended_ns - origin);
        let [host, program] = [&who.host, &who.program].map(|name| text(name, 64));
        json!({ "rank": who.rank, "isRank": who.is_rank, "pid": who.pid, "host": host, "program": program, "cut": died })
    });
    let lanes = picture.lanes.iter().map(|lane| {
        let (start, end) = (since(lane.start_ns), since(lane.end_ns));
        json!({ "process": lane.process, "thread": lane.thread, "tid": lane.tid, "start": start, "end": end, "mpi": lane.uses_mpi })
    });
    let categories = picture.categories.iter().zip(&picture.durations).map(|(category, durations)| {
        let (kind, name) = describe(category);
        let used = durations.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
        let is_lock = matches!(category, Category::Call(call) if call.role() == Role::Lock);
 let rooted = matches!(category, Category::Call(call) if call.spec().group == Group::Collective);
        json!({ "kind": kind, "name": text(name, 120), "collective": rooted, "lock": is_lock, "durations": durations[..used] })
    });
    let timeline = json!({
        "origin": origin,
        "length": (picture.end_ns - origin).max(1),
        "processes": processes.collect_vec(),
        "lanes": lanes.collect_vec(),
        "states": categories.collect_vec(),
        "texts": picture.texts.iter().map(|one| text(one, 120)).collect_vec(),
        "frames": sites.frames.iter().collect_vec(),
        "sites": sites.sites.iter().map(|(call, frames)| json!({ "call": call.name(), "frames": frames })).collect_vec(),
        "layers": layers,
        "siteCounts": site_counts.collect_vec(),
        "textCounts": text_counts.collect_vec(),
        "lacksSome": sites.pathless > 0 || lacks_some(picture),
        "facts": facts.len(),
        "arrows": { "kept": arrows.len(), "count": picture.arrows.count, "room": picture.arrows.budget },
        "counters": counters,
    });
    (timeline, numbers.0, sites.pathless)
}

/// Returns the flame graph's description and its numbers. The description is null if the trace has no time account.
pub(super) fn flame(flame: &Flame, origin: i64) -> (Value, Vec<u8>) {
    let (mut numbers, slices) = (Numbers::default(), flame.slices());
    if slices.is_empty() {
        return (Value::Null, numbers.0);
    }
    let mut names = IndexSet::new();
    numbers.column(flame.nodes.iter().enumerate().map(|(at, node)| at as u64 - u64::from(node.caller)));
    numbers.column(flame.nodes.iter().map(|node| names.insert_full(&*node.function).0 as u64));

    numbers.column(slices.iter().map(|slice| slice.group.into()));
    numbers.steps(slices.iter().map(|slice| slice.bounds_ns[0] - origin));
    numbers.column(slices.iter().map(|slice| slice.bounds_ns[1].abs_diff(slice.bounds_ns[0])));
    numbers.column(slices.iter().map(|slice| slice.cells.len() as u64));

    let cells = || slices.iter().flat_map(|slice| &slice.cells);
    let microseconds = |seconds: f64| (seconds * 1e6).round() as u64;
    numbers.steps(cells().map(|(place, _)| place.node.into()));
    numbers.column(cells().map(|(place, _)| place.state as u64));
    numbers.column(cells().map(|(place, _)| place.is_working.into()));
    numbers.column(cells().map(|&(_, [all, _])| microseconds(all)));
    numbers.column(cells().map(|&(_, [_, on_core])| microseconds(on_core)));

    let states = ThreadState::VARIANTS.iter();
    let states = states.map(|&state| json!({ "key": <&str>::from(state), "name": state_name(state) }));
    let description = json!({
        "states": states.collect_vec(),
        "names": names.iter().map(|name| [text(&short_name(name, 80), 120), text(name, 300)]).collect_vec(),
        "hasRanks": flame.has_ranks,
        "members": flame.members,
        "groupSize": flame.group_size(),
        "nodes": flame.nodes.len(),
        "slices": slices.len(),
    });
    (description, numbers.0)
}

/// Whether some calls, regions or markers are neither drawn nor summed, or have lost their names or texts.
fn lacks_some(Picture { left_out, calls, regions, markers, .. }: &Picture) -> bool {
    *left_out != LeftOut::default() || calls.first_blank.or(regions.first_blank).or(markers.first_blank).is_some()
}

const FACT_COLUMNS: usize = 12;

/// The facts of a call, in the order in which `data.js` names them. The outcome is an index into `OUTCOMES` in
/// `hover.js`, which has the order of the enum.
fn fact_row(facts: &CallDetails, site: i64, holder: i64) -> [i64; FACT_COLUMNS] {
    let [sent, received] = [facts.sent, facts.received].map(|bytes| bytes.min(1 << 62) as i64);
    let [to, from, tag] = [facts.to.0, facts.from.0, facts.tag.unwrap_or(-1)].map(i64::from);
    let [sends, receives, polls] = [facts.sends, facts.receives, facts.polls].map(i64::from);
    [
        site,
        holder,
        facts.waker.thread.map_or(-1, i64::from),
        facts.outcome as i64,
        to,
        from,
        tag,
        sent,
        received,
        sends,
        receives,
        polls,
    ]
}

fn layer<A>(layer: &Layer<A>, origin: i64, numbers: &mut Numbers, mut detail: impl FnMut(u32, &A) -> u64) -> Value {
    let (tracks, part_ns) = (layer.tracks(), (layer.grain_ns / PARTS_PER_GRAIN).max(1));
    let spans = || tracks.iter().flat_map(|&((lane, _), track)| track.spans.iter().map(move |span| (lane, span)));
    let aggregates = || tracks.iter().flat_map(|(_, track)| &track.aggregates);
    // A span's start is written as its distance from the end of the span before.
    let edges = spans().scan(origin, |end, (_, span)| Some(span.start_ns - std::mem::replace(end, span.end_ns)));
    numbers.signed(edges);
    numbers.column(spans().map(|(_, span)| (span.end_ns - span.start_ns) as u64));
    numbers.column(spans().map(|(_, span)| span.category.into()));
    numbers.column(spans().map(|(lane, span)| detail(lane, &span.detail)));
    numbers.steps(aggregates().map(|aggregate| aggregate.bin));
    numbers.column(aggregates().map(|aggregate| aggregate.category.into()));
    numbers.column(aggregates().map(|aggregate| aggregate.count.into()));
    numbers.column(aggregates().map(|aggregate| (aggregate.ns as f64 / part_ns as f64).round() as u64));
    let tracks =
        tracks.iter().map(|&((lane, depth), track)| json!([lane, depth, track.spans.len(), track.aggregates.len()]));
    json!({ "grain": layer.grain_ns, "part": part_ns, "room": layer.room(), "tracks": tracks.collect_vec() })
}

/// A category's kind, as the script knows it, and its name.
fn describe(category: &Category) -> (&'static str, &str) {
    match category {
        Category::Call(Function::MPI_polling) => ("call", "failed polls"),
        Category::Call(call) if call.role() == Role::Setup => ("setup", call.name()),
        Category::Call(call) => ("call", call.name()),
        Category::OtherCall(name) => ("call", name),
        Category::Region(name) => ("region", name),
        Category::Marker(name) => ("marker", name),
        Category::Wait(kind) => ("wait", reason(*kind)),
        Category::OpenWait(name) => ("wait", name),
        Category::Critical => ("critical", "critical path"),
        Category::Stalled => ("setup", "writing the trace"),
        Category::Gap(why) => ("gap", why),
    }
}
