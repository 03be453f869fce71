//! The gRPC code follows `proto/`. `UPDATE_PROTOS=1 cargo test --workspace` rewrites it.
//!
//! It is kept in the tree, because its generator would be a tenth of every first build.

use std::fs;
use std::path::Path;

#[test]
fn the_grpc_code_is_that_of_the_protos() {
    let (root, fresh) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let protos = ["registration.proto", "dra.proto", "health.proto", "health_v1.proto"];
    let descriptors = protox::compile(protos, [root.join("proto")]).unwrap();
    tonic_prost_build::configure().out_dir(fresh.path()).compile_fds(descriptors).unwrap();
    for file in fresh.path().read_dir().unwrap().map(Result::unwrap) {
        let (kept, wanted) = (root.join("generated").join(file.file_name()), fs::read(file.path()).unwrap());
        if std::env::var_os("UPDATE_PROTOS").is_some() {
            fs::write(&kept, &wanted).unwrap();
        }
        assert!(
            fs::read(&kept).is_ok_and(|it| it == wanted),
            "{} is outdated; set UPDATE_PROTOS=1",
            kept.display()
        );
    }
}
