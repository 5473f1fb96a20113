fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libsymheap.so.1");
    // Threads and exit handlers outlive the dlclose of a plug-in that brought the library in.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
