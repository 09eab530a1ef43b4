//! Calls that share a wrapper are told apart by their callers, with demangled names and lines.

use crate::harness::{Job, compile, frame};

/// A frame's text without the argument list and return type, which a demangler is free to show or not.
fn bare(frame: &serde_json::Value) -> String {
    frame.as_str().unwrap().trim_start_matches("void ").replace("()", "").replace("(int)", "")
}

on_each_mpi! {
    fn callers_of_a_shared_wrapper_get_a_path_each(mpi) {
        let at = |function, mark| frame(function, "paths.cpp", mark);
        let wrapper = at("solver::Grid<double>::synchronize", "// shared");
        let mut deep = vec![wrapper.clone(), at("solver::descend", "else Grid")];
        deep.resize(22, at("solver::descend", "// deeper"));
deep.push(at("main", "descend(20)"));
        let expected = [
            (1, deep),
            (10, vec![wrapper.clone(), at("solver::correct", "// from correct"), at("main", "// every third step")]),
            (30, vec![wrapper.clone(), at("solver::predict", "// from predict"), at("main", "// every step")]),
        ];
        for optimisation in ["-O0", "-O2"] {
            let trace = Job::launched(mpi, 1, compile(Some(mpi), "paths.cpp", &[optimisation])).trace();
            let mut rows = trace.calls("MPI_Barrier");
            rows.sort_by_key(|row| row["count"].as_u64());
            assert_eq!(rows.len(), expected.len(), "{rows:?}");
            for (row, (count, path)) in rows.iter().zip(&expected) {
                let found: Vec<_> = row["path"].as_array().unwrap().iter().map(bare).collect();
                assert_eq!(&found, path);
                assert_eq!(bare(&row["site"]), wrapper);
                assert_eq!(row["count"], *count);
            }
        }
    }
}

#[test]
fn a_stripped_program_is_named_by_module_and_offset() {
    let trace = Job::plain(compile(None, "threads.c", &["-s"])).arg("team").trace();
    let site = trace.calls("pthread_create")[0]["site"].as_str().unwrap();
    assert!(site.starts_with("threads+0x"), "{site}");
}
