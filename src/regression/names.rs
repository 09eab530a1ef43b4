//! Names for programs, frames and regions that survive a rebuild, and give away nothing of the machine.

use itertools::Itertools;

/// A frame with no symbol is known by its binary alone, without the offset or a library's version.
pub(super) fn stable_name(name: &str) -> String {
    let module = name.rsplit_once("+0x").map_or(name, |(module, _)| module);
    module.find(".so.").map_or(module, |at| &module[..at + ".so".len()]).to_owned()
}

/// A region's name without its lines and offsets.
pub(super) fn stable_region(name: &str) -> String {
    let call = |call: &str| match call.rsplit_once(" at ") {
        Some((frame, line)) if line.ends_with(|last: char| last.is_ascii_digit()) => frame.to_owned(),
        _ => stable_name(call),
    };
    name.split(", before ").map(call).join(", before ")
}

/// The program's file name, and for Python its script's or module's too. Other arguments may be secrets.
pub(super) fn program_name(command: &[String]) -> String {
    let file = |path: &'_ str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let Some((program, arguments)) = command.split_first() else { return "unknown".to_owned() };
    let program = file(program);
    if program.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.') != "python" {
        return program;
    }
    let mut arguments = arguments.iter().map(String::as_str);
    let mut script = None;
    while let Some(argument) = arguments.next() {
        match argument {
            "-W" | "-X" => drop(arguments.next()),
            // `-m mpi4py` only starts the script that follows it.
            "-m" => match arguments.next() {
                Some("mpi4py" | "mpi4py.futures") => {}
                module => {
                    script = module;
                    break;
                }
            },
            _ if argument == "-" || (argument.starts_with('-') && argument.contains('c')) => break,
            _ if argument.starts_with('-') => {}
            _ => {
                script = Some(argument);
                break;
            }
        }
    }
    script.map_or("python".to_owned(), |script| format!("python {}", file(script)))
}
