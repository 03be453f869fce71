//! The real programs link against whatever their host has. The image has libz, and only a driver root has libstdc++.

fn main() {
    println!("cargo:rerun-if-env-changed=STANDIN_LIBRARIES");
    // For another architecture, this folder has them.
    if let Ok(folder) = std::env::var("STANDIN_LIBRARIES") {
        println!("cargo:rustc-link-arg-bins=-L{folder}");
    }
    println!(
        "cargo:rustc-link-arg-bins=-Wl,--no-as-needed,--allow-shlib-undefined,-l:libz.so.1,-l:libstdc++.so.6"
    );
}
