//! In a loop, a call differs from an earlier one only in its times and ids. A *rut* keeps that call's records, to be
//! copied, and counts its repeats, to be added to the totals all at once.

use ranktrace_formats::burst::{Burst, CallRoom, Template};
use ranktrace_model::snapshot::Action;
use ranktrace_model::{Peer, Totals, rarely};
use ranktrace_ring::ring::{Cell, read_word};
use ranktrace_ring::slot::{Slot, word};

use super::Prefetch;
use super::whole::{COLLECTIVE, Deed, ENTER, FINISH, LEAVE, POST, SEND, times_of};
use crate::requests::{Posted, Requests};
use crate::scale::Line;

const PLACES: usize = u128::BITS as usize;
/// Where no call repeats, ruts are looked for only once in so many.
const MAX_PAUSE: usize = 63;

/// All that decides a call's records and counts. The first word says how many of the others matter.
type Key = [u64; 5];
/// In a key's first word, where slots have nothing: the call completes a receive.
const RECEIVES: u64 = 1 << 16;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Rut {
    key: Key,
    /// Those that are not in the totals yet, and their time.
    repeats: u32,
    ns: u64,
    template: Template,
    deed: Deed,
}

/// One thread's, direct-mapped.
pub(crate) struct Ruts {
    places: Box<[Rut; PLACES]>,
    /// A bit for each place that has repeats.
    used: u128,
    /// The place that the call at which [`Ruts::repeat`] has stopped may take, and its key.
    pub(super) vacancy: Option<(usize, Key)>,
    /// How many calls are to go without their ruts now, and how many were after the last search.
    pub(super) skips: usize,
    pause: usize,
    /// Which the records carry.
    pub(super) rank: i32,
}

impl Ruts {
    #[cold]
    #[inline(never)]
    pub(super) fn new(rank: i32) -> Self {
        let rut = Rut { key: [0; _], repeats: 0, ns: 0, template: Template([0; _]), deed: Deed::default() };
        // `Box::new` would build it in the stack.
        let Ok(places) = vec![rut; PLACES].try_into() else { unreachable!() };
        Self { places, used: 0, vacancy: None, skips: 0, pause: 0, rank }
    }

    /// Digests calls up to the first that has no rut, and returns how many. It calls nothing on its usual ways, and so
    /// has all registers to itself.
    #[inline(never)]
    pub(super) fn repeat<P: Prefetch>(
        &mut self,
        calls: &[[Cell; 2]],
        line: &Line,
        burst: &mut Burst,
        requests: &mut Requests,
    ) -> usize {
        let (mut room, mut latest, mut rest) = (std::mem::take(&mut burst.room), burst.latest, calls.iter());
        while let (Some(call @ [first, last]), Some(out)) = (rest.as_slice().first(), room.first_chunk_mut()) {
            P::ahead_of(call, out);
            let Some(times) = times_of(call, line, latest) else { break };
            let head = read_word(first, 0);
            let bytes = match (head as u16, Slot::kind_in(last)) {
                (SEND, LEAVE) => self.begin::<SEND>(head, call, times, out, requests),
                (POST, LEAVE) => self.begin::<POST>(head, call, times, out, requests),
                (COLLECTIVE, LEAVE) => self.begin::<COLLECTIVE>(head, call, times, out, requests),
                (POST, FINISH) => self.receive(head, call, times, out, requests),
                (ENTER, FINISH) => self.wait(head, last, times, out, requests),
                _ => break,
            };
            if bytes == 0 {
                break;
            }
            (room, latest) = (&mut room[bytes..], times[1]);
            rest.next();
        }
        (burst.room, burst.latest) = (room, latest);
        let repeated = calls.len() - rest.len();
        self.pause = if repeated == 0 { MAX_PAUSE.min(2 * self.pause + 1) } else { 1 };
        self.skips = if rest.len() == 0 { 0 } else { self.pause };
        repeated
    }

    /// Returns the length of the call's records, or 0 if it has done nothing. So do the next two.
    #[inline(always)]
    fn begin<const KIND: u16>(
        &mut self,
        head: u64,
        [first, last]: &[Cell; 2],
        times: [i64; 2],
        room: &mut CallRoom,
        requests: &mut Requests,
    ) -> usize {
        let Some(rut) = self.find([head, read_word(first, word::ROUTE), read_word(first, word::MESSAGE)]) else {
            return 0;
        };
        let handle = read_word(last, word::HANDLE);
        if (handle == 0 && KIND == POST) || (handle != 0 && !requests.has_room()) {
            rarely();
            return 0;
        }
        rut.count(times);
        let Rut { deed, template, .. } = &*rut;
        let (mut posting, mut collective, mut request) = (None, None, 0);
        if KIND == POST {
            posting = Some(requests.next_posting());
        } else if KIND == COLLECTIVE {
            collective =
                Some(requests.objects.enter_collective(deed.request.object, deed.site, deed.root, deed.agreed_size));
        }
        if handle != 0
            && let Some(pending) = requests.begin_again(handle, &deed.request, u8::from(KIND != POST), times[1])
        {
            if let Some((posted, posting)) = pending.posted.as_mut().zip(posting) {
                posted.posting = posting;
            } else if let Some(number) = collective {
                pending.action = Some(Action::Collective { number });
            }
            request = pending.request.0;
        }
        match posting {
            Some(posting) => template.post(times, posting, room),
            None if KIND == SEND => template.send(times, request, room),
            None => template.collective(deed.bytes, times, request, room),
        }
    }

    #[inline(always)]
    fn receive(
        &mut self,
        head: u64,
        [first, last]: &[Cell; 2],
        times: [i64; 2],
        room: &mut CallRoom,
        requests: &mut Requests,
    ) -> usize {
        let [route, asked] = [word::ROUTE, word::MESSAGE].map(|at| read_word(first, at));
        let [source, message] = [0, word::MESSAGE].map(|at| read_word(last, at));
        let Some(rut) = self.find([head | RECEIVES, route, message, asked, source]) else { return 0 };
        rut.count(times).blocking_receive(times, requests.next_posting(), room)
    }

    #[inline(always)]
    fn wait(&mut self, head: u64, last: &Cell, times: [i64; 2], room: &mut CallRoom, requests: &mut Requests) -> usize {
        let Some(pending) = requests.find_recent(read_word(last, word::HANDLE), times[0]) else { return 0 };
        let bytes = if let Some(Posted { posting, from, tag }) = pending.posted {
            let route = u64::from(from.0 as u32) << 32 | u64::from(pending.object.0);
            let rest = u64::from(tag as u32) << 8 | u64::from(pending.others);
            let Some(rut) = self.find([head | RECEIVES, route, read_word(last, word::MESSAGE), rest]) else { return 0 };
            rut.count(times).wait_for_receive(times, posting, room)
        } else {
            let Some(rut) = self.find([head, pending.others.into()]) else { return 0 };
            rut.count(times).wait_for_request(times, pending.request.0, room)
        };
        requests.forget_found();
        bytes
    }

    #[inline(always)]
    fn find<const N: usize>(&mut self, words: [u64; N]) -> Option<&mut Rut> {
        const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        let key: Key = std::array::from_fn(|at| words.get(at).copied().unwrap_or(0));
        let hash = ((key[0] ^ key[2]).wrapping_mul(MIXER) ^ key[1]).wrapping_mul(MIXER);
        let place = (hash >> (u64::BITS - PLACES.ilog2())) as usize;
        let rut = &mut self.places[place];
        if (0..N).any(|at| rut.key[at] != key[at]) {
            rarely();
            self.vacancy = (rut.repeats == 0).then_some((place, key));
            return None;
        }
        if rut.repeats == 0 {
            rarely();
            self.used |= 1 << place;
        }
        Some(rut)
    }

    /// Gives the [vacancy](Ruts::vacancy) to its call.
    pub(super) fn keep(&mut self, (place, key): (usize, Key), records: &CallRoom, deed: Deed) {
        // The request holds its communicator, or has more or fewer records than a rut is copied with.
        let is_odd = match deed.request.posted {
            Some(posted) => deed.request.others != 0 || (posted.from == Peer::ANY && !deed.is_blocking_receive),
            None => deed.request.others != 1,
        };
        if !is_odd {
            let rut = &mut self.places[place];
            (rut.key, rut.template, rut.deed) = (key, Template(*records), deed);
        }
    }

    /// Counts the repeats, and returns the time that they took.
    pub(super) fn settle(&mut self, totals: &mut Totals, requests: &mut Requests) -> u64 {
        let mut sum = 0;
        while let Some(Rut { repeats, ns, deed, .. }) = self.places.get_mut(self.used.trailing_zeros() as usize) {
            self.used &= self.used - 1;
            let (repeats, ns) = (std::mem::take(repeats), std::mem::take(ns));
            if repeats != 0 {
                totals.count_calls(deed.site, repeats.into(), ns, deed.moved);
                if let Some((way, peer, tag)) = deed.letter {
                    requests.objects.count_mail(way, deed.request.object, peer, tag, repeats);
                }
            }
            sum += ns;
        }
        sum
    }
}

impl Rut {
    /// Counts a repeat, and returns the template to write it from.
    #[inline(always)]
    fn count(&mut self, [start, end]: [i64; 2]) -> &Template {
        self.repeats += 1;
        self.ns += (end - start) as u64;
        &self.template
    }
}
