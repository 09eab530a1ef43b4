//! The inputs of the targets that read more than one plain file.
//!
//! Each is a list of parts, which start with [`MARK`] and a letter, so that bytes can be put in or taken out anywhere.

pub mod native;
pub mod packed;
pub mod rings;
pub mod traces;

const MARK: [u8; 2] = [0xfe, 0xfd];

fn part(kind: u8, bytes: &[u8]) -> Vec<u8> {
    [&MARK[..], &[kind], bytes].concat()
}

fn parts(mut input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[_, _, kind], rest) = input.split_first_chunk()?;
        let part;
        (part, input) = rest.split_at(rest.windows(2).position(|pair| pair == MARK).unwrap_or(rest.len()));
        Some((kind, part))
    })
}
