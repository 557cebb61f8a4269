//! The example services, end to end.

mod dispatch;
mod fleet;
mod forge;
mod gateway;
mod lifecycle;
mod monitoring;
mod startup;

const FORGE: &str = env!("CARGO_BIN_EXE_forge-under-test");
const DISPATCH: &str = env!("CARGO_BIN_EXE_dispatch-under-test");
const GATEWAY: &str = env!("CARGO_BIN_EXE_gateway-under-test");
