//! Turns a symbol into the name that its programmer wrote: qualified, and without parameters.

use cpp_demangle::{DemangleOptions, Symbol};

/// A trailing underscore is dropped only where the function `may_be_fortran`: in C it is part of the name.
pub(super) fn demangle(symbol: &str, may_be_fortran: bool) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        // Rust's older mangling is also valid C++, and is told from it by the hash that `{:#}` drops.
        let short = format!("{rust:#}");
        if symbol.starts_with("_R") || short != rust.to_string() {
            return short;
        }
    }
    // Compilers name their copies of a function `f.cold` or `f.constprop.0`, and linkers add `@VERSION`.
    let name = symbol.split(['.', '@']).next().filter(|name| !name.is_empty()).unwrap_or(symbol);
    if name.starts_with("_Z") {
        let options = DemangleOptions::new().no_params().no_return_type();
        let demangled = Symbol::new(name).ok().and_then(|symbol| symbol.demangle_with_options(&options).ok());
        return demangled.unwrap_or_else(|| name.to_owned());
    }
    if let Some((module, procedure)) = name.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_")) {
        return format!("{module}::{procedure}");
    }
    let external = |stem: &&str| {
        may_be_fortran
            && stem.starts_with(|first: char| first.is_ascii_lowercase())
            && !stem.contains(|letter: char| letter.is_ascii_uppercase())
    };
    if name == "MAIN__" { "MAIN" } else { name.strip_suffix('_').filter(external).unwrap_or(name) }.to_owned()
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("_ZN9LAMMPS_NS9CommBrick12reverse_commEv", "LAMMPS_NS::CommBrick::reverse_comm"),
            ("_ZN4grid5solveIdEEvT_.cold", "grid::solve<double>"),
            ("_ZN3app4work17h0123456789abcdefE", "app::work"),
            ("_RNvCs1234_3app4work", "app::work"),
            ("__halo_MOD_exchange", "halo::exchange"),
            ("pdgemm_", "pdgemm"),
            ("MAIN__", "MAIN"),
            ("solve.constprop.0", "solve"),
            ("_ZN9cut", "_ZN9cut"),
        ] {
            assert_eq!(demangle(symbol, true), name);
        }
    }

    #[test]
    fn c_keeps_its_trailing_underscore() {
        assert_eq!(demangle("launch_", false), "launch_");
    }
}
