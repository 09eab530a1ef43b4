fn main() {
    // A program that is linked with the library, as MPE's users do, then makes do with a copy that is preloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtrace.so");
    println!("cargo::rerun-if-changed=build.rs");
}
