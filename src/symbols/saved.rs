//! The names that have been found for each binary's addresses. They are saved with the trace, and so outlast a rebuild
//! of the program or a copy of the trace to another machine.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use ranktrace_model::Module;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::binary::{Binary, Lack, Located, file_name};

/// It is hidden, so that neither `DIR/*` nor a reader of the directory takes it for a trace.
const FILE_NAME: &str = ".ranktrace-names";
/// Names that were saved in another format are passed over, and found again.
const VERSION: u8 = 1;

#[derive(Clone, Serialize, Deserialize)]
struct Names {
    /// Why an address has no line.
    lack: Lack,
    frames: BTreeMap<u64, Arc<[Located]>>,
}

/// One binary, which is opened only if its saved names do not do.
pub(super) struct NamedBinary {
    pub module: Module,
    /// Its file's name, without the directory.
    pub name: Arc<str>,
    saved: Option<Names>,
    file: Option<Binary>,
    found: FxHashMap<u64, Arc<[Located]>>,
}

impl NamedBinary {
    pub fn new(module: Module) -> Self {
        Self { name: file_name(&module).into(), module, saved: None, file: None, found: FxHashMap::default() }
    }

    /// The frames of an instruction, innermost first: several where calls were inlined, and never none.
    pub fn frames(&mut self, address: u64) -> Arc<[Located]> {
        let saved = self.saved.as_ref().and_then(|saved| saved.frames.get(&address)).filter(|it| !it.is_empty());
        // Debug information may have been installed since a name was saved without its line.
        if let Some(frames) = saved.filter(|frames| frames[0].line.is_some()) {
            return frames.clone();
        }
        let file = self.file.get_or_insert_with(|| Binary::open(&self.module));
        let found = self.found.entry(address).or_insert_with(|| file.frames(address).into());
        saved.filter(|_| found[0].line.is_none() && found[0].function.is_none()).unwrap_or(found).clone()
    }

    /// Why this address has no line.
    pub fn lack(&self, address: u64) -> Lack {
        let own = self.file.as_ref().map_or(Lack::File, |file| file.lack);
        let saved = self.saved.as_ref().filter(|saved| own < Lack::Lines && saved.frames.contains_key(&address));
        saved.map_or(own, |saved| saved.lack)
    }

    /// Adds what its file has told to its saved names. Returns whether they have changed.
    fn keep_found(&mut self) -> bool {
        let Some(lack) = self.file.as_ref().map(|file| file.lack).filter(|&lack| lack >= Lack::Lines) else {
            return false;
        };
        let saved = &mut self.saved.get_or_insert(Names { lack, frames: BTreeMap::new() }).frames;
        let is_better = |new: &[Located], old: &[Located]| new != old && new[0].function.is_some();
        let news = self.found.iter().filter(|(address, new)| saved.get(address).is_none_or(|old| is_better(new, old)));
        let news: Vec<_> = news.map(|(&address, frames)| (address, frames.clone())).collect();
        let has_changed = !news.is_empty();
        saved.extend(news);
        has_changed
    }
}

/// The binaries that these bytes have names for. There are none if the bytes are damaged.
pub(super) fn decode(bytes: &[u8]) -> Vec<NamedBinary> {
    let checked = postcard::take_from_bytes::<(u8, u32)>(bytes).ok();
    let checked = checked.filter(|&(head, rest)| head == (VERSION, crc32fast::hash(rest)));
    let all: Vec<(Module, Names)> = checked.and_then(|(_, rest)| postcard::from_bytes(rest).ok()).unwrap_or_default();
    all.into_iter().map(|(module, names)| NamedBinary { saved: Some(names), ..NamedBinary::new(module) }).collect()
}

/// All names of these binaries, and whether any is new.
pub(super) fn encode(binaries: &mut [NamedBinary]) -> (Vec<u8>, bool) {
    let has_news = binaries.iter_mut().map(NamedBinary::keep_found).fold(false, |any, one| any | one);
    let all: Vec<_> = binaries.iter().filter_map(|binary| Some((&binary.module, binary.saved.as_ref()?))).collect();
    // Only a sequence of unknown length can fail to serialize, and these have none.
    let body = postcard::to_stdvec(&all).unwrap_or_default();
    ([postcard::to_stdvec(&(VERSION, crc32fast::hash(&body))).unwrap_or_default(), body].concat(), has_news)
}

pub(super) fn read(directory: &Path) -> Vec<u8> {
    let path = directory.join(FILE_NAME);
    // Opening a pipe would block.
    path.is_file().then(|| fs::read(path).ok()).flatten().unwrap_or_default()
}

pub(super) fn write(directory: &Path, bytes: &[u8]) -> io::Result<()> {
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(directory.join("."))?;
    file.write_all(bytes)?;
    file.persist(directory.join(FILE_NAME)).map(drop).map_err(io::Error::from)
}
