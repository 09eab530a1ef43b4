"""pftrace.py FILE: reads a trace by Perfetto's own protobuf definitions, and prints its contents as JSON.

It keeps to the rules of Perfetto's importer: names are interned in the file's order, events are then sorted by time
with ties in that order, and an end closes the last slice that began on its track. It fails on whatever breaks them.
"""

import json
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any

proto = import_module("perfetto.protos.perfetto.trace.perfetto_trace_pb2")
Row = dict[str, Any]


def parse(path: Path) -> list[Any]:
    trace = proto.Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "there are fields that Perfetto does not know"
    assert trace.packet[0].sequence_flags & proto.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
    assert {packet.trusted_packet_sequence_id for packet in trace.packet} == {1}
    return list(trace.packet)


def events(packets: list[Any]) -> list[tuple[Any, Row]]:
    """Each with its names looked up, in the order of time."""
    tracks: dict[int, Row] = {}
    processes: dict[int, str] = {}
    names, keys, values, found = {}, {}, {}, []
    for packet in packets:
        names.update({entry.iid: entry.name for entry in packet.interned_data.event_names})
        keys.update({entry.iid: entry.name for entry in packet.interned_data.debug_annotation_names})
        values.update({entry.iid: entry.str.decode() for entry in packet.interned_data.debug_annotation_string_values})
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in tracks
            process = tracks[track.parent_uuid]["process"] if track.parent_uuid else None
            if track.HasField("process"):
                assert track.process.pid not in processes
                process = processes[track.process.pid] = track.process.process_name
            elif track.HasField("thread"):
                process = processes[track.thread.pid]
            name = track.thread.thread_name or track.name
            tracks[track.uuid] = {"process": process, "track": name, "is_counter": track.HasField("counter")}
        elif packet.HasField("track_event"):
            assert packet.sequence_flags & proto.TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
            event = packet.track_event
            row = {**tracks[event.track_uuid], "start_ns": packet.timestamp, "end_ns": packet.timestamp}
            assert row.pop("is_counter") == (event.type == event.TYPE_COUNTER)
            if event.HasField("name_iid"):
                row["name"] = names[event.name_iid]
            for note in event.debug_annotations:
                kind = note.WhichOneof("value")
                row[keys[note.name_iid]] = values[note.string_value_iid] if "iid" in kind else getattr(note, kind)
            found.append((event, row))
    return sorted(found, key=lambda pair: pair[1]["start_ns"])


def contents(path: Path) -> dict[str, list[Row]]:
    tables: dict[str, list[Row]] = {"slices": [], "instants": [], "counters": [], "flows": []}
    stacks: dict[int, list[Row]] = defaultdict(list)
    flows: dict[int, Row] = {}
    for event, row in events(parse(path)):
        stack = stacks[event.track_uuid]
        if event.type == event.TYPE_SLICE_BEGIN:
            stack.append({**row, "depth": len(stack)})
        elif event.type == event.TYPE_SLICE_END:
            tables["slices"].append({**stack.pop(), "end_ns": row["end_ns"]})
        elif event.type == event.TYPE_COUNTER:
            tables["counters"].append({**row, "value": event.double_counter_value})
        else:
            assert event.type == event.TYPE_INSTANT
            tables["instants"].append(row)
        flows.update(dict.fromkeys(event.flow_ids, row))
        tables["flows"] += [{"from": flows.pop(flow), "to": row} for flow in event.terminating_flow_ids]
    assert not flows, "a flow never ends"
    assert not any(stacks.values()), "a slice never ends"
    return tables


if __name__ == "__main__":
    json.dump(contents(Path(sys.argv[1])), sys.stdout)
