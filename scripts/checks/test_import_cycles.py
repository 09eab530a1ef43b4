"""Runs import_cycles.py on small crates whose cycles are known."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).resolve().with_name("import_cycles.py")
ROOT = "mod a; mod b;"
B_USES_A = "use crate::a::A; pub struct B;"


def check(files: dict[str, str]) -> tuple[int, list[str]]:
    """The exit status and the output for a crate in which `b` uses `a`, unless `files` replace that."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in ({"lib.rs": ROOT, "b.rs": B_USES_A} | files).items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        done = subprocess.run([sys.executable, CHECK, "lib.rs"], cwd=folder, capture_output=True, text=True)
    assert not done.stderr, done.stderr
    return done.returncode, done.stdout.splitlines()


class ImportCycles(unittest.TestCase):
    def assert_cycle(self, files: dict[str, str], cycle: str = "a -> b -> a") -> None:
        with self.subTest(files=files):
            status, lines = check(files)
            self.assertEqual((status, lines[0]), (1, f"lib.rs: {cycle}"))

    def assert_no_cycle(self, files: dict[str, str]) -> None:
        with self.subTest(files=files):
            self.assertEqual(check(files)[0], 0)

    def test_a_cycle_is_named_with_its_imports(self) -> None:
        files = {"lib.rs": ROOT + "mod c;", "a.rs": "\nuse crate::c::C;", "c.rs": "use crate::b::B;"}
        lines = ["lib.rs: a -> c -> b -> a", "  a.rs:2: crate::c::C", "  c.rs:1: crate::b::B", "  b.rs:1: crate::a::A"]
        self.assertEqual(check(files), (1, lines))

    def test_each_architecture_has_its_imports(self) -> None:
        root = '#[cfg_attr(one, path = "x.rs")] #[cfg_attr(other, path = "y.rs")] mod a; mod b;'
        self.assert_cycle({"lib.rs": root, "x.rs": "pub struct A;", "y.rs": "use crate::b::B;"})

    def test_every_spelling_of_a_path_is_followed(self) -> None:
        for text in (
            "use super::b::B;",
            "use crate::{a::A, b::{self as other}};",
            "use {std::fmt, crate::b::*};",
            "fn f<'a>(_: &'a u8) { let _ = '\"'; 0..crate::b::B::new(); }",
            "mod inner { type T = Vec<super::super::b::B>; }",
            "use super::*; fn f() { b::B; }",
            '#[serde(with = "crate::b")] struct A(#[serde(default = "crate::b::f")] u8);',
            "macro_rules! m { () => { $crate::b::B }; }",
        ):
            self.assert_cycle({"a.rs": text})
        self.assert_cycle({"a/mod.rs": "mod inner;", "a/inner.rs": "use super::super::b::B;"})
        self.assert_cycle({"a.rs": '#[path = "x.rs"] mod inner;', "x.rs": "use crate::b::B;"})
        self.assert_cycle({"a.rs": "m!();", "b.rs": B_USES_A + "macro_rules! m { () => {}; }"})

    def test_a_reexport_belongs_to_the_module_that_defines_it(self) -> None:
        for reexport in ("pub use b::B;", "pub use self::b::{Other as B};", "pub use b::*;", "use crate::b::B;"):
            self.assert_cycle({"lib.rs": ROOT + reexport, "a.rs": "use crate::B;"})
        self.assert_no_cycle({"lib.rs": ROOT + "pub use a::A; pub use b::B;", "a.rs": "", "b.rs": "use crate::A;"})

    def test_the_root_is_a_module_for_what_it_defines(self) -> None:
        for root in ("struct Top(a::A);", "use a::Trait; struct Top;", "pub use a::A; struct Top(A);"):
            self.assert_cycle({"lib.rs": ROOT + root, "a.rs": "use crate::Top;"}, "a -> lib.rs -> a")
        self.assert_no_cycle({"lib.rs": ROOT + "pub use a::A; struct Top;", "a.rs": "use crate::Top;"})

    def test_comments_strings_tests_and_inner_cycles_do_not_count(self) -> None:
        for text in (
            "/// See [`crate::b::B`].\n/* use crate::b; */",
            'const TEXT: [&str; 2] = ["use crate::b;", r#"" crate::b::B"#];',
            "#[cfg(test)] mod tests { use crate::b::B; }",
            "mod b { use super::c::C; } mod c { use super::b::B; }",
        ):
            self.assert_no_cycle({"a.rs": text})


if __name__ == "__main__":
    unittest.main()
