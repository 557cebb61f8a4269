//! The server's gRPC front with nothing behind it, for the benchmark. Its argument is a port.

#[path = "../../../ratelimit-server/src/connections.rs"]
mod connections;
#[path = "../../benches/limiter/front.rs"]
mod front;

#[tokio::main]
async fn main() {
    let port = std::env::args().nth(1).and_then(|port| port.parse().ok());
    front::serve(port.expect("the argument is a port"), |_| async { true }).await;
}
