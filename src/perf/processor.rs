//! What the kernel says of this processor: which cache its generic events are of, and which other events it has.

use std::fs;
use std::path::Path;

use ranktrace_model::usage::CacheLevel;

use crate::event::Config;

pub(crate) const PMUS: &str = "/sys/bus/event_source/devices";

/// The cache whose references and misses `cache-references` and `cache-misses` count.
pub fn missed_cache() -> Option<CacheLevel> {
    cache_of(&fs::read_to_string("/sys/devices/system/cpu/modalias").ok()?)
}

/// The kernel's own tables of events make it so. It numbers Intel 0, AMD 2 and Hygon 9.
fn cache_of(modalias: &str) -> Option<CacheLevel> {
    let Some(x86) = modalias.strip_prefix("cpu:type:x86,ven") else {
        return modalias.starts_with("cpu:type:aarch64").then_some(CacheLevel::L1);
    };
    let number = |digits: Option<&str>| u32::from_str_radix(digits?, 16).ok();
    match (number(x86.get(..4))?, number(x86.get(7..11))?) {
        (0, _) => Some(CacheLevel::Last),
        (2 | 9, 0x17..) => Some(CacheLevel::L2),
        _ => None,
    }
}

/// An event that the PMU of some cores lists under `pmus`. Other PMUs cannot count for one thread.
pub fn listed_event(pmus: &Path, name: &str) -> Option<Config> {
    let is_of_cores = |pmu: &Path| pmu.ends_with("cpu") || pmu.join("cpus").exists();
    let mut all: Vec<_> = fs::read_dir(pmus).ok()?.flatten().map(|entry| entry.path()).collect();
    all.sort();
    all.iter().filter(|pmu| is_of_cores(pmu) && !name.contains('/')).find_map(|pmu| {
        let read = |path: &str| fs::read_to_string(pmu.join(path)).ok().map(|text| text.trim().to_owned());
        let config = read(&format!("events/{name}"))?.split(',').try_fold(0, |config, term| {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            let value = value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16));
            Some(config | deposit(value.ok()?, read(&format!("format/{field}"))?.strip_prefix("config:")?)?)
        });
        Some(Config { kind: read("type")?.parse().ok()?, config: config? })
    })
}

/// Spreads a value over the bits that a list such as `0-7,32-35` names.
fn deposit(value: u64, ranges: &str) -> Option<u64> {
    let mut bits = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        bits.extend(low.parse::<u32>().ok()?..=high.parse().ok().filter(|&high| high < u64::BITS)?);
    }
    Some(bits.iter().zip(0..u64::BITS).map(|(to, from)| (value >> from & 1) << to).fold(0, |all, bit| all | bit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_maker_has_its_own_cache_in_mind() {
        let aliases =
            ["x86,ven0000fam0006mod008F:", "x86,ven0002fam0019mod0001:", "aarch64:", "x86,ven0002fam0010mod0001:"];
        let levels = aliases.map(|alias| cache_of(&format!("cpu:type:{alias}feature:,0000\n")));
        assert_eq!(levels, [Some(CacheLevel::Last), Some(CacheLevel::L2), Some(CacheLevel::L1), None]);
    }

    #[test]
    fn a_listed_event_is_put_together_from_its_fields() {
        let pmus = tempfile::tempdir().unwrap();
        let files = [
            ("cpu/type", "4\n"),
            ("cpu/format/event", "config:0-7,32-35\n"),
            ("cpu/format/umask", "config:8-15\n"),
            ("cpu/format/edge", "config:18\n"),
            ("cpu/format/ldlat", "config1:0-15\n"),
            ("cpu/events/stalls", "event=0x1a9,umask=3,edge\n"),
            ("cpu/events/mem-loads", "event=0xcd,ldlat=3\n"),
            ("power/type", "9\n"),
            ("power/format/event", "config:0-7\n"),
            ("power/events/energy-pkg", "event=0x02\n"),
        ];
        for (path, text) in files.map(|(path, text)| (pmus.path().join(path), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let found = ["stalls", "mem-loads", "energy-pkg", "../type"].map(|name| listed_event(pmus.path(), name));
        assert_eq!(found, [Some(Config { kind: 4, config: 0x1_0004_03a9 }), None, None, None]);
    }
}
