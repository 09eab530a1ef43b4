//! A launcher's arguments, split into its own options and its programs' words, which must reach them unchanged.
//!
//! Launchers have hundreds of options, so only a few are known. Any other takes the next word for its value, unless
//! that is an option or a program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::launcher;

/// Options that take no value, and may precede a program that exists only on other hosts.
const FLAGS: [&str; 9] =
    ["genvall", "genvnone", "envall", "envnone", "oversubscribe", "l", "label", "overlap", "exclusive"];
/// Options whose value may name a program, or happen to be the name of one.
#[rustfmt::skip]
const TAKE_A_NAME: [&str; 30] = [
    "tune", "x", "H", "host", "hosts", "launcher", "launcher-exec", "bootstrap", "bootstrap-exec", "launch-agent",
    "A", "account", "J", "job-name", "p", "partition", "q", "qos", "w", "nodelist", "comment", "prolog", "epilog",
    "task-prolog", "task-epilog", "m", "distribution", "map-by", "rank-by", "bind-to",
];

pub struct Line {
    /// Never empty.
    pub programs: Vec<Program>,
}

/// What stands between two colons.
pub struct Program {
    /// Each option, followed by its values.
    pub options: Vec<Vec<OsString>>,
    pub command: Vec<OsString>,
}

impl Line {
    pub fn parse(words: &[OsString]) -> Self {
        Self { programs: words.split(|word| word == ":").map(Program::parse).collect() }
    }

    pub fn into_words(self) -> Vec<OsString> {
        let programs = self.programs.into_iter().map(|program| [program.options.concat(), program.command].concat());
        programs.collect::<Vec<_>>().join(&OsString::from(":"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.programs.iter().flat_map(|program| &program.options).any(|words| option(&words[0]) == Some(name))
    }

    /// The value in `--mca NAME VALUE`.
    pub fn parameter(&mut self, name: &str) -> Option<&mut OsString> {
        self.options().find(|words| words.len() == 3 && words[1] == name)?.last_mut()
    }

    /// The name and the value of each `--mca NAME VALUE`.
    pub fn parameters(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.programs.iter().flat_map(|program| &program.options).filter_map(|words| match &words[..] {
            [flag, name, value] if option(flag)?.ends_with("mca") => Some((&**name, &**value)),
            _ => None,
        })
    }

    /// Changes each value of an option, whether it follows an `=` or is the next word.
    pub fn edit(&mut self, name: &str, mut edit: impl FnMut(&OsStr) -> OsString) {
        for words in self.options().filter(|words| option(&words[0]) == Some(name)) {
            match split(&words[0]) {
                (flag, Some(value)) => words[0] = assignment(flag, &edit(value)),
                (_, None) => words[1..].iter_mut().for_each(|value| *value = edit(value)),
            }
        }
    }

    fn options(&mut self) -> impl Iterator<Item = &mut Vec<OsString>> {
        self.programs.iter_mut().flat_map(|program| &mut program.options)
    }
}

impl Program {
    fn parse(mut words: &[OsString]) -> Self {
        let mut options = Vec::new();
        while let Some((first, name)) = words.first().and_then(|word| Some((word, option(word)?))) {
            let next = words.get(1).map_or(OsStr::new(""), |word| word);
            let values = match name {
                "" => break,
                // As in `-n4`.
                _ if split(first).1.is_some() || name.as_bytes().get(1).is_some_and(u8::is_ascii_digit) => 0,
                "env" | "genv" => 1 + usize::from(split(next).1.is_none()),
                _ if name.ends_with("mca") => 2,
                _ if FLAGS.contains(&name) || option(next).is_some() => 0,
                _ => usize::from(TAKE_A_NAME.contains(&name) || launcher::resolve(next).is_none()),
            };
            let (option, rest) = words.split_at(words.len().min(1 + values));
            options.push(option.to_vec());
            words = rest;
        }
        Self { options, command: words.to_vec() }
    }

    /// The words that follow an option.
    pub fn values(&self, name: &str) -> Vec<&OsStr> {
        let given = self.options.iter().filter(|words| option(&words[0]) == Some(name));
        given.filter_map(|words| Some(&**words.get(1)?)).collect()
    }
}

/// The name in `-name`, `--name` or `--name=value`.
pub fn option(word: &OsStr) -> Option<&str> {
    Some(split(word).0.to_str()?.strip_prefix('-')?.trim_start_matches('-'))
}

/// Splits a word at its first `=`.
pub fn split(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or(word), parts.next())
}

pub fn assignment(name: &OsStr, value: &OsStr) -> OsString {
    [name, value].join(OsStr::new("="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_end_at_the_program_and_every_word_is_kept() {
        for (text, commands) in [
            ("-n 2 --verbose sh -x y", &["sh -x y"][..]),
            ("-n4 ./elsewhere --export y", &["./elsewhere --export y"]),
            ("-J sh --mca plm sh -genv A sh -env A=1 --mpi=pmix app -envnone", &["app -envnone"]),
            ("-n 1 a -x : -envnone b : -N 2", &["a -x", "b", ""]),
            ("-n 1 -- a", &["-- a"]),
            ("--mca", &[""]),
        ] {
            let words: Vec<OsString> = text.split(' ').map(Into::into).collect();
            let line = Line::parse(&words);
            let found: Vec<_> = line.programs.iter().map(|program| program.command.join(OsStr::new(" "))).collect();
            assert_eq!(found, commands, "{text}");
            assert_eq!(line.into_words(), words);
        }
    }
}
