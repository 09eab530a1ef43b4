//! Pairs the receives that never completed with the messages that were under way, where MPI had no choice.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::dependencies::{End, Posting, Sink};
use super::envelope::Envelope;

/// `sends` has each envelope's messages in order, with their sizes, as far as their places are known.
pub(super) fn pair(receives: &[&Posting], sends: &[(Envelope, Vec<(End, u64)>)], sink: &mut impl Sink) {
    let sends = sends.iter().into_group_map_by(|(envelope, _)| (envelope.to, envelope.comm));
    let receives = receives.iter().into_group_map_by(|posting| (posting.pattern.to, posting.pattern.comm));
    for (key, mut receives) in receives.into_iter().sorted_by_key(|&(key, _)| key) {
        let Some(channels) = sends.get(&key) else { continue };
        let mut left: FxHashMap<_, _> = channels.iter().map(|(envelope, sends)| (*envelope, sends.iter())).collect();
        receives.sort_by_key(|posting| (posting.posted.calls, posting.id));
        for posting in receives {
            let fitting = || channels.iter().map(|it| it.0).filter(|it| it.patterns().contains(&posting.pattern));
            // A wildcard that had a choice leaves all later receives in doubt too.
            let Some(envelope) = posting.pattern.envelope().or_else(|| fitting().exactly_one().ok()) else { break };
            if let Some((send, bytes)) = left.get_mut(&envelope).and_then(Iterator::next) {
                sink.pair(send, *bytes, posting, false);
            }
        }
    }
}
