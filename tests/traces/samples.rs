//! Files that MPE itself wrote, each held to every key of the `.expected.json` beside it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use clog2::{Body, ByteOrder, MessageEvent, Reader, Record, cargo};
use ranktrace_analysis::{Observer, Report};
use ranktrace_formats::mpe::{FLUSH, Meaning, Survey};
use ranktrace_model::{Event, Note, SiteId};
use ranktrace_trace::matching::Message;
use ranktrace_trace::regions::Annotation;
use ranktrace_trace::{Catalog, Focus, Item, Participant, Run, Silent, Step};
use serde_json::{Value, json};

use crate::build::*;

pub fn samples() -> Option<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    let folder = env::var_os("SHARED_DIR").map_or_else(beside, PathBuf::from).join("clog2/samples");
    if !folder.is_dir() {
        assert!(env::var_os("CI").is_none(), "MPE's samples are not in {}; set SHARED_DIR", folder.display());
        // Not `println!`, which a passing test would swallow.
        writeln!(io::stderr(), "skipped: MPE's samples are not in {}; set SHARED_DIR", folder.display()).ok();
        return None;
    }
    Some(folder)
}

fn stored(path: &Path) -> Vec<Record> {
    Reader::new(fs::File::open(path).unwrap()).unwrap().map_while(Result::ok).collect()
}

fn is_marker(record: &Record) -> bool {
    matches!(record.body, Body::EndBlock | Body::EndLog)
}

fn ring3(folder: &Path) -> Run {
    Catalog::open(&[0, 1, 2].map(|rank| folder.join(format!("ring3.rank{rank}.clog2")))).unwrap().runs.remove(0)
}

fn counted(messages: impl IntoIterator<Item = [i64; 4]>) -> Value {
    let mut counts = BTreeMap::<_, u64>::new();
    messages.into_iter().for_each(|message| *counts.entry(message).or_default() += 1);
    let row = |([src, dst, tag, size], count): ([i64; 4], u64)| json!({"src": src, "dst": dst, "tag": tag, "size": size, "count": count});
    counts.into_iter().map(row).collect()
}

/// What the bytes say, with nothing interpreted.
fn facts_as_stored(path: &Path) -> Value {
    let mut reader = Reader::new(fs::File::open(path).unwrap()).unwrap();
    let (head, table, records) = (reader.preamble().clone(), reader.table().unwrap(), stored(path));
    let each = |pick: &dyn Fn(&Record) -> Option<Value>| records.iter().filter_map(pick).collect::<Value>();
    let kinds = "ENDLOG ENDBLOCK STATEDEF EVENTDEF CONSTDEF BAREEVT CARGOEVT MSGEVT COLLEVT COMMEVT SRCLOC TIMESHIFT";
    let count = |kind| records.iter().filter(|record| record.body.type_name() == kind).count();
    let times = || records.iter().filter(|record| !is_marker(record)).map(|record| record.time);
    let digest = Command::new("sha256sum").arg(path).output().unwrap().stdout;
    json!({
        "file": path.file_name().unwrap().to_str(),
        "size_bytes": path.metadata().unwrap().len(),
        "sha256": String::from_utf8_lossy(&digest[..64]),
        "preamble": {
            "is_big_endian": head.byte_order == ByteOrder::Big, "is_finalized": head.finalized,
            "num_buffered_blocks": head.num_buffered_blocks, "block_size": head.block_size,
            "max_comm_world_size": head.max_comm_world_size, "max_thread_count": head.max_thread_count,
            "known_eventID_start": head.known_states.start, "known_stateID_count": head.known_states.count,
            "user_eventID_start": head.user_states.start, "user_stateID_count": head.user_states.count,
            "known_solo_eventID_start": head.known_solo_events.start,
            "known_solo_eventID_count": head.known_solo_events.count,
            "user_solo_eventID_start": head.user_solo_events.start,
            "user_solo_eventID_count": head.user_solo_events.count,
            "commtable_fptr": head.table_offset,
        },
        "record_counts": kinds.split(' ').map(|kind| (kind, count(kind))).collect::<Value>(),
        "first_time_unshifted": times().reduce(f64::min),
        "last_time_unshifted": times().reduce(f64::max),
        "comm_table": table.iter().map(|one| json!({"uuid": one.uuid.to_string(), "id": one.id, "kind": one.kind})).collect::<Value>(),
        "stored_timeshifts": each(&|record| match record.body {
            Body::TimeShift(stored) => Some(json!({"rank": record.rank, "shift": stored.shift})),
            _ => None,
        }),
        "state_defs": each(&|record| match record.body {
            Body::StateDef(one) => Some(json!({"state_id": one.state, "start_event": one.start_event,
                "end_event": one.end_event, "color": one.color.to_str(), "name": one.name.to_str(),
                "format": one.format.to_str()})),
            _ => None,
        }),
        "event_defs": each(&|record| match record.body {
            Body::EventDef(one) => Some(json!({"event": one.event, "color": one.color.to_str(),
                "name": one.name.to_str(), "format": one.format.to_str()})),
            _ => None,
        }),
    })
}

fn cargo_row(record: &Record, all: &[Record]) -> Option<Value> {
    let Body::Cargo(loaded) = record.body else { return None };
    let (name, format) = all.iter().find_map(|other| match other.body {
        Body::StateDef(one) if [one.start_event, one.end_event].contains(&loaded.event) => Some((one.name, one.format)),
        Body::EventDef(one) if one.event == loaded.event => Some((one.name, one.format)),
        _ => None,
    })?;
    let values = cargo::decode(&format.to_str(), &loaded.cargo).unwrap().into_iter().map(|value| match value {
        cargo::Value::Hex32(_) | cargo::Value::Hex64(_) | cargo::Value::Text(_) => json!(value.to_string()),
        number => number.to_string().parse().unwrap(),
    });
    Some(json!({"name": name.to_str(), "event": loaded.event, "rank": record.rank, "thread": record.thread,
                "values": values.collect::<Value>()}))
}

/// What an observer hears of a file. States and solo events are counted by name, rank and thread.
#[derive(Default)]
struct Heard {
    ranks: Vec<u32>,
    states: BTreeMap<(String, u32, u32), u64>,
    solo_events: BTreeMap<(String, u32, u32), u64>,
    arrows: Vec<[i64; 4]>,
    /// By process: the site of the state in which MPE writes its buffer. Inside a call, only the totals show it.
    flushes: BTreeMap<usize, SiteId>,
}

impl Observer for Heard {
    fn processes(&mut self, all: &[Participant]) {
        self.ranks = all.iter().map(|who| who.rank).collect();
    }

    fn step(&mut self, step: &Step) {
        let key = |name: &str| (name.into(), self.ranks[step.process], step.thread);
        match &step.item {
            Item::Event(_, Event::Leave { call, .. }, _) => *self.states.entry(key(call.name())).or_default() += 1,
            Item::Note(note) => match **note {
                Note::Site(site) if site.call.name() == FLUSH => drop(self.flushes.insert(step.process, site.id)),
                _ => {}
            },
            Item::Totals(totals) => {
                let count = self.flushes.get(&step.process).map(|site| totals.calls[site.0 as usize].count);
                self.states.extend(count.map(|count| (key(FLUSH), count)));
            }
            _ => {}
        }
    }

    fn annotation(&mut self, process: usize, thread: u32, annotation: Annotation) {
        let (counts, name) = match annotation {
            Annotation::Region(span) => (&mut self.states, span.name),
            Annotation::Marker { name, .. } | Annotation::Counter { name, .. } => (&mut self.solo_events, name),
        };
        *counts.entry((name.into(), self.ranks[process], thread)).or_default() += 1;
    }

    fn message(&mut self, &Message { send, receive, tag, bytes, .. }: &Message) {
        self.arrows.push([send.rank.into(), receive.rank.into(), tag.into(), bytes as i64]);
    }
}

fn records_of(run: &Run) -> (Vec<Record>, Survey) {
    let (mut records, mut survey) = (Vec::new(), Survey::default());
    let Ok(_) = ranktrace_trace::mpe::walk(run, &Silent, |record| {
        records.push(*record);
        survey.take(record);
        Ok::<_, Infallible>(())
    });
    (records, survey)
}

/// What the analysis makes of it.
fn facts_as_read(path: &Path) -> Value {
    let (run, mut heard) = (only_run(path), Heard::default());
    let ((records, survey), report) = (records_of(&run), Report::of_part(&run, &Focus::default(), &Silent, &mut heard));
    let is_ring3 = path.file_name().unwrap().to_str().unwrap().starts_with("ring3.rank");
    let names = if is_ring3 { records_of(&ring3(path.parent().unwrap())).1.names } else { survey.names.clone() };
    // By event, rank and thread: the starts of states, and the solo events.
    let mut logged = [BTreeMap::new(), BTreeMap::new()];
    for record in &records {
        let (Body::Bare(clog2::BareEvent { event, .. }) | Body::Cargo(clog2::CargoEvent { event, .. })) = record.body
        else {
            continue;
        };
        let at = match survey.meaning(event, &run.files[0].preamble) {
            Some(Meaning::Start) => 0,
            Some(Meaning::Solo) => 1,
            _ => continue,
        };
        let rank = survey.world_rank((record.icomm, record.rank)).unwrap();
        *logged[at].entry((event, rank, record.thread)).or_insert(0) += 1;
    }
    let rows = |key: &str, at: usize, count: fn(u64, u64) -> u64| {
        let rows = logged[at].iter().map(|(&(event, rank, thread), &starts)| {
            let shown = survey.names.get(&event).cloned().unwrap_or(format!("UnknownType-{event}"));
            let told = [&heard.states, &heard.solo_events][at].get(&(shown, rank, thread as u32)).copied().unwrap_or(0);
            (names.get(&event), event, rank, thread, count(starts, told))
        });
        let mut rows: Vec<_> = rows.filter(|row| row.4 > 0).collect();
        rows.sort();
        let row = |(name, event, rank, thread, count)| json!({"name": name, key: event, "rank": rank, "thread": thread, "count": count});
        rows.into_iter().map(row).collect::<Value>()
    };
    let ends = |event| {
        counted(records.iter().filter_map(|record| match record.body {
            Body::Message(one) if one.event == event => {
                let [from, to] = if event == MessageEvent::SEND {
                    [record.rank, one.peer_rank]
                } else {
                    [one.peer_rank, record.rank]
                };
                Some([from, to, one.tag, one.bytes].map(i64::from))
            }
            _ => None,
        }))
    };
    let (messages, states) = (&report.messages, report.calls.iter().map(|row| row.count).sum::<u64>());
    json!({
        "first_time": records.iter().map(|record| record.time).reduce(f64::min),
        "last_time": records.iter().map(|record| record.time).reduce(f64::max),
        "states": rows("start_event", 0, |_, told| told),
        "open_states": rows("start_event", 0, |starts, told| starts - told),
        "solo_events": rows("event", 1, |_, told| told),
        "messages": counted(heard.arrows.clone()),
        "unmatched_sends": messages.unmatched_sends,
        "unmatched_recvs": messages.unmatched_receives,
        "messages_with_recv_before_send": messages.backwards,
        "send_records": ends(MessageEvent::SEND),
        "recv_records": ends(MessageEvent::RECEIVE),
        "cargo": records.iter().filter_map(|record| cargo_row(record, &records)).collect::<Value>(),
        "converter": {
            "drawables": states + heard.solo_events.values().sum::<u64>() + messages.matched,
            "unmatched": report.run.unpaired_starts + messages.unmatched_sends + messages.unmatched_receives,
        },
    })
}

fn agrees(found: &Value, expected: &Value, tolerance: f64) -> bool {
    match (found, expected) {
        (Value::Number(a), Value::Number(b)) if b.is_f64() => {
            (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() <= tolerance
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agrees(a, b, tolerance))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && b.iter().all(|(key, b)| agrees(&found[key], b, tolerance))
        }
        _ => found == expected,
    }
}

#[test]
fn every_sample_reads_as_expected() {
    let Some(folder) = samples() else { return };
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "clog2")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let expected: Value = serde_json::from_slice(&fs::read(path.with_extension("expected.json")).unwrap()).unwrap();
        let (as_stored, as_read) = (facts_as_stored(&path), facts_as_read(&path));
        for (key, expected) in expected.as_object().unwrap() {
            let found = as_stored.get(key).or(as_read.get(key)).unwrap_or_else(|| panic!("{key} is not checked"));
            let tolerance = if key == "stored_timeshifts" { 1e-9 } else { 1e-6 };
            assert!(agrees(found, expected, tolerance), "{}: {key} is {found}, not {expected}", path.display());
        }
    }
}

#[test]
fn local_files_merge_to_the_records_of_mpes_own_merge() {
    let Some(folder) = samples() else { return };
    let (directory, theirs) = (tempfile::tempdir().unwrap(), folder.join("ring3.merged.clog2"));
    let ours = merged(&ring3(&folder), &directory, "merged");
    let records = |path: &Path| {
        let mut records: Vec<_> = stored(path).into_iter().filter(|record| !is_marker(record)).collect();
        records.sort_by(|a, b| a.time.total_cmp(&b.time).then(a.rank.cmp(&b.rank)));
        records
    };
    assert_eq!(records(&ours), records(&theirs));
    assert_eq!(ranktrace_analysis::Report::of(&ring3(&folder), &Silent), report_of(&theirs));
}
