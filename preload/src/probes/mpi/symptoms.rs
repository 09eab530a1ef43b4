//! Finds what is wrong with a call's arguments, for the case that MPI refuses the call or ends the job in it.
//!
//! The ring's slots have the peers and the tags, so the flusher checks those at no cost to the program.

use std::ffi::c_int;

use ranktrace_environment::abi::ERROR_CLASSES;
use ranktrace_model::function::{Argument, Pattern, Shape};
use ranktrace_model::ledger::{Failure, Symptom, SymptomKind};
use ranktrace_ring::slot::Definition;

use super::invocation::Invocation;
use super::operations::peer;
use crate::probes::ThreadState;
use crate::runtime::own_stack;

/// A buffer with its count and its datatype.
type Data = [Argument; 3];

const SENT: Data = [Argument::Data, Argument::Count, Argument::Type];
const RECEIVED: Data = [Argument::RData, Argument::RCount, Argument::RType];

/// Which of the data that goes out and comes in MPI reads the arguments of. `place` is the rank's in the communicator,
/// if that is known and is no intercommunicator.
fn significant(invocation: Invocation, place: Option<u32>) -> [bool; 2] {
    let is_root = place.is_some_and(|place| invocation.int(Argument::Root) == place as i32);
    let in_place = invocation.has(Argument::Buf) && invocation.word(Argument::Buf) == invocation.library.abi.in_place;
    let has_peer = |peer_argument| peer(invocation, peer_argument).is_some();
    match invocation.spec.shape {
        Shape::Transfer => [has_peer(Argument::Dest), has_peer(Argument::Source)],
        Shape::Access => [has_peer(Argument::Dest) && !invocation.has(Argument::Op), has_peer(Argument::Dest)],
        Shape::Collective(_) if place.is_none() => [false; 2],
        Shape::Collective(Pattern::Gather) => [!in_place, is_root],
        Shape::Collective(Pattern::Scatter) => [is_root, !is_root],
        Shape::Collective(_) => [!in_place, true],
        _ => [false; 2],
    }
}

fn of_data(invocation: Invocation, [buffer, count, datatype]: Data, state: &ThreadState) -> Option<Symptom> {
    let (count, handle) = (invocation.signed_count(count), invocation.handle(datatype));
    if count < 0 {
        return Some(Symptom { kind: SymptomKind::Count, value: count.max(i32::MIN.into()) as i32 });
    } else if count == 0 || !invocation.has(datatype) {
        return None;
    } else if handle == invocation.library.datatype_null || handle == 0 {
        return Some(Symptom::of(SymptomKind::NullDatatype));
    }
    // With a derived datatype, a null pointer is `MPI_BOTTOM`.
    let known = state.probes.mpi.cache.registry.type_sizes.get_quickly(handle);
    let is_predefined =
        handle == invocation.library.byte || known.is_some_and(|it| it.datatype() != Default::default());
    (invocation.has(buffer) && invocation.word(buffer) == 0 && is_predefined)
        .then_some(Symptom::of(SymptomKind::NullBuffer))
}

#[cold]
#[inline(never)]
pub fn find(invocation: Invocation, state: &ThreadState) -> Option<Symptom> {
    let library = invocation.library;
    if invocation.spec.shape == Shape::Abort {
        return Some(Symptom { kind: SymptomKind::Abort, value: invocation.int(Argument::Code) });
    }
    let is_null = |argument, null| invocation.has(argument) && [0, null].contains(&invocation.handle(argument));
    let has_requests = !invocation.has(Argument::N) || invocation.int(Argument::N) > 0;
    let results = [Argument::NewRequest, Argument::Requests, Argument::Flag, Argument::Index, Argument::Handle];
    let lacks_result = results.into_iter().any(|argument| invocation.has(argument) && invocation.word(argument) == 0);
    let info = invocation.object().and_then(|object| state.probes.mpi.cache.cached_info(object));
    let place = info.filter(|info| info.remote_size == 0).map(|info| info.rank);
    let root = invocation.int(Argument::Root);
    let kind = match () {
        () if is_null(Argument::Comm, library.comm_null) => SymptomKind::NullCommunicator,
        () if is_null(Argument::Win, library.win_null) => SymptomKind::NullWindow,
        () if is_null(Argument::Op, library.op_null) && place.is_some() => SymptomKind::NullOperation,
        () if lacks_result && has_requests => SymptomKind::NullResult,
        () if root < 0 && place.is_some() => return Some(Symptom { kind: SymptomKind::Root, value: root }),
        () if invocation.int(Argument::N) < 0 => {
            return Some(Symptom { kind: SymptomKind::Count, value: invocation.int(Argument::N) });
        }
        () => {
            let mut sides = [SENT, RECEIVED].into_iter().zip(significant(invocation, place));
            return sides.find_map(|(data, is_read)| of_data(invocation, data, state).filter(|_| is_read));
        }
    };
    Some(Symptom::of(kind))
}

/// Must follow the call's `Leave`.
#[cold]
#[inline(never)]
pub fn report_failure(invocation: Invocation, status: c_int, state: &mut ThreadState) {
    let (library, symptom) = (invocation.library, find(invocation, state));
    let number = library.error_class(status);
    let known = ERROR_CLASSES.iter().find(|class| class.numbers[library.abi.column] == number);
    let class = own_stack::run(|| known.map_or_else(|| format!("error class {number}"), |class| class.name.to_owned()));
    if let Some(class) = class {
        let is_of_usage = known.is_some_and(|class| class.is_of_usage);
        state.ring.define(&Definition::Failure(Failure { class, is_of_usage, symptom }));
    }
}
