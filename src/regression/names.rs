//! Names for programs, frames and regions that survive a rebuild, and give away nothing of the machine.

use itertools::Itertools;
use ranktrace_analysis::place::{CallSite, CodeRegion};

/// A frame with no symbol is known by its binary alone, without the offset or a library's version.
pub(crate) fn stable_name(name: &str) -> String {
    let module = name.rsplit_once("+0x").map_or(name, |(module, _)| module);
    module.find(".so.").map_or(module, |at| &module[..at + ".so".len()]).to_owned()
}

/// The key under which a baseline stores the computation in a code region. It has no lines and no offsets.
pub(crate) fn stable_region(region: &CodeRegion) -> Option<String> {
    let call = |site: &Option<CallSite>| {
        site.as_ref().map(|(function, frame)| match frame {
            Some(frame) => format!("{} in {}", function.name(), stable_name(&frame.name)),
            None => function.name().to_owned(),
        })
    };
    let (after, before) = match region {
        CodeRegion::Between(after, before) => (call(after), call(before)),
        CodeRegion::Before(after, name) => (call(after), Some(format!("region {name}"))),
        CodeRegion::Within(name) => return Some(name.to_string()),
        _ => return None,
    };
    let bounds = [after.map(|it| format!(" after {it}")), before.map(|it| format!(" before {it}"))];
    Some(format!("compute{}", bounds.iter().flatten().join(",")))
}

/// The program's file name, and for Python its script's or module's too. Other arguments may be secrets.
pub(crate) fn program_name(command: &[String]) -> String {
    let file = |path: &'_ str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let Some((program, arguments)) = command.split_first() else { return "unknown".to_owned() };
    let program = file(program);
    if program.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.') != "python" {
        return program;
    }
    python_script(arguments).map_or("python".to_owned(), |script| format!("python {}", file(script)))
}

fn python_script(arguments: &[String]) -> Option<&str> {
    let mut arguments = arguments.iter().map(String::as_str);
    loop {
        match arguments.next()? {
            "-W" | "-X" => drop(arguments.next()),
            "-m" => match arguments.next()? {
                // These modules only start the script that follows them.
                "mpi4py" | "mpi4py.futures" => {}
                module => return Some(module),
            },
            script if !script.starts_with('-') => return Some(script),
            option if option == "-" || option.contains('c') => return None,
            _ => {}
        }
    }
}
