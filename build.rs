//! Generates the CSI driver's gRPC services from `proto/`. `protox` parses the files, so the build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let file_descriptors = protox::compile(["csi.proto", "registration.proto"], ["proto"])?;

    tonic_prost_build::configure()
        .build_client(false)
        // This message contains a pod's service account token, which `Debug` would print.
        .skip_debug([".csi.v1.NodePublishVolumeRequest"])
        .compile_fds(file_descriptors)?;
    Ok(())
}
