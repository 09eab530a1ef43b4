//! `scaling`: as text, as JSON and as a page.

use itertools::{Itertools, chain};
use ranktrace_regression::scaling::{Size, Study};

use super::charts::{self, Chart, html};
use super::words::path_within;
use crate::object::{object, pretty};
use crate::terminal::{fit, joined, paragraph, table, titled};
use crate::units::{counted, time};

const MAX_FUNCTIONS: usize = 8;
const BAR_WIDTH: f64 = 50.0;
const FUNCTION_COLUMNS: [&str; 4] = ["function", "first", "last", "excess"];

type Factor = (&'static str, fn(&Size) -> Option<f64>);
const FACTORS: [Factor; 7] = [
    ("computation", |size| size.computation),
    ("parallel", |size| size.parallel),
    ("balance", |size| size.load_balance),
    ("communication", |size| size.communication),
    ("serialisation", |size| size.serialisation),
    ("transfer", |size| size.transfer),
    ("OpenMP", |size| size.openmp),
];

fn share(value: f64) -> String {
    format!("{:.0}%", 100.0 * value)
}

fn name(size: &Size) -> String {
    format!("{} x {}", size.ranks, size.threads)
}

fn title(study: &Study) -> String {
    let (kind, first) = (if study.weak { "Weak" } else { "Strong" }, &study.runs[0]);
    let base = format!("{} of {}", counted(first.ranks.into(), "rank"), counted(first.threads.into(), "thread"));
    format!("{kind} scaling of {}, against {base}", fit(&study.program, 40))
}

fn caution(study: &Study) -> Option<String> {
    let crowded = study.runs.iter().filter(|size| size.shared_cores).map(name).join(", ");
    (!crowded.is_empty()).then(|| {
        format!("The runs with {crowded} (ranks x threads) waited for cores, so they show the machine's limit and not the program's.")
    })
}

/// The header and the rows. A factor that no size has is left out, and so is the last pair if there is little room.
fn sizes(study: &Study, is_narrow: bool) -> (Vec<&'static str>, Vec<Vec<String>>) {
    let is_shown = |(name, of): &&Factor| {
        study.runs.iter().any(|size| of(size).is_some()) && !(is_narrow && ["serialisation", "transfer"].contains(name))
    };
    let factors = FACTORS.iter().filter(is_shown).collect_vec();
    let rows = study.runs.iter().map(|size| {
        let own = [name(size), time(size.seconds), format!("{:.2}", size.speedup), share(size.efficiency)];
        chain(own, factors.iter().map(|(_, of)| of(size).map_or("n/a".to_owned(), share))).collect()
    });
    (
        chain(["ranks x threads", "time", "speed-up", "efficiency"], factors.iter().map(|it| it.0)).collect(),
        rows.collect(),
    )
}

fn functions(study: &Study) -> impl Iterator<Item = Vec<String>> {
    study.functions.iter().take(MAX_FUNCTIONS).map(|it| {
        let path = chain([&it.function], &it.path).cloned().collect_vec();
        vec![path_within(&path, 66), time(it.before), time(it.after), time(it.own_excess)]
    })
}

const FUNCTIONS: &str =
    "What did not scale: a rank's time at the first and the last size, and its excess over perfect scaling";

pub fn scaling_text(study: &Study) -> String {
    let (header, rows) = sizes(study, true);
    let most = study.runs.iter().map(|size| size.efficiency).fold(1.0, f64::max);
    let bars = study.runs.iter().map(|size| {
        vec![name(size), share(size.efficiency), "█".repeat((BAR_WIDTH * size.efficiency / most).round() as usize)]
    });
    joined([
        chain([paragraph("", &title(study))], caution(study).map(|text| paragraph("! ", &text))).collect(),
        table(&header, &[0], rows.into_iter()),
        table(&["ranks x threads", "efficiency", ""], &[0, 2], bars),
        titled(&paragraph("", FUNCTIONS), table(&FUNCTION_COLUMNS, &[0], functions(study)), None),
    ])
}

/// `scaling --json`, whose keys are a promise.
pub fn scaling_json(Study { program, weak, runs, functions }: &Study) -> serde_json::Result<String> {
    pretty(&object! { schema: 1, program, weak, runs, functions })
}

pub fn scaling_page(study: &Study) -> String {
    let points = |of: fn(&Size) -> f64| study.runs.iter().map(of).enumerate().collect_vec();
    let most = study.runs.iter().map(|size| size.efficiency).fold(1.0, f64::max);
    let mut chart = Chart::new(study.runs.len(), [0.0, most], share);
    study
        .runs
        .iter()
        .enumerate()
        .step_by(study.runs.len().div_ceil(10))
        .for_each(|(at, size)| chart.label(at, &name(size)));
    chart.line("ideal", &points(|_| 1.0), |_, _| "perfect scaling".to_owned());
    chart.line("values", &points(|size| size.efficiency), |at, value| {
        format!("{}: {}", name(&study.runs[at]), share(value))
    });
    let (header, rows) = sizes(study, false);
    let parts = [
        caution(study).map(|text| format!("<p class=\"worse\">{}</p>\n", html(&text))).unwrap_or_default(),
        format!("<h2>Efficiency</h2>\n{}{}", chart.svg("efficiency"), charts::table(&header, rows.into_iter())),
        format!("<p>{}</p>\n{}", html(FUNCTIONS), charts::table(&FUNCTION_COLUMNS, functions(study))),
    ];
    charts::page(&title(study), &parts[..if study.functions.is_empty() { 2 } else { 3 }].concat())
}
