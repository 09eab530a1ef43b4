//! Event names, against the numbers of the kernel's header.

use perf_event_open_sys::bindings::*;
use ranktrace_perf::names::{Config, PAGE_FAULTS, Selection, TASK_CLOCK, parse};

fn event(name: &str, kind: u32, config: impl Into<u64>) -> Option<(String, Config)> {
    Some((name.to_owned(), Config { kind, config: config.into() }))
}

fn names(selection: &Selection) -> Vec<&str> {
    selection.events.iter().map(|(name, _)| &**name).collect()
}

#[test]
fn hardware_and_software_events_have_the_kernels_numbers_under_every_alias() {
    let hardware = [
        ("cycles cpu-cycles", PERF_COUNT_HW_CPU_CYCLES),
        ("instructions", PERF_COUNT_HW_INSTRUCTIONS),
        ("cache-references", PERF_COUNT_HW_CACHE_REFERENCES),
        ("cache-misses", PERF_COUNT_HW_CACHE_MISSES),
        ("branches branch-instructions", PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
        ("branch-misses", PERF_COUNT_HW_BRANCH_MISSES),
        ("bus-cycles", PERF_COUNT_HW_BUS_CYCLES),
        ("stalled-cycles-frontend idle-cycles-frontend", PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
        ("stalled-cycles-backend idle-cycles-backend", PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
        ("ref-cycles", PERF_COUNT_HW_REF_CPU_CYCLES),
    ];
    let software = [
        ("cpu-clock", PERF_COUNT_SW_CPU_CLOCK),
        ("task-clock", PERF_COUNT_SW_TASK_CLOCK),
        ("page-faults faults", PERF_COUNT_SW_PAGE_FAULTS),
        ("context-switches cs", PERF_COUNT_SW_CONTEXT_SWITCHES),
        ("cpu-migrations migrations", PERF_COUNT_SW_CPU_MIGRATIONS),
        ("minor-faults", PERF_COUNT_SW_PAGE_FAULTS_MIN),
        ("major-faults", PERF_COUNT_SW_PAGE_FAULTS_MAJ),
        ("alignment-faults", PERF_COUNT_SW_ALIGNMENT_FAULTS),
        ("emulation-faults", PERF_COUNT_SW_EMULATION_FAULTS),
    ];
    for (kind, rows) in [(PERF_TYPE_HARDWARE, &hardware[..]), (PERF_TYPE_SOFTWARE, &software)] {
        for &(aliases, number) in rows {
            let expected = event(aliases.split(' ').next().unwrap(), kind, number);
            for alias in aliases.split(' ') {
                assert_eq!(parse(alias), expected);
                assert_eq!(parse(&alias.to_uppercase()), expected);
            }
        }
    }
    assert_eq!(["task-clock", "faults"].map(|name| parse(name).unwrap().1), [TASK_CLOCK, PAGE_FAULTS]);
}

#[test]
fn cache_events_have_the_kernels_numbers() {
    let caches = [
        ("L1-dcache", PERF_COUNT_HW_CACHE_L1D),
        ("L1-icache", PERF_COUNT_HW_CACHE_L1I),
        ("LLC", PERF_COUNT_HW_CACHE_LL),
        ("dTLB", PERF_COUNT_HW_CACHE_DTLB),
        ("iTLB", PERF_COUNT_HW_CACHE_ITLB),
        ("branch", PERF_COUNT_HW_CACHE_BPU),
        ("node", PERF_COUNT_HW_CACHE_NODE),
    ];
    let kinds = [
        ("loads", PERF_COUNT_HW_CACHE_OP_READ, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
        ("load-misses", PERF_COUNT_HW_CACHE_OP_READ, PERF_COUNT_HW_CACHE_RESULT_MISS),
        ("stores", PERF_COUNT_HW_CACHE_OP_WRITE, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
        ("store-misses", PERF_COUNT_HW_CACHE_OP_WRITE, PERF_COUNT_HW_CACHE_RESULT_MISS),
        ("prefetches", PERF_COUNT_HW_CACHE_OP_PREFETCH, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
        ("prefetch-misses", PERF_COUNT_HW_CACHE_OP_PREFETCH, PERF_COUNT_HW_CACHE_RESULT_MISS),
    ];
    for (cache, id) in caches {
        for (kind, operation, result) in kinds {
            let name = format!("{cache}-{kind}");
            let expected = event(&name, PERF_TYPE_HW_CACHE, id | operation << 8 | result << 16);
            assert_eq!(parse(&name.to_lowercase()), expected);
        }
    }
}

#[test]
fn a_raw_code_is_hexadecimal() {
    assert_eq!(parse("r01c2"), event("r01c2", PERF_TYPE_RAW, 0x1c2u64));
    assert_eq!(parse("R01C2"), parse("r01c2"));
    assert_eq!(parse("r0x1c2"), event("r0x1c2", PERF_TYPE_RAW, 0x1c2u64));
    assert_eq!(parse("rffffffffffffffff").unwrap().1.config, u64::MAX);
}

#[test]
fn near_misses_are_no_events() {
    for name in ["", "r", "r0x", "r+1", "r-1", "r1g", "r10000000000000000", "01c2", "cycle", "cycles:u", "LLC", "ré"] {
        assert_eq!(parse(name), None, "{name}");
    }
}

#[test]
fn a_list_keeps_its_order_and_each_event_once() {
    let selection = Selection::parse(" Faults, cycles\tpage-faults,,cpu-cycles r1c2,r01C2\n");
    assert_eq!(names(&selection), ["page-faults", "cycles", "r1c2"]);
    assert_eq!((selection.complaints.len(), selection.is_off), (0, false));
    assert_eq!(names(&Selection::parse(Selection::DEFAULT)).join(","), Selection::DEFAULT);
}

#[test]
fn an_unknown_name_gets_one_complaint_and_the_others_stay() {
    let selection = Selection::parse("cycles,flops,task-clock");
    assert_eq!(names(&selection), ["cycles", "task-clock"]);
    assert!(matches!(&selection.complaints[..], [complaint] if complaint.contains("flops")), "{selection:?}");
}

#[test]
fn none_alone_turns_everything_off() {
    assert_eq!(Selection::parse(" None "), Selection { is_off: true, ..Selection::default() });
    let mixed = Selection::parse("none,cycles");
    assert_eq!((names(&mixed), mixed.complaints.len(), mixed.is_off), (vec!["cycles"], 1, false));
}

#[test]
fn events_past_the_limit_are_named() {
    let list: Vec<_> = (0..=Selection::MAX).map(|code| format!("r{code:04x}")).collect();
    let selection = Selection::parse(&list.join(","));
    assert_eq!(names(&selection), list[..Selection::MAX]);
    assert!(matches!(&selection.complaints[..], [complaint] if complaint.contains(&list[Selection::MAX])));
}

#[test]
fn a_hybrid_processors_pmu_goes_in_the_configs_high_half_or_a_raw_events_type() {
    let on_atom = |name| parse(name).unwrap().1.on_pmu(10).unwrap();
    let high = 10 << PERF_PMU_TYPE_SHIFT;
    assert_eq!(on_atom("instructions"), Config { kind: PERF_TYPE_HARDWARE, config: high | 1 });
    assert_eq!(on_atom("LLC-load-misses"), Config { kind: PERF_TYPE_HW_CACHE, config: high | 0x1_00_02 });
    assert_eq!(on_atom("r01c2"), Config { kind: 10, config: 0x1c2 });
}

#[test]
fn papis_presets_are_aliases_where_this_processor_has_their_cache() {
    use ranktrace_model::usage::CacheLevel;
    use ranktrace_perf::names::preset;
    assert_eq!([parse("PAPI_TOT_INS"), parse("papi_tlb_dm")], [parse("instructions"), parse("dTLB-load-misses")]);
    let of_l3 = [CacheLevel::Last, CacheLevel::L2].map(|cache| preset("PAPI_L3_TCM", || Some(cache)));
    assert_eq!((of_l3, parse("PAPI_FP_OPS")), ([Some("cache-misses"), None], None));
}
