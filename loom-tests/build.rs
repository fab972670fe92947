fn main() {
    // A cfg of our own: plain `loom` would switch the internals of other crates too.
    println!("cargo::rustc-cfg=penstock_loom");
    // The source names penstock's features, which this package does not have.
    println!("cargo::rustc-check-cfg=cfg(feature, values(any()))");
    println!("cargo::rerun-if-changed=build.rs");
}
