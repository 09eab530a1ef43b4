fn main() {
    // A program that is linked with the library, as MPE's users do, then makes do with a copy that is preloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtrace.so");
    // Once loaded, it must stay: the MPI's symbol table points into it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
