//! Generates the gRPC types, their JSON form and the descriptors for reflection, without protoc.

use std::error::Error;
use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let descriptors = protox::compile(["hostler/v1/service.proto"], ["../../proto"])?;
    let encoded = descriptors.encode_to_vec();
    std::fs::write(
        PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"),
        &encoded,
    )?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    tonic_prost_build::configure()
        .btree_map(".")
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        // These hold secrets or user-data, so nothing may print them. `lib.rs` gives them an opaque `Debug`.
        .skip_debug([
            ".hostler.v1.StartRequest",
            ".hostler.v1.ApplyRequest",
            ".hostler.v1.ExecRequest",
            ".hostler.v1.GetBackupResponse",
            ".hostler.v1.RestoreBackupRequest",
            ".hostler.v1.CloudInitSpec",
            ".hostler.v1.IgnitionSpec",
        ])
        .compile_fds_with_config(descriptors, config)?;
    // Scripts read the JSON, and `false` or `[]` is easier on them than a key that comes and goes.
    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .btree_map(["."])
        .emit_fields()
        .build(&[".hostler"])?;
    Ok(())
}
