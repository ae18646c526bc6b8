//! Generates the gRPC service without `protoc`. An application would compile its `.proto` file here.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let deposit = Method::builder()
        .name("deposit")
        .route_name("Deposit")
        .input_type("crate::Deposit")
        .output_type("crate::Balance")
        .codec_path("tonic_prost::ProstCodec");
    let service = Service::builder().package("bank").name("Accounts").method(deposit.build());
    Builder::new().build_client(false).compile(&[service.build()]);
}
