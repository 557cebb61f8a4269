//! Generates forge's gRPC code. `protox` reads the definition, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let definitions = protox::compile(["forge.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().build_transport(false).compile_fds(definitions)?)
}
