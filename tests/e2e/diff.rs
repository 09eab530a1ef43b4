//! `ranktrace diff` on the call trees of real runs. Its rules are tested on built traces.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Scratch, compile, ranktrace};

#[test]
fn the_function_that_got_slower_is_named_after_a_rebuild() {
    let scratch = Scratch::new();
    for (trace, flag) in [("old", "-DLIGHT_MS=200"), ("new", "-DLIGHT_MS=1000")] {
        fs::copy(compile(None, "rebuilt.c", &[flag]), scratch.path("app")).unwrap();
        scratch.run(scratch.command(ranktrace()).args(["run", "-o", trace, "--", "./app"])).success();
    }
    fs::remove_file(scratch.path("app")).unwrap();
    let diff: Value = scratch.ranktrace(&["diff", "old", "new", "--json"]).success().stdout.parse().unwrap();
    // The change may lie in `burn` itself, or in the functions with which it reads the clock.
    let rows = diff["call_tree"].as_array().unwrap().iter();
    let under_light = rows.filter(|row| row["path"].as_array().unwrap().ends_with(&[json!("light"), json!("main")]));
    let seconds: f64 = under_light.map(|row| row["own_excess"].as_f64().unwrap()).sum();
    assert!((0.6..1.0).contains(&seconds), "{diff}");

    fs::remove_file(scratch.path("old/.ranktrace-names")).unwrap();
    let said = scratch.ranktrace(&["diff", "old", "new"]).success().stderr;
    assert!(said.contains("old: Names are unknown in app"), "{said}");
}
